package check

import (
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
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
	for _, table := range []string{"granted", "revoked", "opened", "forced"} {
		history += "CREATE TABLE " + table + " (id int PRIMARY KEY);"
	}
	db := deployed(t, history)
	// All of this was done by hand. The standby's role may replicate, and reads nothing.
	named := strings.NewReplacer("READER", `"`+db.Name+` Reader"`, "GROUP", db.Name+"_group", "STANDBY", db.Name+"_standby")
	db.Admin.Exec(named.Replace(`CREATE ROLE GROUP; CREATE ROLE READER LOGIN REPLICATION PASSWORD 'secret' IN ROLE GROUP; CREATE ROLE STANDBY LOGIN REPLICATION`))
	db.Exec(named.Replace(`CREATE PUBLICATION shop FOR TABLE orders, revoked, opened, forced;
		GRANT SELECT ON orders, granted, revoked, opened, forced TO GROUP;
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

	t.Run("a slot that nobody uses now", func(t *testing.T) {
		db.Exec("SELECT pg_create_logical_replication_slot('idle', 'pgoutput')")
		// The owner deploys, and may replicate too.
		options.Dir = folder(t, history, "ALTER TABLE forced ENABLE ROW LEVEL SECURITY;\nALTER TABLE forced FORCE ROW LEVEL SECURITY;")
		var got []string
		for _, f := range throwaway(t, options).Findings {
			if strings.Contains(f.Message, `role "app"`) {
				got = append(got, brief([]finding.Finding{f})...)
			}
		}
		require.Equal(t, []string{"2:3 warning row-security public.forced"}, got)
	})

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
