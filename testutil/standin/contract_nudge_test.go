package standin_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

// nudge makes Electric run its publication check, without any right on its
// publication and without anything reaching a slot.
func (c *contract) nudge() standin.Reply {
	c.exec("CREATE UNLOGGED TABLE ~.nudge (id int PRIMARY KEY)")
	c.cache("nudge")
	c.exec("DROP TABLE ~.nudge")
	return c.get("nudge")
}

func TestContractANudgeRemovesTheShapesOfEveryTableThatIsGone(t *testing.T) {
	// Left alone, neither periodic check would run during the test.
	never := time.Hour
	if standin.Shared() {
		never = 0
	}
	for name, start := range map[string]func(*testing.T) *contract{
		"automatic": func(t *testing.T) *contract { return newContract(t, standin.Options{Period: never}) },
		"manual":    func(t *testing.T) *contract { return newOwnRole(t, standin.Options{Manual: true, Period: never}) },
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t)
			c.exec("CREATE TABLE ~.renamed (id int PRIMARY KEY); CREATE TABLE ~.recreated (id int PRIMARY KEY)")
			if name == "manual" {
				c.exec(`ALTER TABLE ~.renamed REPLICA IDENTITY FULL; ALTER TABLE ~.recreated REPLICA IDENTITY FULL;
					ALTER PUBLICATION electric_publication_default ADD TABLE ~.renamed, ~.recreated;
					GRANT SELECT ON ~.renamed, ~.recreated TO PUBLIC`)
			}
			doomed := []*standin.Shape{
				c.subscribe("items"), c.subscribe("items", "where", "id = 1"), c.subscribe("renamed"), c.subscribe("recreated"),
			}
			kept := c.subscribe("ticks")
			c.exec(`DROP TABLE ~.items; ALTER TABLE ~.renamed RENAME TO elsewhere;
				DROP TABLE ~.recreated; CREATE TABLE ~.recreated (id int PRIMARY KEY)`)
			c.sync()
			var polls []func() standin.Reply
			for _, shape := range doomed {
				require.True(t, shape.Served())
				polls = append(polls, c.poll(shape))
			}

			require.Empty(t, handleOf(c.status(http.StatusConflict, c.nudge())))
			for _, poll := range polls {
				c.status(http.StatusConflict, poll())
			}
			require.True(t, kept.Served())
		})
	}
}

// poll follows a shape that gets no changes until the answer is not 200.
func (c *contract) poll(shape *standin.Shape) func() standin.Reply {
	return later(func() (reply standin.Reply) {
		for range 5 {
			if reply = shape.Ask(http.MethodGet, "offset", "0_inf", "live", "true"); reply.Status != http.StatusOK {
				break
			}
		}
		return reply
	})
}

func TestContractANudgeEvictsItsOwnTableAndNoOther(t *testing.T) {
	c := newContract(t, standin.Options{})
	c.cache("others")
	c.exec("DROP TABLE ~.others")
	c.status(http.StatusConflict, c.nudge())
	testutil.Eventually(t, "the eviction", func() bool { return c.get("nudge").Status == http.StatusBadRequest })
	c.cache("others")
}
