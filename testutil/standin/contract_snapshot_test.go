package standin_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

func TestContractAShapeHasAHandleBeforeItsTableIsPublished(t *testing.T) {
	c := newContract(t, standin.Options{})
	living := c.subscribe("ticks").Handle
	commit := c.begin("LOCK ~.items")
	handle := handleOf(c.status(http.StatusConflict, c.get("items", "offset", "0_inf", "handle", "1-1")))
	c.awaitBlockedOn("items")
	// Any living handle spares offset=now the wait, though it is otherwise ignored.
	require.Equal(t, handle, handleOf(c.status(http.StatusOK, c.get("items", "offset", "now", "handle", living))))
	require.Empty(t, c.membership("items"))
	commit()
	require.Equal(t, handle, c.subscribe("items").Handle)
}

func TestContractOffsetNowWaitsForTheSnapshotAndHidesItsFailure(t *testing.T) {
	c := newContract(t, standin.Options{})
	commit := c.begin("LOCK ~.items")
	handle := handleOf(c.status(http.StatusOK, c.get("items", "offset", "now")))
	commit()
	// Had it answered without waiting for the timeout, the commit would have saved this shape.
	testutil.Eventually(t, "another handle", func() bool {
		reply := c.get("items")
		require.False(t, reply.Status == http.StatusOK && handleOf(reply) == handle)
		return reply.Status == http.StatusOK
	})
}

func TestContractAChangesOnlySnapshotDoesNotTouchTheTable(t *testing.T) {
	c := newContract(t, standin.Options{})
	c.subscribe("items")
	commit := c.begin("LOCK ~.items")
	require.Empty(t, c.subscribe("items", "log", "changes_only").Rows("id"))
	commit()

	// So nothing stops such a shape on a table that is gone, if it has other shapes.
	c.exec("DROP TABLE ~.items")
	c.subscribe("items", "log", "changes_only", "where", "false")
}

func TestContractAFailedSnapshotEvictsTheTable(t *testing.T) {
	c := newContract(t, standin.Options{})
	c.subscribe("items")
	c.exec("DROP TABLE ~.items")
	c.status(http.StatusConflict, c.get("items", "where", "id = 1"))
	require.Contains(t, c.status(http.StatusBadRequest, c.get("items")).Body, "does not exist")
}

func TestContractChangesDuringASnapshotAreKeptOnce(t *testing.T) {
	c := newContract(t, standin.Options{})
	c.subscribe("items", "columns", "id")
	c.sync()
	// A lock queued behind the writer keeps the snapshot waiting after the writer commits.
	commit := c.begin("INSERT INTO ~.items VALUES (3)")
	locker := c.db.Conn().PgConn()
	locking := locker.Exec(t.Context(), c.expand("BEGIN; LOCK ~.items"))
	c.awaitBlockedOn("items")
	reply := later(func() standin.Reply { return c.get("items") })
	c.await("SELECT count(*) = 2 FROM pg_locks WHERE NOT granted")
	commit()
	require.NoError(t, locking.Close())
	c.sync()
	require.NoError(t, locker.Exec(t.Context(), "COMMIT").Close())

	require.Len(t, c.messages(reply()), 3, "two rows, and the end of the snapshot")
	c.sync()
	require.Len(t, c.changes(c.subscribe("items")), 1, "the row that the snapshot did not see")
}

func TestContractChangesBeforeASnapshotAreNotSentAgain(t *testing.T) {
	c := newContract(t, standin.Options{})
	c.subscribe("items")
	c.sync()
	release := c.hold(false)
	// The table's last shape goes and a new one waits, while the table stays published.
	old := c.subscribe("items")
	c.exec("TRUNCATE ~.items")
	c.awaitGone(old)
	c.exec("INSERT INTO ~.items VALUES (3)")
	c.sync()
	release()
	shape := c.subscribe("items")
	require.Equal(t, []string{"3"}, shape.Rows("id"))
	require.LessOrEqual(t, len(c.messages(c.get("items")))+len(c.changes(shape)), 2, "the row once, and the end of the snapshot")
}

func TestContractValuesAreSpelledByACastInSnapshotsAndByPostgresInChanges(t *testing.T) {
	c := newContract(t, standin.Options{})
	const insert = `INSERT INTO ~.kinds VALUES (%d, true, 'a', '10.0.0.1', '2020-01-02 03:04:05+02', '1 day', '\x01', 0.1, NULL)`
	c.exec(`CREATE TABLE ~.kinds (id int PRIMARY KEY, yes bool, padded char(3), host inet,
		at timestamptz, span interval, bytes bytea, ratio float8, nothing text);` + fmt.Sprintf(insert, 1))
	shape := c.subscribe("kinds")
	c.exec(fmt.Sprintf(insert, 2))
	c.sync()
	require.Equal(t, []string{
		`1|true|a  |10.0.0.1/32|2020-01-02 01:04:05+00|P1D|\x01|0.1|`,
		`2|t|a  |10.0.0.1|2020-01-02 01:04:05+00|P1D|\x01|0.1|`,
	}, shape.Rows("id", "yes", "padded", "host", "at", "span", "bytes", "ratio", "nothing"))
}
