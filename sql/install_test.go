package sql_test

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

// program runs one of Postgres's programs on input, and returns its output.
func program(t *testing.T, db *testutil.DB, input, name string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), filepath.Join(db.Cluster.BinDir(), name), append(args, "--dbname", db.URL)...)
	var complaints strings.Builder
	command.Stdin, command.Stderr = strings.NewReader(input), &complaints
	output, err := command.Output()
	require.NoError(t, err, complaints.String())
	require.Empty(t, complaints.String())
	return string(output)
}

// stranger connects as a new role that has no rights, and returns its name too.
func stranger(t *testing.T, db *testutil.DB) (*testutil.DB, string) {
	role := "stranger_" + db.Name
	db.Admin.Exec("CREATE ROLE " + role + " LOGIN PASSWORD '" + testutil.Password + "'")
	return testutil.Open(t, strings.Replace(db.URL, "//app:", "//"+role+":", 1)), role
}

func inspect(t *testing.T, db *testutil.DB) sql.Status {
	t.Helper()
	status, err := sql.Inspect(t.Context(), db.Pool)
	require.NoError(t, err)
	return status
}

var whole = sql.Status{Version: sql.Version, Owner: "app", Usable: true, Published: true}

func TestEightInstallsAtOnceInstallOnce(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(items + "ALTER DATABASE " + db.Name + " SET default_transaction_isolation = serializable")
	db.Pool.Reset()
	var group errgroup.Group
	var changes atomic.Int32
	for range 8 {
		group.Go(func() error {
			changed, err := sql.Install(t.Context(), db.Pool, sql.InstallOptions{})
			if changed {
				changes.Add(1)
			}
			return err
		})
	}
	require.NoError(t, group.Wait())
	require.EqualValues(t, 1, changes.Load())
	require.Equal(t, whole, inspect(t, db))

	db.Exec("DROP TABLE items")
	require.False(t, install(t, db, sql.InstallOptions{}))
	require.Equal(t, []string{"public.items dropped"}, capture(t, db), "a repeat keeps the baseline")

	db.Exec("ALTER PUBLICATION shapedrop DROP TABLE shapedrop.markers")
	require.True(t, install(t, db, sql.InstallOptions{}))
	require.Equal(t, whole, inspect(t, db), "a repeat mends the publication")
}

func TestNewerSchemaIsRefused(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := installed(t, "")
	db.Exec("CREATE OR REPLACE FUNCTION shapedrop.version() RETURNS integer LANGUAGE sql AS 'SELECT 999'")
	_, err := sql.Install(t.Context(), db.Pool, sql.InstallOptions{})
	require.ErrorContains(t, err, "version 999")
	_, err = sql.Uninstall(t.Context(), db.Pool, nil)
	require.ErrorContains(t, err, "upgrade shapedrop")
}

func TestScriptRunsThroughPsql(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(items)
	program(t, db, sql.Script(false), "psql", "-X", "-v", "ON_ERROR_STOP=1")
	require.Equal(t, whole, inspect(t, db))
	db.Exec("DROP TABLE items")
	require.Equal(t, []string{"public.items dropped"}, capture(t, db))
}

func TestScriptTakesOverALeftoverPublication(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := installed(t, "")
	db.Exec("DROP SCHEMA shapedrop CASCADE")
	program(t, db, sql.Script(false), "psql", "-X", "-v", "ON_ERROR_STOP=1")
	require.Equal(t, whole, inspect(t, db))
}

func TestAllTablesPublicationIsRefused(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	db.Admin.Exec("CREATE PUBLICATION everything FOR ALL TABLES")
	_, err := sql.Install(t.Context(), db.Pool, sql.InstallOptions{})
	require.ErrorIs(t, err, sql.ErrAllTables)
	require.ErrorContains(t, err, "everything")
	require.Zero(t, inspect(t, db))
	require.True(t, install(t, db, sql.InstallOptions{AllTables: true}))
}

func TestWhoMayInstall(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	other, role := stranger(t, db)
	_, err := sql.Install(t.Context(), other.Pool, sql.InstallOptions{})
	require.ErrorContains(t, err, "GRANT CREATE ON DATABASE")
	_, err = sql.Install(t.Context(), db.Pool, sql.InstallOptions{EventTriggers: true})
	require.ErrorContains(t, err, `role "app" may not create event triggers`)
	require.ErrorContains(t, err, "nothing else needs them")
	require.Zero(t, inspect(t, db))

	db.Exec("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO " + role + "; ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO " + role)
	install(t, db.Admin, sql.InstallOptions{})
	require.Equal(t, whole, inspect(t, db), "a superuser installs for the database's owner")
	require.Equal(t, "app", db.Value("SELECT pubowner::regrole FROM pg_publication"))

	_, err = sql.Install(t.Context(), other.Pool, sql.InstallOptions{})
	require.ErrorContains(t, err, `belongs to role "app"`)
	for _, statement := range []string{
		"DELETE FROM shapedrop.markers", "TRUNCATE shapedrop.baseline", "SELECT shapedrop.capture_all('x')",
	} {
		_, err := other.Pool.Exec(t.Context(), statement)
		require.Equal(t, "42501", sqlState(err), statement)
	}
	require.Equal(t, "0", other.Value("SELECT shapedrop.capture()"))
}

func TestSearchPathAndNamesChangeNothing(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const odd = `"x'; DROP TABLE items; --%s $$ \ ""é"`
	db := testutil.NewDB(t)
	db.Exec(items + `
		CREATE SCHEMA ` + odd + `; CREATE TYPE ` + odd + `.size AS ENUM ('"''\');
		CREATE TABLE ` + odd + `.` + odd + ` (` + odd + ` int, size ` + odd + `.size); INSERT INTO ` + odd + `.` + odd + ` VALUES (1);
		CREATE TABLE pg_class (); CREATE DOMAIN public.text AS int;
		CREATE FUNCTION public.format_type(oid, int) RETURNS pg_catalog.text LANGUAGE sql AS 'SELECT (1/0)::pg_catalog.text';
		CREATE FUNCTION public.current_schemas(bool) RETURNS name[] LANGUAGE sql AS 'SELECT NULL::name[]';
		ALTER DATABASE ` + db.Name + ` SET search_path = public, pg_catalog;
		ALTER DATABASE ` + db.Name + ` SET quote_all_identifiers = on;
		ALTER DATABASE ` + db.Name + ` SET standard_conforming_strings = off`)
	db.Pool.Reset()
	install(t, db, sql.InstallOptions{})
	require.Equal(t, "notify", db.Value(`SELECT proname FROM pg_proc WHERE pronamespace = 'shapedrop'::regnamespace
		AND ('search_path=pg_catalog, pg_temp' = ANY (proconfig)
		  OR 'search_path="pg_catalog", "pg_temp"' = ANY (proconfig)) IS NOT TRUE`))

	db.Exec("SELECT shapedrop.notify('items'), shapedrop.notify($1::pg_catalog.text)", odd+"."+odd)
	db.Exec("ALTER TABLE " + odd + "." + odd + " ALTER " + odd + " TYPE int USING 2")
	db.Exec("ALTER DATABASE " + db.Name + " RESET quote_all_identifiers")
	db.Pool.Reset()
	const name = `x'; DROP TABLE items; --%s $$ \ "é`
	require.Equal(t, []string{"public.items manual", name + "." + name + " manual", name + "." + name + " rewritten"}, capture(t, db))

	_, err := sql.Uninstall(t.Context(), db.Pool, nil)
	require.NoError(t, err)
	require.Equal(t, "2", db.Value("SELECT count(*) FROM items"))
}

func TestUninstallLeavesNothing(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(items)
	const objects = `SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_proc), (SELECT count(*) FROM pg_type),
		(SELECT count(*) FROM pg_namespace), (SELECT count(*) FROM pg_publication), (SELECT count(*) FROM pg_event_trigger)`
	before := db.Value(objects)
	install(t, db.Admin, sql.InstallOptions{EventTriggers: true})
	db.Exec("SELECT shapedrop.notify('items')")

	refusal := errors.New("purges are owed")
	_, err := sql.Uninstall(t.Context(), db.Pool, func(context.Context, pgx.Tx) error { return refusal })
	require.ErrorIs(t, err, refusal)

	for _, theirs := range []struct{ name, create, drop string }{
		{"recent", "CREATE VIEW recent AS SELECT * FROM shapedrop.markers", "DROP VIEW recent"},
		{"audit", "CREATE TABLE audit (marker uuid REFERENCES shapedrop.markers)", "DROP TABLE audit"},
		{"audit", "CREATE TABLE audit (marker shapedrop.markers[])", "DROP TABLE audit"},
		{"audit", "CREATE TABLE audit (id uuid DEFAULT shapedrop.new_id())", "DROP TABLE audit"},
		{"audit", "CREATE TABLE audit () INHERITS (shapedrop.targets)", "DROP TABLE audit"},
		{"mine", "CREATE TABLE shapedrop.mine ()", "DROP TABLE shapedrop.mine"},
		{"mine", "CREATE SEQUENCE shapedrop.mine", "DROP SEQUENCE shapedrop.mine"},
		{"mine", "CREATE FUNCTION shapedrop.mine() RETURNS int RETURN 1", "DROP FUNCTION shapedrop.mine"},
		{"items", "ALTER PUBLICATION shapedrop ADD TABLE items", "ALTER PUBLICATION shapedrop DROP TABLE items"},
	} {
		db.Exec(theirs.create)
		_, err := sql.Uninstall(t.Context(), db.Pool, nil)
		require.ErrorContains(t, err, theirs.name, theirs.create)
		db.Exec(theirs.drop)
	}

	for _, want := range []bool{true, false} {
		changed, err := sql.Uninstall(t.Context(), db.Pool, nil)
		require.NoError(t, err)
		require.Equal(t, want, changed)
		require.Equal(t, before, db.Value(objects))
	}
}

func TestAPublicationOfOurName(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := installed(t, items)
	publication := db.Value("SELECT oid FROM pg_publication")
	refusal := func() error {
		_, err := sql.Install(t.Context(), db.Pool, sql.InstallOptions{})
		return err
	}

	db.Exec("DROP SCHEMA shapedrop CASCADE")
	require.True(t, install(t, db, sql.InstallOptions{}))
	require.Equal(t, whole, inspect(t, db))
	require.Equal(t, publication, db.Value("SELECT oid FROM pg_publication"), "a slot may be reading it")

	db.Admin.Exec("DROP SCHEMA shapedrop CASCADE; ALTER PUBLICATION shapedrop OWNER TO postgres")
	require.ErrorContains(t, refusal(), `run ALTER PUBLICATION shapedrop OWNER TO "app"`)
	require.True(t, install(t, db.Admin, sql.InstallOptions{}))
	require.Equal(t, "app", db.Value("SELECT pubowner::regrole FROM pg_publication"))

	db.Exec("DROP SCHEMA shapedrop CASCADE")
	changed, err := sql.Uninstall(t.Context(), db.Pool, nil)
	require.NoError(t, err)
	require.True(t, changed)

	db.Exec("CREATE PUBLICATION shapedrop FOR TABLE items")
	require.ErrorContains(t, refusal(), "someone else's")
	require.Equal(t, "items", db.Value("SELECT tablename FROM pg_publication_tables"))
}
