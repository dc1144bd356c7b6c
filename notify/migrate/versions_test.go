package migrate_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/migrate"
)

func TestVersionTableFollowsADroppedUserSchema(t *testing.T) {
	t.Parallel()
	for _, header := range []string{up, noTx} {
		db := shop(t)
		db.Exec("CREATE SCHEMA app")
		options := migrate.Options{FS: folder(
			"1_first.sql", up+"UPDATE a SET v = v + 1;", "2_drop.sql", header+"DROP SCHEMA app CASCADE;", "3_last.sql", up)}
		_, err := open(t, db, options).Up(t.Context())
		require.NoError(t, err)

		results, err := open(t, db, options).Up(t.Context())
		require.NoError(t, err)
		require.Empty(t, results)
		require.Equal(t, "0 1 2 3", versionsOf(db))
	}
}

func TestVersionTableStaysIfTheDropRollsBack(t *testing.T) {
	t.Parallel()
	db := shop(t)
	db.Exec("CREATE SCHEMA app")
	var calls []string
	m := open(t, db, migrate.Options{
		FS: folder("1_drop.sql", up+"DROP SCHEMA app CASCADE;"), Hooks: []migrate.Hook{tracer("1", &calls, "Captured")},
	})
	_, err := m.Up(t.Context())
	require.ErrorContains(t, err, "the hook failed")

	version, err := m.Version(t.Context())
	require.NoError(t, err)
	require.Zero(t, version)
}

func TestEmptiedSearchPath(t *testing.T) {
	t.Parallel()
	db := shop(t)
	_, err := open(t, db, migrate.Options{FS: folder(
		"1_dump.sql", up+"SELECT pg_catalog.set_config('search_path', '', false);", "2_drop.sql", up+"DROP TABLE public.a;"),
	}).Up(t.Context())

	require.NoError(t, err)
	require.Equal(t, "0 1 2", versionsOf(db))
	require.Equal(t, []string{"public.a dropped"}, db.Markers())
}

func TestADumpsSettingsEndWithItsFile(t *testing.T) {
	t.Parallel()
	const preamble = "SET lock_timeout = 0;\nSELECT pg_catalog.set_config('search_path', '', false);\nSET row_security = off;"
	for first, want := range map[string]string{
		up + preamble: `"$user", public|1min|on`,
		"-- +goose NO TRANSACTION\n" + up + preamble: `"$user", public|1min|on`,
		// What a file chooses still holds, as under goose.
		up + "SET search_path = public;\nSET lock_timeout = '2min';": "public|2min|on",
	} {
		db := shop(t)
		db.Exec("ALTER DATABASE " + db.Name + " SET lock_timeout = '1min'")
		_, err := open(t, db, migrate.Options{FS: folder("1_first.sql", first, "2_next.sql", up+`CREATE TABLE seen AS SELECT
			current_setting('search_path') a, current_setting('lock_timeout') b, current_setting('row_security') c;`),
		}).Up(t.Context())

		require.NoError(t, err, first)
		require.Equal(t, want, db.Value("TABLE seen"), first)
	}
}

// A schema-only restore leaves one.
func TestEmptyVersionTableIsRefused(t *testing.T) {
	t.Parallel()
	db := shop(t)
	options := migrate.Options{FS: folder("1_x.sql", up+"UPDATE a SET v = v + 1;")}
	_, err := open(t, db, options).Up(t.Context())
	require.NoError(t, err)
	db.Exec("TRUNCATE goose_db_version")

	_, err = open(t, db, options).Up(t.Context())

	require.ErrorContains(t, err, "has no applied version")
	require.Equal(t, "2", db.Value("SELECT v FROM a"))
}

func TestTheConnectionMayIdleBetweenMigrations(t *testing.T) {
	t.Parallel()
	db := shop(t)
	db.Exec("ALTER DATABASE " + db.Name + " SET idle_session_timeout = '1min'")
	_, err := open(t, db, migrate.Options{FS: folder(
		"1_x.sql", up+"CREATE TABLE seen AS SELECT current_setting('idle_session_timeout');"),
	}).Up(t.Context())

	require.NoError(t, err)
	require.Equal(t, "0", db.Value("TABLE seen"))
}
