package standin_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

type values = map[string]any

func TestContractAChangeCarriesItsKeyAndWhatChanged(t *testing.T) {
	c := newContract(t, standin.Options{})
	c.exec("ALTER TABLE ~.items ADD note text DEFAULT 'n'")
	lean, full := c.subscribe("items"), c.subscribe("items", "replica", "full")
	xid := c.value("UPDATE ~.items SET price = 2 WHERE id = 1 RETURNING xmin")
	c.exec("UPDATE ~.items SET price = price; UPDATE ~.items SET id = 3 WHERE id = 2")
	c.sync()

	changes := c.changes(lean)
	require.Len(t, changes, 3)
	update, left, entered := changes[0], changes[1], changes[2]
	key := `"` + c.schema + `"."items"/`
	require.Equal(t, key+`"1"`, update.Key)
	require.Equal(t, values{"id": "1", "price": "2"}, update.Value)
	number, err := strconv.ParseFloat(xid, 64)
	require.NoError(t, err)
	require.Regexp(t, `^\d+$`, update.Headers["lsn"])
	require.Equal(t, values{
		"operation": "update", "relation": []any{c.schema, "items"}, "txids": []any{number},
		"lsn": update.Headers["lsn"], "op_position": 0.0, "last": true,
	}, update.Headers)

	require.Equal(t, []any{"delete", key + `"3"`, values{"id": "2"}},
		[]any{left.Headers["operation"], left.Headers["key_change_to"], left.Value})
	require.Equal(t, []any{"insert", key + `"2"`, values{"id": "3", "price": "20", "note": "n"}},
		[]any{entered.Headers["operation"], entered.Headers["key_change_from"], entered.Value})

	changes = c.changes(full)
	require.Equal(t, values{"id": "1", "price": "2", "note": "n"}, changes[0].Value)
	require.Equal(t, values{"price": "1"}, changes[0].OldValue)
	require.Equal(t, values{"id": "2", "price": "20", "note": "n"}, changes[1].Value)
}

func TestContractAnUnchangedToastValueComesFromTheOldRow(t *testing.T) {
	c := newContract(t, standin.Options{})
	c.exec("ALTER TABLE ~.items ADD note text; ALTER TABLE ~.items ALTER note SET STORAGE EXTERNAL")
	c.exec("UPDATE ~.items SET note = repeat('x', 10000)")
	all, dear := c.subscribe("items"), c.subscribe("items", "where", "price > 10")
	c.exec("UPDATE ~.items SET price = 11 WHERE id = 1")
	c.sync()
	require.Equal(t, values{"id": "1", "price": "11"}, c.changes(all)[0].Value)
	require.Equal(t, strings.Repeat("x", 10000), c.changes(dear)[0].Value["note"])
}

func TestContractASnapshotEndsWithTheTransactionsThatItSaw(t *testing.T) {
	c := newContract(t, standin.Options{})
	reply := c.get("items")
	messages := c.messages(reply)
	require.Equal(t, values{"operation": "insert", "relation": []any{c.schema, "items"}}, messages[0].Headers)
	end := messages[len(messages)-1].Headers
	require.Equal(t, "snapshot-end", end["control"])
	require.Regexp(t, `^\d+ \d+ \[[\d ]*]$`, fmt.Sprintf("%s %s %s", end["xmin"], end["xmax"], end["xip_list"]))
	require.NotContains(t, reply.Header, "Electric-Up-To-Date")
}

func TestContractTheLastSeenLSNMovesOnlyWithAPublishedChange(t *testing.T) {
	c := newContract(t, standin.Options{})
	idle, busy := c.subscribe("others"), c.subscribe("items")
	lastSeen := func() any {
		return c.messages(idle.Ask(http.MethodGet, "offset", "0_inf"))[0].Headers["global_last_seen_lsn"]
	}
	c.exec("INSERT INTO ~.items VALUES (3)")
	c.awaitRows(busy, "id", "1", "2", "3")
	lsn := c.changes(busy)[0].Headers["lsn"]
	testutil.Eventually(t, "another table's commit to show", func() bool { return lastSeen() == lsn })

	if c.db.Version() < 15 {
		return // It sends an empty transaction for every other commit.
	}
	c.exec("INSERT INTO ~.ticks DEFAULT VALUES")
	c.awaitSlotPast(c.value("SELECT pg_current_wal_lsn()"))
	require.Equal(t, lsn, lastSeen())
}

func TestContractSnapshotAndLogComeInChunks(t *testing.T) {
	c := newContract(t, standin.Options{Chunk: 10})
	c.exec("INSERT INTO ~.others SELECT generate_series(1, 50)")
	shape := c.subscribe("others")
	c.exec("INSERT INTO ~.others SELECT generate_series(51, 100)")
	c.sync()
	for _, offset := range []string{"-1", "0_0", "0_inf"} {
		reply := shape.Ask(http.MethodGet, "offset", offset)
		require.Less(t, len(c.messages(reply)), 25, offset)
		require.NotContains(t, reply.Header, "Electric-Up-To-Date", offset)
	}
	require.Len(t, shape.Rows("id"), 100)
}

// A client that goes by key therefore keeps the snapshot's row beside the changed one.
func TestContractAPartitionsChangeHasThePartitionsKey(t *testing.T) {
	c := newContract(t, standin.Options{})
	c.exec(`CREATE TABLE ~.events (id int PRIMARY KEY, price int) PARTITION BY LIST (id);
		CREATE TABLE ~.one PARTITION OF ~.events FOR VALUES IN (1); ALTER TABLE ~.one REPLICA IDENTITY FULL;
		INSERT INTO ~.events VALUES (1, 1)`)
	shape := c.subscribe("events")
	c.exec("UPDATE ~.events SET price = 2")
	c.sync()
	require.Equal(t, `"`+c.schema+`"."events"/"1"`, c.messages(c.get("events"))[0].Key)
	update := c.changes(shape)[0]
	require.Equal(t, `"`+c.schema+`"."one"/"1"`, update.Key)
	require.Equal(t, []any{c.schema, "events"}, update.Headers["relation"])
}
