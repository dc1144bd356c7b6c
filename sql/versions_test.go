package sql_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

// released holds the checksum of each version's folder in migrations/. A
// release adds a line, and no line ever changes.
var released = map[int]string{
	1: "b21f770ae2e9ab30ebad5f5270e97a5c10a95386015a6da080f6b6f0624c4694",
}

func TestReleasedMigrationsAreUnchanged(t *testing.T) {
	folders, err := os.ReadDir("migrations")
	require.NoError(t, err)
	require.Len(t, folders, sql.Version)
	require.GreaterOrEqual(t, len(released), sql.Version-1, "only the newest version can be unreleased")
	for version := range released {
		names, err := filepath.Glob(fmt.Sprintf("migrations/%03d/*", version))
		require.NoError(t, err)
		hash := sha256.New()
		for _, name := range names {
			text, err := os.ReadFile(name)
			require.NoError(t, err)
			fmt.Fprintf(hash, "%s\x00%s\x00", filepath.Base(name), strings.ReplaceAll(string(text), "\r\n", "\n"))
		}
		require.Equal(t, released[version], fmt.Sprintf("%x", hash.Sum(nil)),
			"databases that have version %d will never see an edit to it: put the change in a new folder", version)
	}
}

// atVersion1 gives db what the release with schema version 1 installed.
func atVersion1(t *testing.T, db *testutil.DB, eventTriggers bool) {
	db.Exec(sql.ScriptOfVersion1())
	if eventTriggers {
		text, err := os.ReadFile("testdata/event_triggers_1.sql")
		require.NoError(t, err)
		db.Admin.Exec("SET LOCAL shapedrop.quiet = on;" + string(text))
	}
	require.Equal(t, 1, inspect(t, db).Version)
}

// definition is all that a dump says of our schema.
func definition(t *testing.T, db *testutil.DB) string {
	// Each dump has a random key of its own, for psql's \restrict.
	key := regexp.MustCompile(`(?m)^\\(un)?restrict .*$`)
	return key.ReplaceAllString(program(t, db, "", "pg_dump", "--schema-only", "--schema=shapedrop"), "")
}

func TestUpgradeFromVersion1(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const record = `SELECT m.id, m.seq, m.kind, m.schema_name, m.table_name, m.relid, m.detail, m.created_at,
			l.target, l.state, l.evidence, n.key, n.value
		FROM shapedrop.markers m JOIN shapedrop.ledger l ON l.marker = m.id JOIN shapedrop.notes n USING (target)`
	for name, c := range map[string]struct{ triggers, superuser bool }{
		"without event triggers":              {false, false},
		"with event triggers, by the owner":   {true, false},
		"with event triggers, by a superuser": {true, true},
	} {
		t.Run(name, func(t *testing.T) {
			db := testutil.NewDB(t)
			db.Exec(shop + "CREATE TABLE early (); CREATE TABLE late (); CREATE TABLE after ()")
			atVersion1(t, db, c.triggers)
			db.Exec(`SET LOCAL shapedrop.quiet = on; DROP TABLE early; SELECT shapedrop.capture(); DROP TABLE late;
				CREATE VIEW marking AS SELECT shapedrop.capture(), shapedrop.notify('items'), shapedrop.version();
				INSERT INTO shapedrop.targets (name) VALUES ('cache');
				INSERT INTO shapedrop.notes (target, key, value) VALUES ('cache', 'key', '1');
				INSERT INTO shapedrop.ledger (marker, target, state, evidence)
				SELECT id, 'cache', 'confirmed', 'acknowledged' FROM shapedrop.markers`)
			before := db.Rows(record)
			require.Len(t, before, 1)

			upgrader := db
			if c.superuser {
				upgrader = db.Admin
			}
			require.True(t, install(t, upgrader, sql.InstallOptions{}))
			want := whole
			want.EventTriggers, want.OlderEventTriggers = c.triggers, c.triggers && !c.superuser
			require.Equal(t, want, inspect(t, db))
			require.False(t, install(t, db, sql.InstallOptions{EventTriggers: c.triggers}))
			require.Equal(t, before, db.Rows(record))
			require.Equal(t, "marking", db.Value("SELECT to_regclass('marking')"))

			run(t, strict(t, db), "DROP TABLE after")
			require.Equal(t, c.triggers, slices.Contains(db.Markers(), "public.after dropped"))
			require.Equal(t, []string{"public.after dropped", "public.early dropped", "public.late dropped"}, capture(t, db))

			require.Equal(t, want.OlderEventTriggers, install(t, db.Admin, sql.InstallOptions{EventTriggers: c.triggers}))
			fresh := testutil.NewDB(t)
			install(t, fresh.Admin, sql.InstallOptions{EventTriggers: c.triggers})
			require.Equal(t, definition(t, fresh), definition(t, db))
		})
	}
}

func TestVersion1sEventTriggersFailNoDDLOnceUpgraded(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(items)
	atVersion1(t, db, true)
	install(t, db, sql.InstallOptions{})
	db.Exec(slowMarkers)
	run(t, db.Conn(), "SET statement_timeout = '1s'; DROP TABLE items")
	db.Exec("DROP TRIGGER stall ON shapedrop.markers")
	require.Equal(t, []string{"public.items dropped"}, capture(t, db))
}

func TestUpgradeFindsWhatVersion1Missed(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	if db.Version() < 18 {
		t.Skip("needs Postgres 18")
	}
	db.Exec("CREATE TABLE changed (n int, m int GENERATED ALWAYS AS (n + 1) VIRTUAL); CREATE TABLE same (LIKE changed INCLUDING ALL)")
	atVersion1(t, db, false)
	db.Exec("ALTER TABLE changed ALTER m SET EXPRESSION AS (n + 2)")
	install(t, db, sql.InstallOptions{})
	require.Equal(t, []string{"public.changed rewritten"}, capture(t, db))
}

func TestUpgradeTakesNoForeignPartitionForNew(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	db.Admin.Exec("CREATE FOREIGN DATA WRAPPER archive; CREATE SERVER old FOREIGN DATA WRAPPER archive; GRANT USAGE ON FOREIGN SERVER old TO app")
	db.Exec("CREATE TABLE sales (year int) PARTITION BY LIST (year); CREATE FOREIGN TABLE sales_1 PARTITION OF sales DEFAULT SERVER old")
	atVersion1(t, db, false)
	install(t, db, sql.InstallOptions{})
	require.Empty(t, capture(t, db))
}

func TestVersion1Uninstalls(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	atVersion1(t, db, true)
	_, err := sql.Uninstall(t.Context(), db.Pool, nil)
	require.NoError(t, err)
	require.Zero(t, inspect(t, db))
}

func TestUpgradeStopsNoSubscriberOfAllTables(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	publisher, subscriber := testutil.NewPair(t)
	publisher.Exec(items + "CREATE TYPE size AS ENUM ('s'); CREATE TABLE shirts (size size PRIMARY KEY)")
	atVersion1(t, publisher, true)
	tables := program(t, publisher, "", "pg_dump", "--schema-only", "--no-publications", "--table=public.*", "--table=shapedrop.*")
	subscriber.Exec("CREATE TYPE size AS ENUM ('s'); CREATE SCHEMA shapedrop; CREATE FUNCTION shapedrop.new_id() RETURNS uuid RETURN NULL::uuid")
	program(t, subscriber, tables, "psql", "-Xq", "-v", "ON_ERROR_STOP=1")
	publisher.Admin.Exec("CREATE PUBLICATION everything FOR ALL TABLES")
	subscriber.Subscribe(publisher, "everything", "")

	require.True(t, install(t, publisher, sql.InstallOptions{}))
	// Between them, these write to each table that a capture writes to.
	run(t, strict(t, publisher), "BEGIN ISOLATION LEVEL REPEATABLE READ; ALTER TABLE items ALTER qty SET NOT NULL; COMMIT")
	require.Equal(t, []string{"public.items columns"}, capture(t, publisher))
	publisher.Exec("DELETE FROM items WHERE id = 1")

	subscriber.CatchUp(publisher)
	for _, table := range []string{"items", "shapedrop.markers", "shapedrop.baseline", "shapedrop.marked", "shapedrop.state"} {
		require.Equal(t, publisher.Checksum(table), subscriber.Checksum(table), table)
	}
}
