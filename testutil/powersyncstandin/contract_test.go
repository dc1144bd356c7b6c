package powersyncstandin_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/powersyncstandin"
)

// These tests state what shapedrop believes about PowerSync.

func TestMain(m *testing.M) { testutil.Main(m) }

const items = `CREATE TABLE items (id int PRIMARY KEY, qty int); INSERT INTO items VALUES (1, 10), (2, 20);`

func syncing(t *testing.T, setUp string) powersyncstandin.Client {
	c := powersyncstandin.Either(t)
	c.DB.Exec(setUp)
	c.Sync("items")
	return c
}

func TestContractWhatAChangeAndThenAWriteLeave(t *testing.T) {
	const (
		rewrite = "ALTER TABLE items ALTER qty TYPE int USING qty + 1"
		touch   = "UPDATE items SET id = id WHERE id = 1"
	)
	before := []string{"id=1 qty=10", "id=2 qty=20"}
	for name, c := range map[string]struct {
		setUp, change, write string
		want                 []string
	}{
		"a row that is sent again is replaced": {"", rewrite, touch, []string{"id=1 qty=11", "id=2 qty=20"}},
		"with its old columns":                 {"", "ALTER TABLE items RENAME qty TO n", touch, []string{"id=1 n=10", "id=2 qty=20"}},
		"under FULL it is a second row": {
			"ALTER TABLE items REPLICA IDENTITY FULL", rewrite, touch, []string{"id=1 qty=10", "id=1 qty=11", "id=2 qty=20"},
		},
		"a new identity is copied afresh": {"", rewrite + ", REPLICA IDENTITY FULL", touch, []string{"id=1 qty=11", "id=2 qty=21"}},
		"so is a new OID": {
			"", "DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY)", "INSERT INTO items VALUES (3)", []string{"id=3"},
		},
		"a renamed table is given up": {"", "ALTER TABLE items RENAME TO goods", "DELETE FROM goods WHERE id = 1", nil},
	} {
		t.Run(name, func(t *testing.T) {
			p := syncing(t, items+c.setUp)
			p.DB.Exec(c.change)
			p.CatchUp()
			require.Equal(t, before, p.Rows("items"), "the change alone does nothing")
			p.DB.Exec(c.write)
			p.CatchUp()
			require.Equal(t, c.want, p.Rows("items"))
		})
	}
}

func TestContractAnUpdateKeepsTheLargeValueThatItLeavesOut(t *testing.T) {
	p := syncing(t, `CREATE TABLE items (id int PRIMARY KEY, body text); ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
		INSERT INTO items VALUES (1, repeat('a', 3000))`)
	before := p.Rows("items")
	p.DB.Exec("ALTER TABLE items ALTER body TYPE text USING repeat('b', 3000), ALTER body SET STORAGE EXTERNAL")
	p.DB.Exec("UPDATE items SET id = id")
	p.CatchUp()
	require.Equal(t, before, p.Rows("items"))
	p.DB.Exec("UPDATE items SET body = body || ''")
	p.CatchUp()
	require.True(t, p.Right("items"))
}

func TestContractOnlyASnapshotHasGeneratedColumnsAndInheritedRows(t *testing.T) {
	p := syncing(t, `CREATE TABLE items (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
		CREATE TABLE heirs (PRIMARY KEY (id)) INHERITS (items); INSERT INTO items VALUES (1); INSERT INTO heirs VALUES (2)`)
	require.Equal(t, []string{"id=1 twice=2", "id=2 twice=4"}, p.Rows("items"))
	p.DB.Exec("UPDATE items SET id = id")
	p.CatchUp()
	require.Equal(t, []string{"id=1", "id=2 twice=4"}, p.Rows("items"))
}

func TestContractAReprocessCopiesEverythingOnANewSlot(t *testing.T) {
	p := syncing(t, items)
	old, _ := p.Streams()
	p.DB.Exec("ALTER TABLE items ALTER id TYPE int USING id + 5")

	// No slot can be made while a write is open.
	commit := p.DB.Begin("SELECT pg_current_xact_id()")
	slot := p.Reprocess()
	require.Regexp(t, `_[0-9a-f]{4}$`, slot)
	require.Equal(t, http.StatusConflict, p.Call("/api/sync-rules/v1/reprocess", struct{}{}, nil))
	active, deploying := p.Streams()
	require.Equal(t, []any{old.Slot, true, slot, false}, []any{active.Slot, active.Done, deploying.Slot, deploying.Done})
	require.False(t, p.Right("items"))

	commit()
	p.AwaitActive(slot)
	require.True(t, p.Right("items"))
	p.DB.Await("SELECT array_agg(slot_name::text) = ARRAY[$1::text] FROM pg_replication_slots WHERE slot_name IN ($1, $2)", slot, old.Slot)
}

func TestContractDiagnosticsOmitsAWildcardThatMatchesNothing(t *testing.T) {
	p := powersyncstandin.Either(t)
	p.DB.Exec(items)
	p.Sync("it%")
	p.DB.Exec("DROP TABLE items")

	active, _ := p.Streams()
	require.Empty(t, active.Tables)
	var rules struct {
		Current struct {
			Slot   string                             `json:"slot_name"`
			Tables []struct{ Schema, Pattern string } `json:"source_tables"`
		}
	}
	require.Equal(t, http.StatusOK, p.Call("/api/sync-rules/v1/current", nil, &rules))
	require.Equal(t, active.Slot, rules.Current.Slot)
	require.Equal(t, []struct{ Schema, Pattern string }{{"public", "it%"}}, rules.Current.Tables)
}

func TestContractAWrongTokenIsRefused(t *testing.T) {
	p := powersyncstandin.Either(t)
	p.Token = "wrong"
	require.Equal(t, http.StatusUnauthorized, p.Call("/api/admin/v1/diagnostics", struct{}{}, nil))
	require.Equal(t, http.StatusUnauthorized, p.Call("/api/sync-rules/v1/reprocess", struct{}{}, nil))
}
