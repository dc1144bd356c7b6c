package sql_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestNotifyFindsTheTable(t *testing.T) {
	t.Parallel()
	db := installed(t, items+`CREATE SCHEMA "Back Office"; CREATE TABLE "Back Office".items (); CREATE TABLE "Items.2" ()`)
	relid := func(name string) string { return db.Value("SELECT $1::regclass::oid", name) }
	plain, back := "public|items|"+relid("items"), "Back Office|items|"+relid(`"Back Office".items`)
	conn := db.Conn()
	for statements, want := range map[string]string{
		`SELECT shapedrop.notify('items'); DROP TABLE items`:                              plain,
		`DROP TABLE items; SELECT shapedrop.notify('items')`:                              plain,
		`DROP TABLE items; SELECT shapedrop.capture(); SELECT shapedrop.notify('items')`:  plain,
		`DROP TABLE items; CREATE TABLE items (); SELECT shapedrop.notify('items')`:       plain,
		`SELECT shapedrop.notify('PUBLIC.Items')`:                                         plain,
		`SELECT shapedrop.notify('"Items.2"')`:                                            "public|Items.2|" + relid(`"Items.2"`),
		`SELECT shapedrop.notify('"Back Office".items')`:                                  back,
		`SET LOCAL search_path = "Back Office", public; SELECT shapedrop.notify('items')`: back,
		`CREATE TABLE young (); SELECT shapedrop.notify('young')`:                         "public|young|",
	} {
		run(t, conn, "BEGIN;"+statements)
		var got string
		require.NoError(t, conn.QueryRow(t.Context(),
			"SELECT string_agg(concat_ws('|', schema_name, table_name, relid), ',') FROM shapedrop.markers WHERE kind = 'manual'").Scan(&got))
		require.Regexp(t, "^"+strings.ReplaceAll(want, "|", `\|`)+`\d*$`, got, statements)
		run(t, conn, "ROLLBACK")
	}
	require.Empty(t, db.Markers(), "a marker is rolled back with its transaction")
}

func TestNotifyRefusesBadInput(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := installed(t, items+"CREATE VIEW plenty AS TABLE items; CREATE SCHEMA aside; CREATE TABLE aside.hidden ()")
	for arguments, want := range map[string]string{
		`'nothing'`:                  "knows no table nothing",
		`'"Items"'`:                  "double-quote capitals",
		`'hidden'`:                   "search_path",
		`'plenty'`:                   "knows no table",
		`'shapedrop.markers'`:        "knows no table",
		`'a.b.c'`:                    "is not a table name",
		`NULL`:                       "is not a table name",
		`'items; DROP TABLE items'`:  "not a valid identifier",
		`'items', repeat('x', 1001)`: "1000 characters",
	} {
		_, err := db.Pool.Exec(t.Context(), "SELECT shapedrop.notify("+arguments+")")
		require.Error(t, err, arguments)
		require.Contains(t, err.Error()+hint(err), want)
	}
	require.Empty(t, db.Markers())
}

func TestNotifyIsForTheOwner(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := installed(t, items)
	other, role := stranger(t, db)
	refused := func(table string) {
		t.Helper()
		_, err := other.Pool.Exec(t.Context(), "SELECT shapedrop.notify($1)", table)
		require.ErrorContains(t, err, "role "+role+" does not own table public."+table)
	}
	db.Exec("GRANT ALL ON items TO " + role + "; GRANT CREATE ON SCHEMA public TO " + role)
	other.Exec("CREATE TABLE theirs (); SELECT shapedrop.capture()")
	refused("items")
	_, err := db.Admin.Pool.Exec(t.Context(), "SET LOCAL ROLE "+role+"; SELECT shapedrop.notify('items')")
	require.ErrorContains(t, err, "does not own")

	db.Exec("DROP TABLE items")
	other.Exec("DROP TABLE theirs")
	for range 2 { // before the drops are captured, and after
		refused("items")
		other.Exec("SELECT shapedrop.notify('theirs')")
		capture(t, db)
	}
	require.Equal(t, []string{"public.items dropped", "public.theirs dropped", "public.theirs manual", "public.theirs manual"}, db.Markers())
}

func TestMarkerDetail(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := installed(t, items+"CREATE TABLE books () INHERITS (items); CREATE PUBLICATION feed FOR TABLE ONLY items")
	itemsID, booksID := db.Value("SELECT 'items'::regclass::oid"), db.Value("SELECT 'books'::regclass::oid")
	db.Exec(`SET LOCAL shapedrop.migration = 7; DROP TABLE books; ALTER TABLE items RENAME TO stock; ALTER TABLE stock DROP qty;
		SELECT shapedrop.capture_transaction('goose'); SELECT shapedrop.notify('stock', 'recounted')`)
	detail := func(kind, path string) string {
		return db.Value("SELECT detail #> $2::text[] FROM shapedrop.markers WHERE kind = $1", kind, path)
	}
	const id = `{"num": 1, "name": "id", "type": "integer", "not_null": true, "generated": false}`
	const rest = `"schema": "public", "owner": "app", "partitioned": false, "unlogged": false, "primary_key": ["id"],
		"replica_identity": "default", "identity_index": [], "parents": [], "publications": ["feed"], "types": {}`
	require.JSONEq(t, `{
		"before": {"table": "items", `+rest+`,
			"columns": [`+id+`, {"num": 2, "name": "qty", "type": "integer", "not_null": false, "generated": false}]},
		"after": {"table": "stock", `+rest+`, "columns": [`+id+`]}, "altered": []}`, detail("columns", "{}"))
	require.JSONEq(t, `[{"schema": "public", "table": "books", "relid": `+booksID+`, "event": "dropped"}]`, detail("children", "{children}"))
	require.Equal(t, "null", detail("dropped", "{after}"))
	require.Equal(t, `"recounted"`, detail("manual", "{reason}"))
	require.Equal(t, "items|"+itemsID+"|goose|7",
		db.Value("SELECT table_name, relid, source, migration FROM shapedrop.markers WHERE kind = 'renamed'"))
}
