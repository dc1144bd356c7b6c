package check

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestDatabaseBehindOrAdrift(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := deployed(t, orders+"CREATE TABLE by_hand (id int); CREATE PUBLICATION shop FOR TABLE orders, by_hand")
	dir := folder(t, orders, "ALTER TABLE orders RENAME TO purchases;", "DROP TABLE purchases;\nDROP TABLE IF EXISTS by_hand;")
	report := run(t, Options{DB: config(t, db.URL), Dir: dir, Since: "2"})
	require.Equal(t, []string{"3:1 note schema-drift", "3:2 error table-dropped public.purchases",
		"3:3 error could-not-analyse public.by_hand"}, brief(report.Findings))

	db.Exec("INSERT INTO goose_db_version (version_id, is_applied) VALUES (3, true)")
	report = run(t, Options{DB: config(t, db.URL), Dir: folder(t, orders, "SELECT 1;", "SELECT 1;")})
	require.Equal(t, "2_m.sql", filepath.Base(only(t, report, finding.OutOfOrder).File))
}

func TestOnlyWhatTouchesDriftCannotBeAnalysed(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const history = orders + "CREATE SCHEMA old; CREATE TABLE carts (id int);"
	db := deployed(t, history+`CREATE TABLE old.legacy (id int); ALTER TABLE orders ADD extra int;
		CREATE PUBLICATION shop FOR TABLE orders, old.legacy; ALTER TABLE carts ADD unpublished int`)
	for pending, table := range map[string]string{
		"DROP SCHEMA old CASCADE;":                                     "old.legacy",
		"ALTER SCHEMA old RENAME TO older;":                            "old.legacy",
		"DROP TABLE IF EXISTS nothing, old.legacy;":                    "old.legacy",
		"ALTER TABLE IF EXISTS old.legacy DROP id;":                    "old.legacy",
		"CREATE TABLE IF NOT EXISTS old.legacy (id int);":              "old.legacy",
		"DO $$BEGIN EXECUTE 'DROP TABLE IF EXISTS old.legacy'; END$$;": "old.legacy",
		"DO 'BEGIN DROP TABLE IF EXISTS old.legacy; END';":             "old.legacy",
		"DO 'BEGIN DROP SCHEMA IF EXISTS old CASCADE; END';":           "old.legacy",
		"ALTER TABLE orders DROP COLUMN IF EXISTS extra;":              "public.orders",

		"ALTER TABLE carts ADD COLUMN IF NOT EXISTS legacy int, ADD extra int;":            "",
		"CREATE TABLE refunds (id int REFERENCES orders, extra int);":                      "",
		"CREATE VIEW old.v AS SELECT id AS legacy FROM orders;":                            "",
		"CREATE TABLE legacy (legacy int);":                                                "",
		"ALTER TABLE carts DROP COLUMN IF EXISTS unpublished;":                             "",
		"ALTER TABLE orders ADD IF NOT EXISTS extra int;\nCREATE INDEX ON orders (extra);": "",
	} {
		report := run(t, Options{DB: config(t, db.URL), Dir: folder(t, history, pending)})
		require.Equal(t, "the database replicates what the migrations do not create: old.legacy, column extra of public.orders",
			only(t, report, finding.SchemaDrift).Message)
		if table == "" {
			require.True(t, report.Complete(), "%s: %v", pending, report.Findings)
		} else {
			require.Contains(t, brief(report.Findings), "2:2 error could-not-analyse "+table, pending)
		}
	}

	report := run(t, Options{DB: config(t, db.URL), Since: "2",
		Dir: folder(t, history, "ALTER TABLE orders ADD IF NOT EXISTS extra int;", "ALTER TABLE orders DROP extra;")})
	require.Equal(t, []string{"3:1 note schema-drift", "3:2 error column-dropped public.orders"}, brief(report.Findings))
}

func TestDriftIsReachedThroughItsTypes(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const history = orders + `CREATE SCHEMA kinds; CREATE SCHEMA old; CREATE TYPE kinds."Mood" AS ENUM ('ok');
		CREATE DOMAIN code AS text; CREATE TYPE pair AS (a int, b int); CREATE TYPE unused AS ENUM ('ok');
		CREATE TYPE level AS ENUM ('low'); CREATE TABLE events (id int, level level) PARTITION BY LIST (id);`
	db := deployed(t, history+`CREATE TABLE old.legacy (code code, pair pair); ALTER TABLE orders ADD moods kinds."Mood"[];
		CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1); CREATE PUBLICATION shop FOR TABLE orders, old.legacy, events`)
	for pending, table := range map[string]string{
		`DROP TYPE kinds."Mood" CASCADE;`:                      "public.orders",
		`ALTER TYPE kinds."Mood" RENAME VALUE 'ok' TO 'fine';`: "public.orders",
		"DROP SCHEMA kinds CASCADE;":                           "public.orders",
		"DROP DOMAIN IF EXISTS nothing, code CASCADE;":         "old.legacy",
		"ALTER TYPE pair DROP ATTRIBUTE b;":                    "old.legacy",
		"DO $$BEGIN DROP TYPE pair CASCADE; END$$;":            "old.legacy",

		`ALTER TYPE kinds."Mood" ADD VALUE 'sad';`:         "",
		"DROP TYPE unused CASCADE;":                        "",
		"ALTER TYPE level RENAME VALUE 'low' TO 'lowest';": "",
	} {
		report := run(t, Options{DB: config(t, db.URL), Dir: folder(t, history, pending)})
		if table == "" {
			require.True(t, report.Complete(), "%s: %v", pending, report.Findings)
		} else {
			require.Contains(t, brief(report.Findings), "2:2 error could-not-analyse "+table, pending)
		}
	}
}

func TestASlotThatDecodesEverythingMakesAnyDriftCount(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := deployed(t, orders+"CREATE TABLE legacy (id int)")
	options := Options{DB: config(t, db.URL), Dir: folder(t, orders, "DROP TABLE IF EXISTS legacy;")}
	require.Empty(t, run(t, options).Findings)
	db.Exec("SELECT pg_create_logical_replication_slot('everything', 'test_decoding')")
	require.Equal(t, "public.legacy", only(t, run(t, options), finding.CouldNotAnalyse).Table)
}

func TestAnExtensionInstalledByHandIsNotTheMigrationsFault(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := deployed(t, orders)
	options := Options{DB: config(t, db.URL), Dir: folder(t, orders, "ALTER TABLE orders ADD email citext;")}
	only(t, run(t, options), finding.MigrationFailed)
	db.Admin.Exec("CREATE EXTENSION citext")
	require.Contains(t, only(t, run(t, options), finding.CouldNotAnalyse).Fix, "has extension citext")
	options.Dir = folder(t, orders, "ALTER TABLE orders DROP CONSTRAINT misspelled;")
	only(t, run(t, options), finding.MigrationFailed)
}
