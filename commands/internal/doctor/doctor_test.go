package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/run"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/sql/provider"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func install(t *testing.T, db *testutil.DB) *testutil.DB {
	t.Helper()
	_, err := sql.Install(t.Context(), db.Pool, sql.InstallOptions{})
	require.NoError(t, err)
	return db
}

func open(t *testing.T, db *testutil.DB, options run.Options) *run.Database {
	t.Helper()
	opened, err := run.Open(db.Pool.Config().ConnConfig, options)
	require.NoError(t, err)
	t.Cleanup(opened.Close)
	return opened
}

// findings returns each problem as "check: what => fix", and each warning with "warning: " before that.
func findings(t *testing.T, db *testutil.DB, options Options) []string {
	t.Helper()
	if options.MaxWAL == 0 {
		options.MaxWAL = 1 << 30
	}
	if options.Slot == nil {
		options.Slot = db.Pool.Config().ConnConfig
	}
	if options.Database == nil {
		options.Database = open(t, db, run.Options{})
	}
	checks, err := Run(t.Context(), db.Pool, options)
	require.NoError(t, err)
	var lines []string
	for _, check := range checks {
		for _, problem := range check.Problems {
			lines = append(lines, fmt.Sprintf("%s: %s => %s", check.Name, problem.What, problem.Fix))
		}
		for _, warning := range check.Warnings {
			lines = append(lines, fmt.Sprintf("warning: %s: %s => %s", check.Name, warning.What, warning.Fix))
		}
	}
	return lines
}

// requireOnly wants one finding for each pattern, in order, and no others.
func requireOnly(t *testing.T, found []string, patterns ...string) {
	t.Helper()
	require.Len(t, found, len(patterns), strings.Join(found, "\n"))
	for i, pattern := range patterns {
		require.Regexp(t, pattern, found[i])
	}
}

// follow the advice of a finding that ends in "run STATEMENT".
func follow(db *testutil.DB, finding string) {
	db.Admin.Exec(finding[strings.LastIndex(finding, "run ")+len("run "):])
	db.Pool.Reset()
}

// as creates a role with no rights, and connects as it.
func as(t *testing.T, db *testutil.DB, role string) *testutil.DB {
	t.Helper()
	role += db.Name
	db.Admin.Exec("CREATE ROLE " + quote(role) + " LOGIN PASSWORD 'x'")
	address, err := url.Parse(db.URL)
	require.NoError(t, err)
	address.User = url.UserPassword(role, "x")
	other := testutil.Open(t, address.String())
	other.Admin = db.Admin
	return other
}

func TestChangesNothing(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewCluster(t, nil).NewDB(t)
	const state = "SELECT pg_snapshot_xmax(pg_current_snapshot()), (SELECT count(*) FROM pg_replication_slots)"

	before := db.Value(state)
	requireOnly(t, findings(t, db, Options{}), "^install: .*not installed.* => run shapedrop install")
	require.Equal(t, before, db.Value(state))

	before = install(t, db).Value(state)
	requireOnly(t, findings(t, db, Options{}))
	require.Equal(t, before, db.Value(state))
}

// No server older than 14 is at hand, so this one check is given the fact.
func TestOldVersion(t *testing.T) {
	check := perform(t.Context(), "version", (&doctor{server: server{major: 13}}).version)
	require.Equal(t, []notify.Problem{{What: "the server is Postgres 13", Fix: "upgrade it to 14 or later"}}, check.Problems)
}

func TestCheckThatFailsIsNoPass(t *testing.T) {
	check := perform(t.Context(), "any", func(_ context.Context, c *Check) error {
		c.Seen = "fine"
		return errors.New("permission denied")
	})
	require.Empty(t, check.Seen)
	require.Equal(t, "could not be checked: permission denied", check.Problems[0].What)
}

func TestNotWritable(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := install(t, testutil.NewDB(t))
	db.Admin.Exec("ALTER ROLE app IN DATABASE " + db.Name + " SET default_transaction_read_only = on")
	db.Pool.Reset()
	found := findings(t, db, Options{})
	requireOnly(t, found, "^writable: transactions are read-only")
	follow(db, found[0])
	requireOnly(t, findings(t, db, Options{}))

	requireOnly(t, findings(t, db.Standby(), Options{}), "^writable: .*standby.* => point --db at the primary")
}

func TestWALLevelAndManagedServices(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := install(t, testutil.NewCluster(t, map[string]string{"wal_level": "replica"}).NewDB(t))
	requireOnly(t, findings(t, db, Options{}), "^wal_level: it is replica.* => run ALTER SYSTEM SET wal_level = logical, and restart")

	db.Admin.Exec("CREATE ROLE cloudsqlsuperuser")
	requireOnly(t, findings(t, db, Options{}), "^wal_level: .*cloudsql.logical_decoding")

	db.Admin.Exec("CREATE ROLE rds_replication; ALTER ROLE app NOREPLICATION")
	found := findings(t, db, Options{})
	requireOnly(t, found, "^wal_level: .*rds.logical_replication", "^warning: rights: .* => run GRANT rds_replication TO app")
	_, err := sql.Install(t.Context(), db.Pool, sql.InstallOptions{EventTriggers: true})
	require.ErrorContains(t, err, "install them as the master user")
	require.Equal(t, "run GRANT rds_superuser TO app", provider.Of(t.Context(), db.Pool).GrantReplicaRole("app", 15))
	// Here the role confers nothing, which only the attempt to connect shows.
	follow(db, found[1])
	requireOnly(t, findings(t, db, Options{}), "^wal_level", "^warning: replication: .*cannot open a slot => run GRANT rds_replication")
}

func TestRights(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	deploy := as(t, db, `De"ploy `)
	found := findings(t, deploy, Options{})
	requireOnly(t, found, "^rights: .*cannot create", "^warning: rights: .*cannot open a slot", "^install")
	follow(deploy, found[0])
	follow(deploy, found[1])
	requireOnly(t, findings(t, install(t, deploy), Options{}))

	found = findings(t, db, Options{})
	requireOnly(t, found, "^rights: role app lacks the rights of")
	follow(db, found[0])
	requireOnly(t, findings(t, db, Options{}))
}

func TestSlotConnection(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := install(t, testutil.NewDB(t))
	slot := as(t, db, "streamer").Pool.Config().ConnConfig
	found := findings(t, db, Options{Slot: slot})
	requireOnly(t, found, `^warning: replication: role "streamer\w+" cannot open a slot`)
	follow(db, found[0])
	requireOnly(t, findings(t, db, Options{Slot: slot}))

	slot.Password = "wrong"
	requireOnly(t, findings(t, db, Options{Slot: slot}), "^warning: replication: .*refused: password authentication failed.* => .*--slot-db")

	slot.Host = t.TempDir()
	requireOnly(t, findings(t, db, Options{Slot: slot}), "^warning: replication: no replication connection can be made")
}

func TestSlots(t *testing.T) {
	t.Parallel()
	db := install(t, testutil.NewCluster(t, map[string]string{"max_replication_slots": "2", "max_wal_senders": "2"}).NewDB(t))
	awaitSenders := func(count string) {
		testutil.Eventually(t, "WAL senders", func() bool { return db.Value("SELECT count(*) FROM pg_stat_replication") == count })
	}
	examine := func(options Options) []string { awaitSenders("0"); return findings(t, db, options) }

	db.Exec("SELECT pg_create_logical_replication_slot('forgotten', 'pgoutput')")
	const unaccounted = "^warning: readers: no target accounts for slot "
	requireOnly(t, examine(Options{}), unaccounted+"forgotten")

	consumer := db.Conn()
	_, err := consumer.Exec(t.Context(), "SELECT pg_create_logical_replication_slot('slow', 'pgoutput', temporary => true)")
	require.NoError(t, err)
	db.Exec("CREATE TABLE big AS SELECT generate_series(1, 50000)")
	requireOnly(t, examine(Options{MaxWAL: 1 << 20}),
		"^free slots: 2 of 2 replication slots are in use => .*max_replication_slots",
		`^held WAL: slot forgotten has no consumer, and holds \d+ kB.* => .*pg_drop_replication_slot\('forgotten'\)`,
		`^held WAL: slot slow is \d+ kB behind`, unaccounted+"forgotten", unaccounted+"slow")
	_, err = consumer.Exec(t.Context(), "SELECT pg_drop_replication_slot('slow')")
	require.NoError(t, err)

	db.Admin.Exec("ALTER SYSTEM SET max_slot_wal_keep_size = 0")
	db.Admin.Exec("SELECT pg_reload_conf()")
	testutil.Eventually(t, "the slot to be lost", func() bool {
		db.Admin.Exec("INSERT INTO big VALUES (0); SELECT pg_switch_wal(); CHECKPOINT")
		return db.Value("SELECT wal_status FROM pg_replication_slots") == "lost"
	})
	requireOnly(t, examine(Options{}), "^held WAL: slot forgotten is invalidated", unaccounted+"forgotten")
	db.Exec("SELECT pg_drop_replication_slot('forgotten')")

	awaitSenders("0")
	for range 2 {
		sender, err := pgconn.Connect(t.Context(), db.URL+"&replication=database")
		require.NoError(t, err)
		defer sender.Close(t.Context())
	}
	requireOnly(t, findings(t, db, Options{}),
		"^free slots: 2 of 2 WAL senders are in use => raise max_wal_senders", "^replication: .*no room.*max_wal_senders")

	db.Admin.Exec("CREATE ROLE rds_replication")
	require.Contains(t, findings(t, db, Options{})[0], "raise max_wal_senders in the parameter group")
}

func TestSynchronousStandby(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewCluster(t, map[string]string{"synchronous_standby_names": "ANY 1 (east, *)", "synchronous_commit": "local"}).NewDB(t)
	requireOnly(t, findings(t, install(t, db), Options{}), `^warning: synchronous standby: .*ANY 1 \(east, \*\).* => list the real standbys`)
}

func TestInstall(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Admin.Exec("CREATE PUBLICATION everything FOR ALL TABLES")
	requireOnly(t, findings(t, db, Options{}), "^install: .*not installed", "^install: publication everything is FOR ALL TABLES")
	requireOnly(t, findings(t, db, Options{AllTables: true}), "^install: .*not installed")
	db.Admin.Exec("DROP PUBLICATION everything")

	install(t, db).Exec("DROP PUBLICATION shapedrop")
	requireOnly(t, findings(t, db, Options{}), "^install: .*does not carry the markers.* => run shapedrop install")
	requireOnly(t, findings(t, install(t, db), Options{}))

	db.Exec("CREATE OR REPLACE FUNCTION shapedrop.version() RETURNS int LANGUAGE sql AS 'SELECT 999'")
	requireOnly(t, findings(t, db, Options{}), "^install: the schema is version 999.* => upgrade shapedrop")
}

func TestOwedPurges(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := install(t, testutil.NewDB(t))
	db.Exec("CREATE TABLE a (); CREATE TABLE b (); SELECT shapedrop.notify('a'), shapedrop.notify('b')")
	requireOnly(t, findings(t, db, Options{}))

	db.Exec(`INSERT INTO shapedrop.targets VALUES ('done'), ('half');
		INSERT INTO shapedrop.ledger (marker, target, state, evidence)
		SELECT id, name, 'confirmed', 'http-204' FROM shapedrop.markers, shapedrop.targets WHERE name = 'done' OR table_name = 'a'`)
	requireOnly(t, findings(t, db, Options{}), "^owed purges: target half owes 1 marker,.* => run shapedrop confirm")
}

func TestTargets(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := install(t, testutil.NewDB(t))
	checks, err := Run(t.Context(), db.Pool, Options{Database: open(t, db, run.Options{}), Slot: db.Pool.Config().ConnConfig, Targets: []run.Examination{
		{Target: "mute", Problems: []notify.Problem{}},
		{Target: "ailing", Examined: true, Problems: []notify.Problem{{What: "it is down", Fix: "start it"}}},
		{Target: "weak", Examined: true, Problems: []notify.Problem{{What: "it is short", Fix: "lengthen it", Severity: notify.Warning}}},
	}})
	require.NoError(t, err)
	require.Equal(t, []Check{
		{Name: "target mute", Seen: "it cannot be checked without a purge", Skipped: true, Problems: []notify.Problem{}},
		{Name: "target ailing", Problems: []notify.Problem{{What: "it is down", Fix: "start it"}}},
		{Name: "target weak", Problems: []notify.Problem{}, Warnings: []notify.Problem{{What: "it is short", Fix: "lengthen it"}}},
	}, checks[len(checks)-3:])
}
