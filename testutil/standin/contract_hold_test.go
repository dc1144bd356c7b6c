package standin_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil/standin"
)

// hold asks for a shape on a table that an open transaction is dropping, and returns once
// Electric waits for that table, which it does for 5 s at most. If the table is published
// already, what Electric waits to do is set its replica identity.
func (c *contract) hold(published bool) (release func()) {
	c.exec("CREATE TABLE ~.hold (id int) PARTITION BY LIST (id)")
	if published {
		c.exec("ALTER PUBLICATION " + c.publication() + " ADD TABLE ~.hold")
	}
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
	release := c.hold(true)
	require.Contains(t, c.value("SELECT query FROM pg_stat_activity WHERE wait_event_type = 'Lock'"), "REPLICA IDENTITY FULL")

	c.decoy("items", "*")
	// The request that finds the handle dead makes the new shape, and does not wait.
	c.awaitGone(shape)
	// Of two new shapes on the table, at least one is served during the hold.
	served := make(chan int, 2)
	for _, where := range []string{"id = 1", "id = 2"} {
		go func() { served <- c.get("items", "where", where).Status }()
	}
	require.Equal(t, http.StatusOK, <-served)
	release()
	require.Equal(t, http.StatusOK, <-served)

	c.subscribe("others") // Every earlier set of tables has now been handled.
	require.Equal(t, published, c.membership("items"))
}

// Since Postgres 15, ADD TABLE locks the publication before it waits for the table.
func TestContractAHoldOnAnUnpublishedTableBlocksADecoy(t *testing.T) {
	c := newContract(t, standin.Options{})
	if c.db.Version() < 15 {
		t.Skip("needs Postgres 15")
	}
	c.subscribe("items")
	release := c.hold(false)
	_, err := c.db.Pool.Exec(t.Context(), "SET LOCAL lock_timeout = '50ms'; "+c.expand(c.decoySQL("items", "*")))
	require.ErrorContains(t, err, "55P03")
	release()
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
