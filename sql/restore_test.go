package sql_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// shop has one of each thing that a restore renumbers.
const shop = items + `
	CREATE TYPE size AS ENUM ('s', 'm'); ALTER TYPE size ADD VALUE 'xs' BEFORE 's';
	CREATE TYPE place AS (gone int, aisle int); ALTER TYPE place DROP ATTRIBUTE gone;
	CREATE TABLE shirts (gone int, size size, place place); ALTER TABLE shirts DROP gone;
	CREATE TABLE sales (year int PRIMARY KEY) PARTITION BY LIST (year);
	CREATE TABLE sales_1 PARTITION OF sales FOR VALUES IN (1); CREATE TABLE sales_2 PARTITION OF sales FOR VALUES IN (2);
	INSERT INTO sales VALUES (1), (2);
	CREATE TABLE goods (id int); CREATE TABLE books (isbn text) INHERITS (goods); ALTER TABLE goods ADD price int;
	CREATE TABLE doomed (id int); CREATE TABLE reborn (id int); CREATE TABLE packed (id int); INSERT INTO packed VALUES (1);
	CREATE TABLE refilled (id int); CREATE TABLE cut (id int); CREATE PUBLICATION feed FOR TABLE items, sales, cut;`

// checkMoved changes a database that was moved from one with shop in it, and
// checks that those changes are marked, and nothing else.
func checkMoved(t *testing.T, db *testutil.DB, captureFirst bool) {
	if captureFirst {
		require.Empty(t, capture(t, db))
	}
	db.Exec(`DROP TABLE doomed, reborn, sales_2; CREATE TABLE reborn (id int); ALTER TABLE items ALTER qty TYPE int USING 0;
		ALTER TYPE size RENAME VALUE 's' TO 'small'; ALTER PUBLICATION feed DROP TABLE cut;
		ALTER TABLE refilled DROP id; ALTER TABLE refilled ADD id int`)
	db.Exec("VACUUM FULL packed")
	want := []string{
		"public.cut publication", "public.doomed dropped", "public.items rewritten", "public.reborn dropped",
		"public.refilled columns", "public.sales children", "public.sales_2 dropped", "public.shirts columns",
	}
	require.Equal(t, want, capture(t, db))
	require.Equal(t, want, capture(t, db))
}

func restore(t *testing.T, dump string, into *testutil.DB, options ...string) {
	t.Helper()
	admin := *into.Admin
	admin.Cluster = into.Cluster
	program(t, &admin, dump, "pg_restore", append(options, "--exit-on-error")...)
}

func TestRestoreElsewhere(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	source := installed(t, shop)
	dump := program(t, source, "", "pg_dump", "-Fc")
	for name, cluster := range map[string]*testutil.Cluster{
		"another database": source.Cluster,
		"another cluster":  testutil.NewCluster(t, nil),
	} {
		for when, captureFirst := range map[string]bool{"after": true, "before": false} {
			t.Run(name+", changed "+when+" the first capture", func(t *testing.T) {
				db := cluster.NewDB(t)
				restore(t, dump, db)
				checkMoved(t, db, captureFirst)
			})
		}
	}
	t.Run("notify before the first capture", func(t *testing.T) {
		db := testutil.NewDB(t)
		restore(t, dump, db)
		db.Exec("SELECT shapedrop.notify('items')")
		require.Equal(t, "t", db.Value("SELECT relid = 'items'::regclass FROM shapedrop.markers"))
	})
	t.Run("schema only", func(t *testing.T) {
		db := testutil.NewDB(t)
		restore(t, dump, db, "--schema-only")
		require.Equal(t, whole, inspect(t, db))
		db.Exec("INSERT INTO packed VALUES (1)")
		checkMoved(t, db, true)
	})
}

func TestRestoreBringsTheEventTriggers(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	restore(t, program(t, triggered(t, shop), "", "pg_dump", "-Fc"), db)
	run(t, strict(t, db), "DROP TABLE doomed")
	require.Equal(t, []string{"public.doomed dropped"}, db.Markers())
	require.Equal(t, db.Markers(), capture(t, db))
}

func TestTemplateCopy(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	source := installed(t, shop)
	source.Pool.Close()
	source.Admin.Pool.Reset()
	outside := testutil.Open(t, source.Cluster.URL("postgres"))
	testutil.Eventually(t, "the template to be idle", func() bool {
		return outside.Value("SELECT count(*) FROM pg_stat_activity WHERE datname = $1", source.Name) == "0"
	})
	name := source.Name + "_copy"
	outside.Exec("CREATE DATABASE " + name + " OWNER app TEMPLATE " + source.Name)
	checkMoved(t, testutil.Open(t, strings.Replace(source.URL, "/"+source.Name, "/"+name, 1)), false)
}

func TestRestoreInPlaceIsMarked(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const setup = items + "CREATE TABLE other (n int)"
	for name, open := range map[string]func(testing.TB, string) *testutil.DB{"plain": installed, "event triggers": triggered} {
		t.Run(name, func(t *testing.T) {
			db := open(t, setup)
			relid := db.Value("SELECT 'items'::regclass::oid")
			restore(t, program(t, db, "", "pg_dump", "-Fc"), db, "--clean", "--if-exists")
			require.Equal(t, []string{"public.items dropped", "public.other dropped"}, capture(t, db))
			require.Equal(t, relid, db.Value("SELECT relid FROM shapedrop.markers WHERE table_name = 'items'"))
		})
	}
	t.Run("from another database", func(t *testing.T) {
		db := installed(t, setup)
		restore(t, program(t, installed(t, setup), "", "pg_dump", "-Fc"), db, "--clean", "--if-exists")
		testutil.Eventually(t, "the restore's statistics", func() bool {
			return db.Value("SELECT pg_stat_get_tuples_deleted('pg_publication'::regclass)") != "0"
		})
		require.Equal(t, []string{"public.items dropped", "public.other dropped"}, capture(t, db))
	})
}
