//go:build tools && linux

package zero_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/realzero"
)

// Table whole is published by its schema, and other.listed by name. Table two is published both ways.
var bothRoutes = []string{"whole", "other.listed"}

// The subtests share one Zero, and run in order.
func TestLeversAndEvidence(t *testing.T) {
	db := isolated(t)
	if db == nil {
		return
	}
	db.Admin.Exec(`CREATE PUBLICATION by_schema FOR TABLES IN SCHEMA public`)
	db.Exec(`CREATE SCHEMA other;
		CREATE TABLE whole (id serial PRIMARY KEY, v int, "Odd" text);
		CREATE TABLE other.listed (id serial PRIMARY KEY, v int, "Odd" text, hidden text);
		CREATE TABLE codes (id int PRIMARY KEY, code int UNIQUE); INSERT INTO codes VALUES (1, 1), (2, 2);
		CREATE TABLE one (id int PRIMARY KEY, v int); CREATE TABLE two (id int PRIMARY KEY); INSERT INTO one VALUES (1, 1); INSERT INTO two VALUES (2);
		CREATE TABLE elder (id int PRIMARY KEY); CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (elder); INSERT INTO elder VALUES (1);
		CREATE TABLE keyless (v int); INSERT INTO keyless VALUES (1);
		INSERT INTO whole (v) SELECT generate_series(1, 500); INSERT INTO other.listed (v) SELECT generate_series(1, 500);
		CREATE TABLE other.split (id int) PARTITION BY LIST (id); CREATE TABLE other.keyed PARTITION OF other.split (PRIMARY KEY (id)) DEFAULT;
		CREATE PUBLICATION twice FOR TABLE two, other.split;
		CREATE PUBLICATION by_name FOR TABLE other.listed (id, v, "Odd") WHERE (id % 7 <> 0 AND id <> length('it''s \'))`)
	testutil.Start(t, "install", "--db", db.URL).Exits(0)
	r := newRig(t, db, realzero.Options{Triggers: true, Publications: []string{"by_schema", "by_name", "twice"}})
	for _, test := range []struct {
		name string
		run  func(*testing.T, *rig)
	}{
		{"a replica that lags its change log", replicaLags},
		{"a backfill that has not begun", backfillWaits},
		{"a table that is locked", tableLocked},
		{"a kill while the table is away", killedWhileAway},
		{"a change that is still unmarked", unmarkedChange},
		{"refusals", refusals},
		{"a migration that silences the event triggers", silencedTriggers},
		{"Zero's own tables", ownTables},
		{"a dry run", dryRun},
		{"live writers, tail and our event triggers", underLoad},
		{"why unique values get no restream", restreamCollides},
		{"a Zero that is stopped", stopped},
	} {
		require.True(t, t.Run(test.name, func(t *testing.T) { test.run(t, r) }))
	}
}

func (r *rig) mark(tables ...string) {
	for _, table := range tables {
		r.Exec("SELECT shapedrop.notify($1)", table)
	}
}

func (r *rig) owed() string {
	return r.Value(`SELECT count(*) FROM shapedrop.markers WHERE id NOT IN (SELECT marker FROM shapedrop.ledger WHERE state <> 'owed')`)
}

// awaitInVain requires that a run says twice what it awaits, and has confirmed nothing by then.
func (r *rig) awaitInVain(t *testing.T, run *testutil.Process, note string, owed int) {
	t.Helper()
	testutil.Eventually(t, note, func() bool {
		select {
		case <-run.Done():
			t.Fatal("the run ended")
		default:
		}
		return r.Value(`SELECT count(*) FROM shapedrop.ledger WHERE state = 'owed' AND attempts > 1 AND strpos(note, $1) > 0`, note) == strconv.Itoa(owed)
	})
	require.Equal(t, strconv.Itoa(owed), r.owed())
}

// definitions is all that a backfill has to leave as it was.
const definitions = `SELECT p::text FROM pg_publication_tables p UNION ALL SELECT nspname FROM pg_namespace ORDER BY 1`

func replicaLags(t *testing.T, r *rig) {
	// The tables are small, since the change log itself stops once it is 64 kB ahead.
	release := r.zero.Hold()
	run := r.up(t, `ALTER TABLE codes ADD c int; ALTER TABLE one ALTER v TYPE int USING v * 2; SELECT shapedrop.notify('two')`, mayReload...)
	r.awaitInVain(t, run, "has yet to reach its change log", 3)
	release()
	run.Exits(0)
	r.requireEqual(t)
}

func backfillWaits(t *testing.T, r *rig) {
	// Zero makes a slot for a backfill's snapshot, which waits for this. Its replica goes on meanwhile.
	commit := r.Begin("SELECT pg_current_xact_id()")
	r.mark("whole")
	run := r.start(t, "confirm", mayReload...)
	r.awaitInVain(t, run, "Zero is backfilling public.whole", 1)
	require.Empty(t, r.zero.Replica()["whole"])

	// The next run finds the backfill, and needs no leave to wait for it.
	run.Kill()
	commit()
	require.NotContains(t, r.start(t, "confirm").Exits(0).Output(), "having Zero take")
	r.requireEqual(t)
}

func tableLocked(t *testing.T, r *rig) {
	commit := r.Begin("SELECT FROM whole")
	r.mark("whole")
	run := r.start(t, "confirm", mayReload...)
	r.awaitInVain(t, run, "holds a lock", 1)
	r.Exec("UPDATE whole SET v = 0 WHERE id = 1")
	commit()
	run.Exits(0)
	r.requireEqual(t)
}

func killedWhileAway(t *testing.T, r *rig) {
	before := r.Rows(definitions)
	for _, table := range bothRoutes {
		r.mark(table)
		r.Admin.Exec(`CREATE FUNCTION stall() RETURNS event_trigger LANGUAGE plpgsql SET lock_timeout = 0 AS 'BEGIN PERFORM pg_advisory_xact_lock(1); END';
			CREATE EVENT TRIGGER zz_stall ON ddl_command_end WHEN TAG IN ('ALTER TABLE', 'ALTER PUBLICATION') EXECUTE FUNCTION stall()`)
		release := r.Begin("SELECT pg_advisory_xact_lock(1)")
		run := r.start(t, "confirm", mayReload...)
		r.Await(`SELECT count(*) = 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted`)
		run.Kill()
		release()
		r.Admin.Exec("DROP FUNCTION stall CASCADE")
		require.Equal(t, before, r.Rows(definitions))
		require.Equal(t, "1", r.owed())
		require.Contains(t, r.start(t, "confirm", mayReload...).Exits(0).Output(), "having Zero take")
		r.requireEqual(t)
	}
	require.Equal(t, before, r.Rows(definitions))
}

func unmarkedChange(t *testing.T, r *rig) {
	for change, kind := range map[string]string{
		`ALTER TABLE other.listed RENAME hidden TO secret`:                                                    "columns",
		`ALTER PUBLICATION by_name SET TABLE other.listed (id, v, "Odd") WHERE (id % 7 <> length('it''s \'))`: "publication",
		`ALTER PUBLICATION by_name SET (publish_via_partition_root)`:                                          "publication",
	} {
		r.mark("other.listed")
		// It commits after the run's capture, and before its backfill.
		commit := r.Begin(change)
		run := r.start(t, "confirm", mayReload...)
		r.Await(`SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted`)
		commit()
		require.Contains(t, run.Exits(0).Output(), "having Zero take")
		require.Equal(t, "1", r.Value("SELECT shapedrop.capture()"), change)
		require.Equal(t, kind, r.Value("SELECT kind FROM shapedrop.markers ORDER BY seq DESC LIMIT 1"))
	}
	r.start(t, "confirm", mayReload...).Exits(0)
	r.requireEqual(t)
}

func refusals(t *testing.T, r *rig) {
	for _, c := range []struct{ table, spoil, says, mend string }{
		{"keyless", "SELECT", "table public.keyless has no primary key", "ALTER TABLE keyless ADD PRIMARY KEY (v)"},
		{"elder", "INSERT INTO heir VALUES (2)", "other tables inherit from table public.elder", "ALTER TABLE heir NO INHERIT elder"},
		// It would leave and join with its sibling.
		{"other.keyed", "SET LOCAL ROLE app; CREATE TABLE other.loose PARTITION OF other.split FOR VALUES IN (1); INSERT INTO other.loose VALUES (1)",
			"table other.loose has no primary key", "DROP TABLE other.loose"},
		{"other.listed", "ALTER PUBLICATION by_name OWNER TO CURRENT_USER", "run ALTER PUBLICATION by_name OWNER TO app", "ALTER PUBLICATION by_name OWNER TO app"},
		{"whole", "ALTER TABLE whole OWNER TO CURRENT_USER", "does not own table public.whole", "ALTER TABLE whole OWNER TO app"},
		{"whole", "REVOKE CREATE ON DATABASE " + r.Name + " FROM app", "run GRANT CREATE ON DATABASE " + r.Name + " TO app", "GRANT CREATE ON DATABASE " + r.Name + " TO app"},
	} {
		r.mark(c.table)
		r.Admin.Exec(c.spoil)
		doctor := r.start(t, "doctor")
		<-doctor.Done()
		require.Contains(t, strings.Join(strings.Fields(doctor.Output()), " "), c.says)
		require.Contains(t, r.start(t, "confirm", mayReload...).Exits(3).Output(), c.says)
		r.Admin.Exec(c.mend)
		r.start(t, "reconcile", mayReload...).Exits(0)
		r.requireEqual(t)
	}
}

func silencedTriggers(t *testing.T, r *rig) {
	const triggers = "ALTER EVENT TRIGGER zero_ddl_start_0 %; ALTER EVENT TRIGGER zero_ddl_end_0 %"
	r.Admin.Exec(strings.ReplaceAll(triggers, "%", "DISABLE"))
	r.mark("other.listed")
	require.Contains(t, r.up(t, "ALTER TABLE codes DROP c", mayReload...).Exits(3).Output(), "check that they are enabled")
	require.Equal(t, "2", r.owed())
	r.Admin.Exec(strings.ReplaceAll(triggers, "%", "ENABLE"))
	r.start(t, "confirm", mayReload...).Exits(0)
	r.requireEqual(t)
}

func ownTables(t *testing.T, r *rig) {
	r.Admin.Exec(`ALTER TABLE zero_0.clients ALTER "userID" TYPE text USING "userID" || ''; ALTER TABLE "zero_0/cvr".instances ADD c int`)
	r.start(t, "reconcile").Exits(0)
	require.Equal(t, "absent", r.evidence("clients"))
}

func dryRun(t *testing.T, r *rig) {
	// It dumps the schema, with the tables that Zero owns.
	r.Admin.Exec("GRANT pg_read_all_data TO app")
	run := r.up(t, `ALTER TABLE whole ALTER v TYPE int USING v + 1; ALTER TABLE keyless ADD c int DEFAULT 1; ALTER TABLE codes ALTER code TYPE bigint`,
		append(mayReload, "--dry-run")...)
	for _, forecast := range []string{"restreams public.whole", "reloads public.codes", "needs nothing done for public.keyless"} {
		require.Contains(t, run.Exits(0).Output(), forecast)
	}
	r.start(t, "up", append(mayReload, "--dir", r.dir)...).Exits(0)
	r.requireEqual(t)
}

func underLoad(t *testing.T, r *rig) {
	testutil.Start(t, "install", "--event-triggers", "--db", r.Admin.URL).Exits(0)
	tail := r.start(t, "tail", append(mayReload, "--reconcile-every", "100ms")...)
	// Another reader of the same publications must miss nothing either.
	r.Exec("SELECT pg_create_logical_replication_slot('bystander', 'pgoutput')")
	defer r.Exec("SELECT pg_drop_replication_slot('bystander')")
	before, markers := r.Rows(definitions), r.Value("SELECT count(*) + 6 FROM shapedrop.markers")
	writers := r.Write(2, func(ctx context.Context, conn *pgx.Conn, random *rand.Rand) error {
		table, id := bothRoutes[random.IntN(2)], strconv.Itoa(random.IntN(500))
		_, err := conn.Exec(ctx, []string{
			"INSERT INTO " + table + ` (v, "Odd") VALUES (1, 'new')`, "UPDATE " + table + " SET v = v + 1 WHERE id = " + id, "DELETE FROM " + table + " WHERE id = " + id,
		}[random.IntN(3)])
		return err
	})
	for range 3 {
		writers.Await(20)
		r.mark(bothRoutes...)
		testutil.Eventually(t, "tail to confirm", func() bool { return r.owed() == "0" })
	}
	writers.Stop()
	r.zero.CatchUp()
	r.requireEqual(t)
	tail.Kill()
	r.requireNoNewMarker(t, markers)
	require.Equal(t, before, r.Rows(definitions))
	require.Equal(t, strconv.Itoa(strings.Count(strings.Join(append(r.zero.Published()["whole"], r.zero.Published()["other.listed"]...), ""), `"new"`)),
		r.Value(`SELECT count(*) FROM pg_logical_slot_peek_binary_changes('bystander', NULL, NULL, 'proto_version', '1', 'publication_names', 'by_schema,by_name')
			WHERE get_byte(data, 0) = ascii('I') AND position('new' IN data) > 0`))
}

func restreamCollides(t *testing.T, r *rig) {
	r.Exec("ALTER TABLE codes ALTER code TYPE bigint USING code + 1")
	r.run(t, "restream", "codes")
	testutil.Eventually(t, "Zero to crash", func() bool { return strings.Contains(r.zero.Log(), "UNIQUE constraint failed") })
}

func stopped(t *testing.T, r *rig) {
	r.zero.Stop()
	before := r.Rows("SELECT xmin FROM pg_class")
	run := r.start(t, "confirm", mayReload...)
	r.awaitInVain(t, run, "connection refused", 1)
	run.Kill()
	require.Equal(t, before, r.Rows("SELECT xmin FROM pg_class"))

	// The way out that a refusal gives.
	r.Await("SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'zero_0_a'")
	r.Exec("SELECT pg_drop_replication_slot('zero_0_a')")
	r.zero.Resume()
	r.start(t, "confirm", "--confirm-timeout", "3m").Exits(0)
	r.requireEqual(t)
	require.Contains(t, r.evidence("codes"), "reset")
}
