package commands_test

import (
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

// followWithClient follows a table with Electric's TypeScript client, and returns a function that
// waits until that holds the rows given as JSON, or "" for no table. Only the tag electricclient sets it.
var followWithClient func(t *testing.T, electric standin.Client, table string) func(rows string)

// Each change has a table of its own. Electric needs REPLICA IDENTITY FULL on partitions, and does not set it.
const setUpSchema = `
	CREATE TYPE mood AS ENUM ('ok');
	CREATE TABLE prices (id int PRIMARY KEY, v int);
	CREATE TABLE moods (id int PRIMARY KEY, v mood DEFAULT 'ok');
	CREATE TABLE gone (id int PRIMARY KEY, v int);
	CREATE TABLE again (id int PRIMARY KEY, v int);
	CREATE TABLE events (id int PRIMARY KEY, v int) PARTITION BY LIST (id);
	CREATE TABLE early PARTITION OF events FOR VALUES IN (1);
	CREATE TABLE late PARTITION OF events DEFAULT;
	ALTER TABLE early REPLICA IDENTITY FULL; ALTER TABLE late REPLICA IDENTITY FULL`

// rows is what a client ends with, as JSON. NEW stands for what a set-up needs done to a new table.
var setUpChanges = []struct{ table, sql, rows string }{
	{"prices", "ALTER TABLE prices ALTER v TYPE int USING v * 100", `[{"id":1,"v":100},{"id":2,"v":200}]`},
	{"events", "ALTER TABLE events DETACH PARTITION early", `[{"id":2,"v":2}]`},
	{"moods", "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'", `[{"id":1,"v":"fine"},{"id":2,"v":"fine"}]`},
	{"gone", "DROP TABLE gone", ""},
	{"again", "DROP TABLE again; CREATE TABLE again (id int PRIMARY KEY, v int); NEW; INSERT INTO again VALUES (7, 7)", `[{"id":7,"v":7}]`},
}

// setUp is one place where Electric runs, with the grants of docs/electric.md and no others.
type setUp struct {
	options standin.Options
	// admin is run by the superuser first. With ownRole, Electric connects as role electric.
	admin   string
	ownRole bool
	// newTable is what a migration does for Electric after it creates table again.
	newTable string
	// readers starts the other readers, and returns what checks them at the end.
	readers func(t *testing.T, s *shop) func()
}

var setUps = map[string]setUp{
	"manual publishing": {
		options: standin.Options{Manual: true}, ownRole: true,
		admin: `GRANT SELECT ON ALL TABLES IN SCHEMA public TO electric;
			ALTER DEFAULT PRIVILEGES FOR ROLE app IN SCHEMA public GRANT SELECT ON TABLES TO electric;
			CREATE PUBLICATION electric_publication_default FOR TABLE prices, moods, gone, again, events;
			ALTER TABLE prices REPLICA IDENTITY FULL; ALTER TABLE moods REPLICA IDENTITY FULL; ALTER TABLE gone REPLICA IDENTITY FULL;
			ALTER TABLE again REPLICA IDENTITY FULL; ALTER TABLE events REPLICA IDENTITY FULL;
			ALTER PUBLICATION electric_publication_default OWNER TO app`,
		newTable: "ALTER TABLE again REPLICA IDENTITY FULL; ALTER PUBLICATION electric_publication_default ADD TABLE again",
	},
	"a role of its own": {
		ownRole: true,
		admin: `DO $$ DECLARE name text; BEGIN
				EXECUTE format('GRANT CREATE ON DATABASE %I TO electric', current_database());
				FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' LOOP
					EXECUTE format('ALTER TABLE %I OWNER TO electric', name);
				END LOOP;
			END $$;
			GRANT CREATE ON SCHEMA public TO electric;
			GRANT electric TO app`,
		newTable: "ALTER TABLE again OWNER TO electric",
	},
	"Neon": {readers: func(t *testing.T, s *shop) func() {
		s.db.Exec("SELECT pg_create_physical_replication_slot(name, true) FROM unnest('{wal_proposer_slot,wal_retention_slot}'::text[]) name")
		return func() { require.Len(t, s.db.Rows("SELECT FROM pg_replication_slots WHERE slot_type = 'physical'"), 2) }
	}},
	"Supabase": {
		admin: `CREATE SCHEMA realtime; CREATE TABLE realtime.messages (day int) PARTITION BY LIST (day);
			CREATE TABLE realtime.messages_1 PARTITION OF realtime.messages FOR VALUES IN (1);
			CREATE PUBLICATION supabase_realtime_messages_publication FOR TABLE realtime.messages;
			CREATE PUBLICATION supabase_realtime FOR TABLE prices, moods`,
		readers: realtime,
	},
	"a read replica": {readers: func(t *testing.T, s *shop) func() {
		s.db.Exec("SELECT pg_create_physical_replication_slot('rds_replica', true)")
		replica := s.db.Standby()
		return func() {
			replica.AwaitReplay(s.db)
			requireSameRows(t, s.db, replica)
		}
	}},
	"a temporary slot":                     {options: standin.Options{Temporary: true}},
	"beside a warehouse":                   {readers: warehouse},
	"beside a warehouse that is not named": {readers: unnamedWarehouse},
}

// realtime has Supabase Realtime's two temporary slots, and a partition that comes as one goes.
func realtime(t *testing.T, s *shop) func() {
	session, plugin := s.db.Admin.Conn(), "wal2json"
	const create = "SELECT pg_create_logical_replication_slot($1, $2, true)"
	if _, err := session.Exec(t.Context(), create, "supabase_realtime_replication_slot_2_34_1", plugin); err != nil {
		plugin = "test_decoding" // Like wal2json, which this server lacks, it ignores publications.
		_, err = session.Exec(t.Context(), create, "supabase_realtime_replication_slot_2_34_1", plugin)
		require.NoError(t, err)
	}
	_, err := session.Exec(t.Context(), create, "supabase_realtime_messages_replication_slot_2_34_1", "pgoutput")
	require.NoError(t, err)
	s.run(0, "install")
	s.db.Admin.Exec("CREATE TABLE realtime.messages_2 PARTITION OF realtime.messages FOR VALUES IN (2); DROP TABLE realtime.messages_1")
	return func() {
		var changes string
		require.NoError(t, session.QueryRow(t.Context(),
			"SELECT string_agg(data, ' ') FROM pg_logical_slot_get_changes('supabase_realtime_replication_slot_2_34_1', NULL, NULL)").Scan(&changes))
		echo := `{"kind":"update","schema":"public","table":"prices","columnnames":["id","v"],"columntypes":["integer","integer"],"columnvalues":[1,100],`
		told := []string{`"kind":"insert","schema":"public","table":"prices"`, `"kind":"delete","schema":"public"`}
		if plugin == "test_decoding" {
			echo = "table public.prices: UPDATE: old-key: id[integer]:1 v[integer]:100 new-tuple: id[integer]:1 v[integer]:100"
			told = []string{"table public.prices: INSERT", "table public.prices: DELETE", "TRUNCATE"}
		}
		require.Contains(t, changes, echo)
		for _, untrue := range told {
			require.NotContains(t, changes, untrue)
		}
	}
}

func subscribeToAll(t *testing.T, s *shop) *testutil.DB {
	_, subscriber := testutil.NewPair(t)
	subscriber.Exec(setUpSchema)
	s.db.Admin.Exec("CREATE PUBLICATION everything FOR ALL TABLES")
	subscriber.Subscribe(s.db, "everything", "")
	return subscriber
}

// warehouse is a subscriber to all tables, which shapedrop repairs in the same run.
func warehouse(t *testing.T, s *shop) func() {
	subscriber := subscribeToAll(t, s)
	s.env = append(s.env, "SHAPEDROP_SUBSCRIBER="+subscriber.SubscriptionOwner().URL, "SHAPEDROP_REPAIR=true", "SHAPEDROP_ALLOW_DROP=true")
	return func() {
		s.db.Exec("INSERT INTO prices VALUES (3, 3); INSERT INTO moods VALUES (3)")
		subscriber.CatchUp(s.db)
		requireSameRows(t, s.db, subscriber.Admin)
	}
}

// unnamedWarehouse is given shapedrop's tables and then never named, so it gets no migration.
// It must go on running, with the rows that it would have had anyway.
func unnamedWarehouse(t *testing.T, s *shop) func() {
	subscriber := subscribeToAll(t, s)
	s.run(0, "install", "--subscriber", "once="+subscriber.SubscriptionOwner().URL)
	s.run(0, "markers", "--forget", "once")
	return func() {
		s.db.Exec("INSERT INTO prices VALUES (3, 3)")
		subscriber.CatchUp(s.db)
		require.Equal(t, []string{"1|1", "2|2", "3|3"}, subscriber.Rows("TABLE prices ORDER BY 1"))
		require.Equal(t, []string{"1|ok", "2|ok"}, subscriber.Rows("TABLE moods ORDER BY 1"))
		require.Equal(t, []string{"1|1", "2|2"}, subscriber.Rows("TABLE events ORDER BY 1"))
	}
}

func requireSameRows(t *testing.T, source, other *testutil.DB) {
	t.Helper()
	for _, table := range []string{"prices", "moods", "events", "again"} {
		require.Equal(t, source.Rows("TABLE "+table+" ORDER BY 1"), other.Rows("TABLE "+table+" ORDER BY 1"), table)
	}
}

// start builds the set-up on a cluster of its own, since roles and slots are the cluster's.
func (u setUp) start(t *testing.T) (*shop, standin.Client) {
	cluster := testutil.NewCluster(t, nil)
	require.NoError(t, cluster.AllowSubscriptions(t.Context()))
	s := &shop{t: t, db: cluster.NewDB(t)}
	s.db.Exec(setUpSchema + `; INSERT INTO moods VALUES (1), (2); INSERT INTO prices VALUES (1, 1), (2, 2);
		INSERT INTO gone TABLE prices; INSERT INTO again TABLE prices; INSERT INTO events TABLE prices`)
	s.db.Admin.Exec("CREATE ROLE electric LOGIN REPLICATION PASSWORD 'electric'; " + u.admin)
	own := s.db
	if u.ownRole {
		address, err := url.Parse(s.db.URL)
		require.NoError(t, err)
		address.User = url.UserPassword("electric", "electric")
		own = testutil.Open(t, address.String())
	}
	electric := standin.Either(t, own, u.options)
	s.connect(electric.URL)
	return s, electric
}

func TestElectricSetUps(t *testing.T) {
	testutil.Slow(t)
	if standin.Shared() {
		t.Skip("each set-up needs an Electric of its own")
	}
	t.Parallel()
	for name, u := range setUps {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, electric := u.start(t)
			checkReaders := func() {}
			if u.readers != nil {
				checkReaders = u.readers(t, s)
			}
			shapes, clients := map[string]*standin.Shape{}, map[string]func(string){}
			for _, change := range setUpChanges {
				if shapes[change.table] = electric.Subscribe(change.table); followWithClient != nil {
					clients[change.table] = followWithClient(t, electric, change.table)
				}
			}
			s.run(0, "install")
			require.Contains(t, s.run(0, "doctor"), "0 problems")

			for _, change := range setUpChanges {
				s.migration(strings.ReplaceAll(change.sql, "NEW;", u.newTable+";"))
				require.NotContains(t, s.run(0, "up"), "upgrade Electric")
				require.Equal(t, "witnessed", s.db.Value(`SELECT DISTINCT evidence FROM shapedrop.ledger JOIN shapedrop.markers ON id = marker
					WHERE table_name = $1 AND target = $2`, change.table, electric.URL), change.sql)
				testutil.Eventually(t, "the shape to go", func() bool { return !shapes[change.table].Served() })
				if change.rows != "" {
					require.Equal(t, s.db.Rows("SELECT * FROM "+change.table+" ORDER BY 1"), shapes[change.table].Rows("id", "v"))
				}
				if client := clients[change.table]; client != nil {
					client(change.rows)
				}
			}
			checkReaders()
		})
	}
}

// doctor, check and up word a missing grant alike, and all three before anything is migrated.
func TestElectricLacksAGrant(t *testing.T) {
	testutil.Slow(t)
	if standin.Shared() {
		t.Skip("it needs an Electric of its own")
	}
	t.Parallel()
	u := setUps["manual publishing"]
	u.admin += "; ALTER PUBLICATION electric_publication_default OWNER TO CURRENT_USER"
	s, electric := u.start(t)
	electric.Subscribe("prices")
	s.migration("SELECT 1")
	s.run(0, "up")
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "00001_change.sql"), []byte("-- +goose Up\n"+setUpSchema+";\n"), 0o600))
	const (
		cause = `no decoy can be sent, because role "app" does not own publication "electric_publication_default"`
		fix   = `ALTER PUBLICATION "electric_publication_default" OWNER TO "app"`
	)
	says := func(output, tables string) {
		t.Helper()
		require.Equal(t, 1, strings.Count(output, cause), output)
		require.Contains(t, output, "a change to "+tables+" could not be confirmed")
		require.Contains(t, output, fix)
	}
	const all = "public.again, public.events, public.gone, public.moods, public.prices"
	says(s.run(4, "doctor"), all)

	// A drop needs no grant.
	s.migration("DROP TABLE gone")
	require.NotContains(t, s.run(0, "check", "--fail-on", "never"), cause)
	s.migration(setUpChanges[0].sql + ";\n" + setUpChanges[2].sql)
	// A role that may only read is told what holds for the one that deploys.
	s.db.Admin.Exec("GRANT SELECT ON goose_db_version TO electric")
	for _, db := range []string{s.db.URL, strings.Replace(s.db.URL, "app:"+testutil.Password, "electric:electric", 1)} {
		output := s.run(0, "check", "--fail-on", "never", "--db", db)
		says(output, "public.prices, public.moods")
		require.Contains(t, output, "00003_change.sql:2")
	}

	up := s.start("up")
	s.awaitNote("never notices")
	require.NoError(t, up.Process.Signal(os.Interrupt))
	says(s.finish(up, 3), all)

	s.db.Admin.Exec(fix)
	s.run(0, "confirm")
	s.run(0, "doctor")
}

func TestElectricTableThatAMigrationPublishesAgain(t *testing.T) {
	testutil.Slow(t)
	if standin.Shared() {
		t.Skip("it needs an Electric of its own")
	}
	t.Parallel()
	s, electric := setUps["manual publishing"].start(t)
	shape := electric.Subscribe("prices")
	s.migration("ALTER PUBLICATION electric_publication_default DROP TABLE prices")
	s.migration("UPDATE prices SET v = 9")
	s.migration("ALTER PUBLICATION electric_publication_default ADD TABLE prices")
	require.Contains(t, s.run(0, "up"), "witnessed")
	testutil.Eventually(t, "the shape to go", func() bool { return !shape.Served() })
	require.Equal(t, []string{"9", "9"}, shape.Rows("v"))
}
