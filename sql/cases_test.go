package sql_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

// eachCase runs the cases that are one transaction of plain SQL, followed by
// ending. They go one at a time, since another case's open transaction would
// make every row look new.
func eachCase(t *testing.T, db *testutil.DB, ending string, check func(t *testing.T, c testutil.Case)) {
	const empty = `DO $$ DECLARE statement text; BEGIN
		FOR statement IN
			SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication WHERE pubname <> 'shapedrop' UNION ALL
			SELECT format('DROP SCHEMA %I CASCADE', nspname) FROM pg_namespace WHERE nspowner = 'app'::regrole AND nspname <> 'shapedrop'
		LOOP EXECUTE statement; END LOOP;
		CREATE SCHEMA public;
	END $$;`
	for _, c := range testutil.Sample(testutil.Cases(), 10) {
		if c.Fails || strings.Contains(c.Migration, "NO TRANSACTION") {
			continue
		}
		t.Run(c.Name, func(t *testing.T) {
			if db.Version() < c.Since {
				t.Skipf("needs Postgres %d", c.Since)
			}
			db.Exec("SET LOCAL shapedrop.quiet = on;" + empty + c.Setup + "; DELETE FROM shapedrop.baseline; DELETE FROM shapedrop.markers")
			require.Empty(t, capture(t, db))
			// A new session, whose statistics count no earlier DDL and so widen no capture.
			conn := db.Conn()
			defer conn.Close(t.Context())
			run(t, conn, "BEGIN;"+c.Migration+";"+ending)
			check(t, c)
		})
	}
}

func TestTransactionCaptureFindsEverything(t *testing.T) {
	t.Parallel()
	db := installed(t, "")
	eachCase(t, db, "SELECT shapedrop.capture_transaction('test'); COMMIT", func(t *testing.T, c testutil.Case) {
		require.Equal(t, c.Markers, db.Markers(), "in the migration's own transaction")
		require.Equal(t, c.Markers, capture(t, db), "after a second capture")
	})
}

func TestLaterCaptureMarksTheSameTables(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := installed(t, "")
	eachCase(t, db, "COMMIT", func(t *testing.T, c testutil.Case) {
		want := c.Markers
		switch c.Name {
		// With the transaction's locks gone, all that is left to see is new storage.
		case "unlogged for a bulk load":
			want = []string{"public.items rewritten"}
		case "harmless: TRUNCATE and refill":
			want = []string{"public.keyless rewritten"}
		}
		require.Equal(t, want, capture(t, db))
	})
}

func TestEventTriggersMarkTheSameTables(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := triggered(t, "")
	eachCase(t, db, "COMMIT", func(t *testing.T, c testutil.Case) {
		marked := db.Markers()
		// TRUNCATE and CLUSTER fire no event trigger, and are left to the next capture.
		if strings.Contains(c.Migration, "TRUNCATE") || strings.Contains(c.Migration, "CLUSTER") {
			marked = capture(t, db)
		}
		// Each statement is captured by itself, so there can be more.
		for _, want := range c.Markers {
			if c.Name != "unlogged for a bulk load" || strings.HasSuffix(want, "persistence") {
				require.Contains(t, marked, want)
			}
		}
		if c.Markers == nil && c.Name != "harmless: TRUNCATE and refill" {
			require.Empty(t, marked)
		}
		require.Equal(t, marked, capture(t, db), "nothing is left for a later capture")
	})
}

func TestRecentCaptureFindsEverything(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := installed(t, "")
	eachCase(t, db, "COMMIT", func(t *testing.T, c testutil.Case) {
		_, err := sql.Capture(t.Context(), db.Pool, sql.CaptureOptions{Source: "test", Recent: true})
		require.NoError(t, err)
		marked := db.Markers()
		require.Equal(t, marked, capture(t, db), "nothing is left for a full capture")
		require.GreaterOrEqual(t, len(marked), min(len(c.Markers), 1))
	})
}

func TestATableThatCameAndWentIsMarked(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := installed(t, "")
	require.Empty(t, capture(t, db))
	db.Exec("CREATE TABLE brief (); SELECT shapedrop.capture_transaction('test')")
	db.Exec("DROP TABLE brief")
	require.Equal(t, []string{"public.brief dropped"}, capture(t, db))
}

func TestMaintenanceVouchesForNoRewriteBesideIt(t *testing.T) {
	// Both VACUUM FULL and a rewrite write the row of a column that was added with a default.
	const padded = items + "ALTER TABLE items ADD v int DEFAULT 5"
	const rewrite = "ALTER TABLE items ALTER v TYPE int USING v * 100"
	for _, c := range []struct{ statements, want []string }{
		{[]string{"UPDATE items SET qty = 0", "VACUUM FULL items"}, nil},
		{[]string{"TRUNCATE items", "VACUUM FULL items"}, nil},
		{[]string{rewrite}, []string{"public.items rewritten"}},
		{[]string{rewrite, "VACUUM FULL items"}, []string{"public.items rewritten"}},
	} {
		db := installed(t, padded)
		for _, statement := range c.statements {
			db.Exec(statement)
		}
		_, err := sql.Capture(t.Context(), db.Pool, sql.CaptureOptions{Source: "test", Maintenance: true})
		require.NoError(t, err)
		require.Equal(t, c.want, db.Markers(), c.statements)
	}
}

func TestRecentCaptureSeesALinkGo(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := installed(t, "CREATE TABLE parent (); CREATE TABLE child (i int) INHERITS (parent)")
	require.Empty(t, capture(t, db))
	db.Exec("ALTER TABLE child NO INHERIT parent")
	_, err := sql.Capture(t.Context(), db.Pool, sql.CaptureOptions{Source: "test", Recent: true})
	require.NoError(t, err)
	require.Equal(t, []string{"public.parent children"}, db.Markers())
}

func TestAForeignChildChangesItsParentsRows(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := triggered(t, "CREATE TABLE sales (year int) PARTITION BY LIST (year)")
	db.Admin.Exec("CREATE FOREIGN DATA WRAPPER archive; CREATE SERVER old FOREIGN DATA WRAPPER archive; GRANT USAGE ON FOREIGN SERVER old TO app")
	for _, step := range [][2]string{
		{"CREATE FOREIGN TABLE sales_1 PARTITION OF sales DEFAULT SERVER old", "sales|attached"},
		{"ALTER TABLE sales DETACH PARTITION sales_1", "sales|detached"},
		{"ALTER FOREIGN TABLE sales_1 RENAME TO sales_old", ""},
		{"ALTER TABLE sales ATTACH PARTITION sales_old DEFAULT", "sales|attached"},
		{"DROP FOREIGN TABLE sales_old", "sales|dropped"},
	} {
		db.Exec("DELETE FROM shapedrop.markers; " + step[0])
		require.Equal(t, step[1], db.Value("SELECT table_name, detail->'children'->0->>'event' FROM shapedrop.markers"), step[0])
		require.Equal(t, db.Markers(), capture(t, db))
	}
}

func TestAReasonNamesOnlyColumnsThatWereTouched(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const (
		// Any rewrite writes the catalog rows of these three.
		setup = `DROP TABLE IF EXISTS items;` + items + `
			ALTER TABLE items ADD a int DEFAULT 1, ADD b int DEFAULT 2, ADD c int DEFAULT 3; ALTER TABLE items ALTER c DROP DEFAULT`
		named = "new storage, with a change to column "
	)
	db := installed(t, "")
	for _, c := range []struct{ earlier, change, want string }{
		{"", "ADD u uuid DEFAULT gen_random_uuid()", named + "u"},
		{"", "ALTER qty TYPE bigint", named + "qty"},
		{"", "ALTER a TYPE int USING a * 100", named + "a"},
		{"", "ALTER c TYPE bigint", named + "c"},
		{"", "ALTER c TYPE int USING c * 100", "new storage, and a column may have changed"},
		{"", "ALTER id SET STATISTICS 5, ALTER qty TYPE bigint", named + "qty"},
		{"", "SET UNLOGGED", "persistence"},
		{"BEGIN; ALTER TABLE items RENAME id TO key; ROLLBACK", "ALTER qty TYPE bigint", named + "qty"},
	} {
		for _, ending := range []string{"SELECT shapedrop.capture_transaction('test')", ""} {
			db.Exec(setup)
			capture(t, db)
			db.Exec("DELETE FROM shapedrop.markers")
			db.Exec(c.earlier)
			db.Exec("ALTER TABLE items " + c.change + ";" + ending)
			capture(t, db)
			require.Equal(t, c.want, db.Value("SELECT detail->>'reason' FROM shapedrop.markers WHERE kind = 'rewritten'"), c.change)
		}
	}
}
