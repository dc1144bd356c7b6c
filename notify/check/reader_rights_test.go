package check

import (
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/testutil"
)

// throwaway checks on a server of its own, which alone gets the real roles.
func throwaway(t *testing.T, options Options) finding.Report {
	t.Helper()
	report, err := Run(t.Context(), options)
	require.NoError(t, err)
	return report
}

// holdSlot has a role use a new slot until the test ends.
func holdSlot(t *testing.T, db *testutil.DB, role, slot string) {
	c := config(t, db.URL)
	c.User, c.Password, c.RuntimeParams["replication"] = role, "secret", "database"
	conn, err := pgconn.ConnectConfig(t.Context(), &c.Config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(t.Context()) })
	_, err = pglogrepl.CreateReplicationSlot(t.Context(), conn, slot, "pgoutput", pglogrepl.CreateReplicationSlotOptions{Temporary: true, Mode: pglogrepl.LogicalReplication})
	require.NoError(t, err)
}

func TestRightsOfTheRolesThatReplicate(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	history := orders + "CREATE SCHEMA by_default; CREATE SCHEMA closed;"
	for _, table := range []string{"granted", "revoked", "opened"} {
		history += "CREATE TABLE " + table + " (id int PRIMARY KEY);"
	}
	db := deployed(t, history)
	// All of this was done by hand. The standby's role may replicate, and reads nothing.
	named := strings.NewReplacer("READER", `"`+db.Name+` Reader"`, "GROUP", db.Name+"_group", "STANDBY", db.Name+"_standby")
	db.Admin.Exec(named.Replace(`CREATE ROLE GROUP; CREATE ROLE READER LOGIN REPLICATION PASSWORD 'secret' IN ROLE GROUP; CREATE ROLE STANDBY LOGIN REPLICATION`))
	db.Exec(named.Replace(`CREATE PUBLICATION shop FOR TABLE orders, revoked, opened;
		GRANT SELECT ON orders, granted, revoked, opened TO GROUP;
		GRANT USAGE ON SCHEMA by_default TO GROUP; ALTER DEFAULT PRIVILEGES IN SCHEMA by_default GRANT SELECT ON TABLES TO GROUP;
		CREATE POLICY everything ON opened FOR SELECT TO GROUP USING (true); INSERT INTO orders VALUES (1)`))
	holdSlot(t, db, db.Name+" Reader", "feed")

	pending := named.Replace(`CREATE TABLE by_default.a (id int PRIMARY KEY); CREATE TABLE closed.b (id int PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY);
		ALTER PUBLICATION shop ADD TABLE by_default.a, granted;
		ALTER PUBLICATION shop ADD TABLE closed.b;
		ALTER DEFAULT PRIVILEGES FOR ROLE app GRANT SELECT ON TABLES TO GROUP; CREATE TABLE d (id int PRIMARY KEY);
		ALTER PUBLICATION shop ADD TABLE c, d;
		GRANT SELECT ON c TO READER;
		REVOKE SELECT ON revoked FROM GROUP;
		ALTER TABLE opened ENABLE ROW LEVEL SECURITY;
		ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
		`)
	options := Options{DB: config(t, db.URL), Dir: folder(t, history, pending)}
	found := throwaway(t, options).Findings
	require.Equal(t, []string{"2:4 error missing-grant closed.b", "2:8 error missing-grant public.revoked", "2:10 error row-security public.orders"}, brief(found), "%v", found)
	require.Contains(t, found[0].Message, "which uses slot feed, cannot make an initial copy")
	options.Dir = folder(t, history, pending+fixSQL(t, found...))
	require.Empty(t, throwaway(t, options).Findings)

	copies := func(query string) bool {
		var whole bool
		conn := db.Admin.Conn()
		_, err := conn.Exec(t.Context(), named.Replace("SET ROLE READER"))
		require.NoError(t, err)
		return conn.QueryRow(t.Context(), query).Scan(&whole) == nil && whole
	}
	queries := []string{"SELECT count(*) = 0 FROM closed.b", "SELECT count(*) = 0 FROM revoked", "SELECT count(*) = 1 FROM orders"}
	db.Exec(pending)
	require.True(t, copies("SELECT count(*) = 0 FROM by_default.a, granted, c, d, opened"))
	for i, query := range queries {
		require.False(t, copies(query), query)
		db.Exec(fixSQL(t, found[i]))
		require.True(t, copies(query), query)
	}
}

func TestRightsOfARoleThatTheMigrationsCreate(t *testing.T) {
	t.Parallel()
	const (
		history = orders + `CREATE PUBLICATION shop FOR TABLE orders; CREATE ROLE copier REPLICATION; CREATE ROLE physical REPLICATION;
			CREATE ROLE analyses; GRANT SELECT ON orders TO copier, analyses; ALTER ROLE physical BYPASSRLS;`
		pending = "CREATE TABLE refunds (id int PRIMARY KEY);\nALTER PUBLICATION shop ADD TABLE refunds;\n" +
			"CREATE POLICY few ON orders AS RESTRICTIVE USING (id > 0);\nALTER TABLE orders ENABLE ROW LEVEL SECURITY;"
	)
	found := after(t, history, pending).Findings
	require.Equal(t, []string{"2:3 warning missing-grant public.refunds", "2:5 warning row-security public.orders"}, brief(found), "%v", found)
	require.Empty(t, after(t, history, pending+fixSQL(t, found...)).Findings)
}

// replicating returns a database whose publication shop a role of its own may copy, and what
// puts that role's name in place of READER.
func replicating(t *testing.T, history string) (*testutil.DB, func(string) string) {
	db := deployed(t, history)
	named := strings.NewReplacer("READER", db.Name+"_reader").Replace
	db.Admin.Exec(named(`CREATE ROLE READER LOGIN REPLICATION PASSWORD 'secret'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO READER;
		CREATE PUBLICATION shop FOR ALL TABLES`))
	return db, named
}

func TestASlotThatIsReconnecting(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db, named := replicating(t, orders)
	db.Exec("SELECT pg_create_logical_replication_slot('idle', 'pgoutput')")
	options := Options{DB: config(t, db.URL), Dir: folder(t, orders, "ALTER TABLE orders ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;")}
	// The role that deploys has REPLICATION too, and is told nothing.
	found := throwaway(t, options).Findings
	assert.Equal(t, []string{"2:2 error row-security public.orders"}, brief(found), "%v", found)

	db.Admin.Exec(named("CREATE ROLE READER_2 LOGIN REPLICATION IN ROLE READER"))
	assert.Equal(t, []string{"2:2 warning row-security public.orders", "2:2 warning row-security public.orders"}, brief(throwaway(t, options).Findings))

	replica := testutil.NewDB(t)
	replica.Exec(orders)
	replica.Admin.Exec(named("CREATE SUBSCRIPTION idle CONNECTION 'user=READER' PUBLICATION shop WITH (connect = false)"))
	options.Subscribers = []Subscriber{{Name: "replica", Config: config(t, replica.Admin.URL)}}
	assert.Equal(t, []string{"2:2 error row-security public.orders"}, brief(throwaway(t, options).Findings))
}

func TestARoleThatCanNoLongerUseItsSlot(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db, named := replicating(t, orders)
	holdSlot(t, db, named("READER"), "feed")
	for _, check := range []func(*testing.T, Options) finding.Report{throwaway, run} {
		findings := func(pending string) []finding.Finding {
			return check(t, Options{DB: config(t, db.URL), Dir: folder(t, orders, named(pending))}).Findings
		}
		const pending = "ALTER ROLE READER NOREPLICATION;\nALTER USER READER WITH NOLOGIN;"
		found := findings(pending)
		require.Equal(t, []string{"2:2 error missing-grant", "2:3 error missing-grant"}, brief(found))
		require.Empty(t, findings(pending+fixSQL(t, found...)))
	}
	// DROP OWNED cannot run on a borrowed server.
	require.Equal(t, []string{"2:3 error missing-grant"}, brief(throwaway(t, Options{DB: config(t, db.URL),
		Dir: folder(t, orders, named("DROP OWNED BY READER;\nDROP ROLE READER;"))}).Findings))
	require.Equal(t, []string{"2:2 error missing-grant"}, brief(run(t, Options{DB: config(t, db.URL),
		Dir: folder(t, orders, named("DROP ROLE IF EXISTS nobody, READER;"))}).Findings))
}

func TestRowSecurityOnABorrowedServer(t *testing.T) {
	t.Parallel()
	history := orders + "CREATE POLICY everyone ON orders USING (true); ALTER TABLE orders ENABLE ROW LEVEL SECURITY;"
	pending := "DROP POLICY everyone ON orders;"
	for _, table := range []string{"closed", "opened", "by_hand", "owned"} {
		history += "CREATE TABLE " + table + " (id int PRIMARY KEY);"
		pending += "\nALTER TABLE " + table + " ENABLE ROW LEVEL SECURITY;"
	}
	pending += "CREATE POLICY everyone ON opened USING (true);"
	db, named := replicating(t, history)
	db.Admin.Exec(named("CREATE POLICY copies ON by_hand TO READER USING (true); ALTER TABLE owned OWNER TO READER"))
	holdSlot(t, db, named("READER"), "feed")
	var said string
	options := Options{DB: config(t, db.URL), Dir: folder(t, history, pending), Progress: func(message string) { said += message }}
	assert.Equal(t, []string{"2:2 error row-security public.orders", "2:3 error row-security public.closed"}, brief(run(t, options).Findings))
	require.Contains(t, said, named("SELECT is not judged for role READER"))

	options.Dir = folder(t, history, pending+named("ALTER ROLE READER BYPASSRLS;"))
	require.Empty(t, run(t, options).Findings)
}

// Electric connects as a superuser here, so the one role that replicates is not its.
func TestTwoIdleSlotsAndOneRole(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db, _ := replicating(t, orders)
	db.Admin.Exec("CREATE PUBLICATION electric_publication_default")
	db.Exec("SELECT pg_create_logical_replication_slot(name, 'pgoutput') FROM unnest('{electric_slot_default,feed}'::name[]) name")
	report := run(t, Options{DB: config(t, db.URL), Dir: folder(t, orders, "ALTER TABLE orders ENABLE ROW LEVEL SECURITY;")})
	require.Contains(t, only(t, report, finding.RowSecurity).Message, "is taken to use slot feed")
}
