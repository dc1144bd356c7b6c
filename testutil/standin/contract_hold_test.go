package standin_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil/standin"
)

// hold asks for a shape on a table that an open transaction is dropping, and
// returns once Electric waits for that table. It waits for 5 s at most.
func (c *contract) hold() (release func()) {
	c.exec("CREATE UNLOGGED TABLE ~.hold (id int PRIMARY KEY)")
	commit := c.begin("DROP TABLE ~.hold")
	reply := later(func() standin.Reply { return c.get("hold") })
	c.awaitBlockedOn("hold")
	return func() {
		commit()
		c.status(http.StatusConflict, reply())
	}
}

func TestContractAHoldKeepsATablePublishedAcrossItsPurge(t *testing.T) {
	c := newContract(t, standin.Options{})
	shape := c.subscribe("items")
	c.sync()
	published := c.membership("items")
	release := c.hold()
	require.Contains(t, c.value("SELECT query FROM pg_stat_activity WHERE wait_event_type = 'Lock'"), "ADD TABLE")

	c.sync() // The stream goes on.
	c.exec("TRUNCATE ~.items")
	// The request that finds the handle dead makes the new shape, and does not wait.
	c.awaitGone(shape)
	c.sync()
	release()

	c.subscribe("items")
	c.subscribe("others") // Every earlier set of tables has now been handled.
	require.Equal(t, published, c.membership("items"))
}

// Since Postgres 15, ADD TABLE locks the publication before it waits for the table.
func TestContractAHoldBlocksADecoyThatBeginsAfterIt(t *testing.T) {
	c := newContract(t, standin.Options{})
	if c.db.Version() < 15 {
		t.Skip("needs Postgres 15")
	}
	c.subscribe("items")
	release := c.hold()
	_, err := c.db.Pool.Exec(t.Context(), "SET LOCAL lock_timeout = '50ms'; "+c.expand(c.decoySQL("items", "*")))
	require.ErrorContains(t, err, "55P03")
	release()
}

func TestContractAHoldCanBeginInsideTheDecoysTransaction(t *testing.T) {
	c := newContract(t, standin.Options{})
	shape := c.subscribe("items")
	c.sync()
	published := c.membership("items")
	c.exec("CREATE UNLOGGED TABLE ~.hold (id int PRIMARY KEY)")
	release := c.begin("DROP TABLE ~.hold")

	commitDecoy := c.begin(c.decoySQL("items", "*"))
	reply := later(func() standin.Reply { return c.get("hold") })
	// It waits for the publication's lock now, and for the table's after the commit.
	c.await("SELECT count(*) > 0 FROM pg_locks WHERE NOT granted")
	commitDecoy()
	c.awaitBlockedOn("hold")
	c.awaitGone(shape)
	c.sync()
	release()

	c.status(http.StatusConflict, reply())
	c.subscribe("items")
	c.subscribe("others")
	require.Equal(t, published, c.membership("items"))
}

func TestContractManualPublishingCannotBeHeld(t *testing.T) {
	c := newManual(t)
	c.exec("CREATE UNLOGGED TABLE ~.hold (id int PRIMARY KEY)")
	commit := c.begin("DROP TABLE ~.hold")
	reply := c.get("hold")
	c.refusedForNow(reply)
	require.Contains(t, reply.Body, "missing from the publication")
	commit()
}
