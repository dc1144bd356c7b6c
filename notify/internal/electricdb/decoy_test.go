package electricdb_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/testutil"
)

// A write that committed first would be undone, for other readers, by the echo of the old row.
func TestNoPartitionIsWrittenDuringTheRootsDecoy(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(ranged + twoRows + published)
	s, table := survey(t, db, electricdb.Sender{}, "t")

	commit := db.Begin("UPDATE leaf SET v = 'first'")
	require.ErrorIs(t, s.Plan(table, nil).Send(t.Context(), db.Pool, recordNothing), electricdb.ErrBusy)
	commit()

	written := make(chan error, 1)
	require.NoError(t, s.Plan(table, nil).Send(t.Context(), db.Pool, func(pgx.Tx, pg.LSN) error {
		go func() {
			_, err := db.Pool.Exec(t.Context(), "UPDATE leaf SET v = 'second'")
			written <- err
		}()
		testutil.Eventually(t, "the writer to wait", func() bool {
			return len(written) > 0 || db.Value("SELECT count(*) FROM pg_locks WHERE relation = 'leaf'::regclass AND NOT granted") == "1"
		})
		require.Empty(t, written)
		return nil
	}))
	require.NoError(t, <-written)
	require.Equal(t, "second", db.Value("SELECT DISTINCT v FROM t"))
}

func TestATableMayChangeAfterItsSurvey(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(plain + published + "CREATE TABLE a (); CREATE TABLE b (); ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
	s, table := survey(t, db, electricdb.Sender{}, "t")
	decoy := s.Plan(table, nil)

	db.Exec("ALTER TABLE t NO FORCE ROW LEVEL SECURITY")
	require.NoError(t, decoy.Send(t.Context(), db.Pool, recordNothing))
	require.Equal(t, "f", db.Value("SELECT relforcerowsecurity FROM pg_class WHERE oid = 't'::regclass"))

	db.Exec("ALTER TABLE t INHERIT a, INHERIT b")
	require.ErrorIs(t, decoy.Send(t.Context(), db.Pool, recordNothing), &electricdb.TwoParents)
}

func TestAMadeUpKeyThatTheTableHasIsNotDeleted(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(`CREATE TABLE t (id smallint PRIMARY KEY DEFERRABLE); INSERT INTO t SELECT generate_series(-32768, -1);` + published)
	db.Exec("SELECT pg_create_logical_replication_slot('subscriber', 'pgoutput')")
	_, err := send(t, db, "t", nil)
	require.ErrorContains(t, err, "made up")
}

func TestWithNoSubscriberTheDecoyIsAnEcho(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec("CREATE TABLE t (id int, v text); " + twoRows + published)
	listWal2json(db)
	plugins := openSlots(t, db)
	table, err := send(t, db, "t", nil)
	require.NoError(t, err)
	kind, row := readerCase{}.checkElectrics(t, db, table)
	require.Equal(t, echo, kind)
	checkPlugins(t, db, plugins, table, kind, row)
}

func TestAnEventTriggerThatFailsIsARefusal(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(plain + published)
	// No publication can list an unlogged table, which the decoy is at first.
	db.Admin.Exec(`CREATE PUBLICATION other;
		CREATE FUNCTION publish() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
			EXECUTE 'ALTER PUBLICATION other ADD TABLE ' || (SELECT object_identity FROM pg_event_trigger_ddl_commands()); END $$;
		CREATE EVENT TRIGGER publish ON ddl_command_end WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS') EXECUTE FUNCTION publish()`)
	_, err := send(t, db, "t", nil)
	require.ErrorAs(t, err, new(*electricdb.Refusal))
	require.ErrorContains(t, err, "an event trigger fails")

	db.Admin.Exec(`CREATE OR REPLACE FUNCTION publish() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
		ASSERT current_setting('shapedrop.quiet', true) = 'on'; END $$`)
	_, err = send(t, db, "t", nil)
	require.NoError(t, err)
}

func TestASubscriberToAStandby(t *testing.T) {
	t.Parallel()
	subscriber := testutil.NewDB(t)
	if subscriber.Version() < 16 {
		t.Skip("needs Postgres 16")
	}
	// Without feedback, any DDL can invalidate a slot on a standby.
	primary := testutil.NewCluster(t, map[string]string{"hot_standby_feedback": "on", "wal_receiver_status_interval": "1s"}).NewDB(t)
	const tables = ranged + twoRows + "CREATE TABLE keyless (j json); INSERT INTO keyless VALUES ('{}'); CREATE TABLE keyed AS TABLE t; ALTER TABLE keyed ADD PRIMARY KEY (id); "
	primary.Exec(tables + published)
	primary.Admin.Exec("CREATE PUBLICATION other FOR " + viaRoot)
	subscriber.Exec(tables + anew + plain)
	require.Empty(t, reasons(t, primary, "leaf"))

	standby := primary.Standby()
	standby.AwaitReplay(primary)
	primary.Admin.Await("SELECT backend_xmin IS NOT NULL FROM pg_stat_replication")
	// A slot on a standby waits for the primary to log its running transactions.
	created := make(chan error, 1)
	go func() {
		_, err := standby.Pool.Exec(t.Context(), "SELECT pg_create_logical_replication_slot('behind', 'pgoutput')")
		created <- err
	}()
	testutil.Eventually(t, "the standby's slot", func() bool {
		primary.Admin.Exec("SELECT pg_log_standby_snapshot()")
		return len(created) > 0
	})
	require.NoError(t, <-created)
	subscriber.Admin.Exec("CREATE SUBSCRIPTION behind CONNECTION " + pg.Literal(standby.URL) + " PUBLICATION other WITH (create_slot = false, copy_data = false)")
	w := &worker{t: t, subscriber: subscriber, publisher: primary}
	w.await()

	for _, table := range []string{"keyed", "keyless"} {
		_, err := send(t, primary, table, nil)
		require.NoError(t, err)
		require.Empty(t, w.catchUp())
		require.Equal(t, primary.Checksum(table), subscriber.Checksum(table))
	}
	require.Contains(t, reasons(t, primary, "leaf"), "a subscriber that lacks the table")
	_, err := send(t, primary, "leaf", nil, primary.Value("SELECT application_name FROM pg_stat_replication"))
	require.NoError(t, err)
	require.Contains(t, w.catchUp(), `"public.leaf" does not exist`)
}
