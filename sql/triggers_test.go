package sql_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestEventTriggersMarkAnyRoleInItsOwnTransaction(t *testing.T) {
	t.Parallel()
	db := triggered(t, "")
	other, role := stranger(t, db)
	db.Exec("GRANT CREATE ON SCHEMA public TO " + role)
	conn := strict(t, other)
	run(t, conn, items)
	run(t, conn, "CREATE TEMP TABLE notes (n int); ALTER TABLE notes ALTER n TYPE text; DROP TABLE notes")
	run(t, conn, "BEGIN; DROP TABLE items; ROLLBACK")
	run(t, conn, "BEGIN; ALTER TABLE items ALTER qty TYPE int USING 0")
	require.Empty(t, db.Markers())
	run(t, conn, "COMMIT")
	run(t, conn, "CREATE INDEX CONCURRENTLY by_qty ON items (qty)")
	run(t, conn, "DROP INDEX CONCURRENTLY by_qty")
	run(t, strict(t, db.Admin), "SET session_replication_role = replica; DROP OWNED BY "+role)

	want := []string{"public.items dropped", "public.items rewritten"}
	require.Equal(t, want, db.Markers())
	require.Equal(t, "event_trigger", db.Value("SELECT DISTINCT source FROM shapedrop.markers"))
	require.Equal(t, want, capture(t, db))
}

func TestRewriteReasonsAreInWords(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := triggered(t, items)
	steps := [][2]string{
		{"ALTER qty TYPE bigint", "column rewrite"},
		{"ADD a float8 DEFAULT random()", "default value"},
		{"ADD b float8 DEFAULT random(), ALTER qty TYPE int", "default value, column rewrite"},
		{"SET UNLOGGED", "persistence"},
		{"SET LOGGED, ALTER qty TYPE bigint", "persistence, column rewrite"},
	}
	if db.Version() >= 15 {
		db.Admin.Exec("CREATE ACCESS METHOD heap2 TYPE TABLE HANDLER heap_tableam_handler")
		steps = append(steps, [2]string{"SET ACCESS METHOD heap2", "access method"})
	}
	for _, step := range steps {
		db.Exec("DELETE FROM shapedrop.markers; ALTER TABLE items " + step[0])
		require.Equal(t, step[1], db.Value("SELECT DISTINCT detail->>'reason' FROM shapedrop.markers WHERE detail ? 'reason'"), step[0])
	}
}

func TestEventTriggersLetExtensionsAndRestoresThrough(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := triggered(t, shop)
	run(t, strict(t, db.Admin), "CREATE EXTENSION citext; CREATE EXTENSION hstore; DROP EXTENSION hstore")
	require.Empty(t, db.Markers())
	require.Equal(t, "0", db.Value(`SELECT count(*) FROM pg_depend WHERE deptype = 'e'
		AND (pg_identify_object(classid, objid, 0)).schema = 'shapedrop'`))

	program(t, db, program(t, db, "", "pg_dump", "-Fc", "--table=items"), "pg_restore", "--clean")
	require.Contains(t, db.Markers(), "public.items dropped")
}

func TestBrokenCaptureFailsNoDDL(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := triggered(t, items)
	db.Exec("ALTER TABLE shapedrop.markers ADD CONSTRAINT broken CHECK (false)")
	db.Exec("DROP TABLE items")
	require.Empty(t, db.Markers())
	db.Exec("ALTER TABLE shapedrop.markers DROP CONSTRAINT broken")
	require.Equal(t, []string{"public.items dropped"}, capture(t, db))
}

func TestEventTriggersLendTheOwnerNoRights(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := installed(t, `CREATE TABLE ran (role name);
		CREATE FUNCTION note() RETURNS int LANGUAGE sql AS 'INSERT INTO public.ran VALUES (current_user) RETURNING 1'`)
	db.Exec("CREATE FUNCTION shapedrop.on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END'")
	install(t, db.Admin, sql.InstallOptions{EventTriggers: true})
	require.Equal(t, "t", db.Value("SELECT rolsuper FROM pg_proc JOIN pg_roles r ON r.oid = proowner WHERE proname = 'on_ddl'"))

	for _, signature := range []string{
		"(text, oid[]) RETURNS int SECURITY DEFINER",
		"(text, oid[]) RETURNS int SECURITY INVOKER",
		"(text, oid[], int DEFAULT public.note()) RETURNS int SECURITY DEFINER",
	} {
		db.Exec("DROP FUNCTION shapedrop.capture_transaction; CREATE FUNCTION shapedrop.capture_transaction" + signature +
			" LANGUAGE sql AS 'SELECT public.note()'")
		db.Admin.Exec("CREATE TABLE passing (); DROP TABLE passing")
	}
	require.Equal(t, "app", db.Value("SELECT DISTINCT role FROM ran"))
}

// slowMarkers makes writing a marker last until it is cancelled.
const slowMarkers = `CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(100); RETURN NEW; END';
	CREATE TRIGGER stall BEFORE INSERT ON shapedrop.markers FOR EACH ROW EXECUTE FUNCTION stall()`

func TestStatementTimeoutInACaptureFailsNoDDL(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := triggered(t, items+"CREATE TABLE a (); CREATE TABLE b (); CREATE TABLE c (); CREATE TABLE d ()")
	db.Exec(slowMarkers)
	conn := db.Conn()
	run(t, conn, "SET statement_timeout = '1s'")
	run(t, conn, "DROP TABLE items")
	// The timer fires only once, so b's capture must not start.
	run(t, conn, "DO $$ BEGIN DROP TABLE a; DROP TABLE b; END $$")

	// In the extended protocol the timer starts at Parse, and statement_timestamp() at Execute.
	wire := conn.PgConn().StartPipeline(t.Context())
	wire.SendPrepare("", "DROP TABLE d", nil)
	wire.SendFlushRequest()
	require.NoError(t, wire.Flush())
	_, err := wire.GetResults()
	require.NoError(t, err)
	db.Exec("SELECT pg_sleep(0.02)")
	wire.SendQueryPrepared("", nil, nil, nil)
	require.NoError(t, wire.Sync())
	require.NoError(t, wire.Close())

	run(t, conn, "RESET statement_timeout")
	var group errgroup.Group
	group.Go(func() error {
		_, err := conn.Exec(t.Context(), "DROP TABLE c")
		return err
	})
	db.Await("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'")
	require.Equal(t, "57014", sqlState(group.Wait()), "a cancel that someone asked for still cancels")

	db.Exec("DROP TRIGGER stall ON shapedrop.markers")
	require.Equal(t, []string{"public.a dropped", "public.b dropped", "public.d dropped", "public.items dropped"}, capture(t, db))
}

// A capture raises and catches errors of its own, to let go of a table's lock.
func TestExitOnErrorEndsNoSessionInACapture(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for _, ending := range []string{"", "SELECT shapedrop.capture()"} {
		db := triggered(t, `CREATE TABLE whole (id int) PARTITION BY LIST (id); CREATE TABLE part (id int); INSERT INTO part VALUES (1)`)
		conn := strict(t, db)
		if ending != "" {
			run(t, conn, "SET shapedrop.quiet = on")
		}
		run(t, conn, "SET exit_on_error = on; ALTER TABLE whole ATTACH PARTITION part DEFAULT; "+ending)
		require.Equal(t, []string{"public.whole children"}, db.Markers())
	}
}
