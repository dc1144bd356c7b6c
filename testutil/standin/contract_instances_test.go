package standin_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

const advisoryLocks = `
	SELECT granted FROM pg_locks, pg_replication_slots
	WHERE locktype = 'advisory' AND objid::bigint = hashtext(slot_name)::bigint & 4294967295
	  AND pg_replication_slots.database = current_database()
	ORDER BY 1`

func TestContractAWaitingInstanceAcceptsAPurgedHandle(t *testing.T) {
	c := newSchema(t)
	first, waiting := standin.EitherWithWaiting(t, c.db, standin.Options{})
	c.Client = first
	shape := c.subscribe("items")
	c.exec("INSERT INTO ~.items VALUES (3)")
	c.awaitSlotPast(c.value("INSERT INTO ~.items VALUES (4) RETURNING pg_current_wal_insert_lsn()"))

	second := *c
	second.Client = waiting()
	require.Equal(t, "waiting", second.Health())
	testutil.Eventually(t, "the queue for the lock", func() bool { return c.value(advisoryLocks) == "f\nt" })
	ask := func() standin.Reply { return second.get("items", "offset", "0_inf", "handle", shape.Handle) }
	require.Len(t, c.messages(ask()), 3)

	c.exec("TRUNCATE ~.items")
	c.awaitUnpublished("items")
	require.Len(t, c.messages(ask()), 1, "up-to-date, and none of the log")
	c.status(http.StatusServiceUnavailable, second.get("others"))
}

func TestContractATemporarySlotHasARandomName(t *testing.T) {
	c := newContract(t, standin.Options{StreamID: "mine", Temporary: true})
	c.sync()
	require.Regexp(t, `^electric_slot_[0-9a-f]{32}\|t$`, c.value("SELECT slot_name, temporary FROM pg_replication_slots"))
	require.Equal(t, "electric_publication_mine", c.publication())
	require.Equal(t, "t", c.value(advisoryLocks))
}
