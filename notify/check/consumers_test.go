package check

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/reach"
	"github.com/shapedrop/shapedrop/testutil"
)

func advice(report finding.Report) (all string) {
	for _, f := range report.Findings {
		all += f.Downstream + " " + f.Fix + "\n"
	}
	return strings.ToLower(all)
}

func TestSeverityAndAdviceFollowTheReaders(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const (
		history = "CREATE TABLE people (id int PRIMARY KEY, name varchar(10) NOT NULL, old int);"
		pending = "ALTER TABLE people ALTER name TYPE varchar(20);\nALTER TABLE people ALTER name DROP NOT NULL;\nALTER TABLE people DROP old;"
		slot    = "SELECT pg_create_logical_replication_slot('%s', 'pgoutput')"
	)
	for name, c := range map[string]struct {
		publication, slot string
		want              string
		subscribers       bool
	}{
		"nobody":                    {"CREATE PUBLICATION shop", "warehouse", "note note note", false},
		"a slot that may subscribe": {"CREATE PUBLICATION shop FOR TABLE people", "warehouse", "warning warning error", true},
		"PowerSync":                 {"CREATE PUBLICATION powersync FOR TABLE people", "powersync_1_ab12", "note note error", false},
		"Electric with a shape": {"CREATE PUBLICATION electric_publication_a FOR TABLE people; ALTER TABLE people REPLICA IDENTITY FULL",
			"electric_slot_a", "note note error", false},
		"Electric with no shape": {"CREATE PUBLICATION electric_publication_b", "electric_slot_b", "note note error", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := deployed(t, history+c.publication)
			db.Exec(fmt.Sprintf(slot, c.slot))
			report := run(t, Options{DB: config(t, db.URL), Dir: folder(t, history, pending)})
			var severities []string
			for _, f := range report.Findings {
				severities = append(severities, string(f.Severity))
			}
			require.Equal(t, c.want, strings.Join(severities, " "), "%q", brief(report.Findings))
			require.Equal(t, c.subscribers, strings.Contains(advice(report), "subscri"), advice(report))
		})
	}
	t.Run("unknown", func(t *testing.T) {
		t.Parallel()
		report := after(t, history, pending)
		require.Equal(t, []string{"2:2 note column-retyped public.people", "2:3 note column-nullability public.people",
			"2:4 error column-dropped public.people"}, brief(report.Findings))
		require.NotContains(t, advice(report), "subscri")
	})
}

func TestNoRuleSpeaksOfSubscribersThatDoNotExist(t *testing.T) {
	t.Parallel()
	for _, about := range finding.Rules() {
		require.NotContains(t, about.Downstream+about.Fix, "[", about.Rule)
		alone := about.For(false, false)
		if text := strings.ToLower(alone.Downstream + alone.Fix); !strings.HasPrefix(string(about.Rule), "subscriber-") {
			require.NotRegexp(t, `subscri|resync|shapedrop up|  |[,;]\.`, text, about.Rule)
		}
	}
}

// The deploy may choose the schema in a way that check does not see, as for each tenant.
func TestATableThatTheDatabaseHasInAnotherSchema(t *testing.T) {
	t.Parallel()
	db := deployed(t, "CREATE SCHEMA acme CREATE TABLE orders (id int PRIMARY KEY, total int); CREATE PUBLICATION shop FOR TABLE acme.orders")
	f := only(t, run(t, Options{DB: config(t, db.URL), Dir: folder(t, orders, toCents)}), finding.TableRewritten)
	require.Equal(t, finding.Error, f.Severity)
	require.Equal(t, []string{"shop"}, f.Reach.Publications)
}

func TestAColumnThatNobodyIsSent(t *testing.T) {
	t.Parallel()
	const history = "CREATE TABLE people (id int PRIMARY KEY, name text, secret text, old text);"
	db := deployed(t, history)
	if db.Version() < 15 {
		t.Skip("needs Postgres 15")
	}
	db.Exec("CREATE PUBLICATION shop FOR TABLE people (id, name)")
	options := Options{DB: config(t, db.URL), Dir: folder(t, history,
		"ALTER TABLE people RENAME secret TO hidden;\nALTER TABLE people DROP old;\nALTER TABLE people RENAME name TO full_name;")}
	require.Equal(t, []string{"2:2 note column-renamed public.people", "2:3 note column-dropped public.people",
		"2:4 error column-renamed public.people"}, brief(run(t, options).Findings))

	db.Exec("CREATE PUBLICATION everything FOR TABLE people")
	require.Equal(t, finding.Error, only(t, run(t, options), finding.ColumnDropped).Severity)
}

// It stays in -short, for the generated column on Postgres 18.
func TestTheVerdictDoesNotTurnOnShapes(t *testing.T) {
	t.Parallel()
	tables := []string{"keyless", "orders", "secured", "revoked", "lowered", "computed", "unlogged", "rebuilt", "events"}
	history := `CREATE TABLE keyless (id int NOT NULL); CREATE TABLE ungranted (id int PRIMARY KEY);
		CREATE TABLE events (id int PRIMARY KEY, total int) PARTITION BY LIST (id);`
	for _, table := range tables[1:8] {
		history += "CREATE TABLE " + table + " (id int PRIMARY KEY, total int);"
	}
	db := deployed(t, history+"CREATE TABLE by_hand (id int PRIMARY KEY)")
	named := strings.NewReplacer("ELECTRIC", db.Name+"_electric", "SHAPED", strings.Join(tables, ", ")+", by_hand")
	db.Admin.Exec(named.Replace(`CREATE ROLE ELECTRIC LOGIN REPLICATION PASSWORD 'secret'; GRANT SELECT ON SHAPED TO ELECTRIC;
		CREATE PUBLICATION electric_publication_default; ALTER PUBLICATION electric_publication_default OWNER TO ELECTRIC`))
	holdSlot(t, db, db.Name+"_electric", "electric_slot_default")
	_, err := db.Conn().Exec(t.Context(), "SELECT pg_advisory_lock(hashtext('electric_slot_default'))")
	require.NoError(t, err)
	options := Options{DB: config(t, db.URL), Dir: folder(t, history, named.Replace(`ALTER TABLE keyless ADD PRIMARY KEY (id);
		ALTER TABLE orders DROP total;
		DROP TABLE IF EXISTS by_hand;
		ALTER TABLE secured ENABLE ROW LEVEL SECURITY;
		REVOKE SELECT ON revoked FROM ELECTRIC;
		ALTER TABLE lowered REPLICA IDENTITY DEFAULT;
		ALTER TABLE computed ADD twice int GENERATED ALWAYS AS (total * 2) STORED;
		CREATE TABLE first PARTITION OF events FOR VALUES IN (1);
		DROP TABLE rebuilt; CREATE TABLE rebuilt (id int PRIMARY KEY);
		CREATE TABLE a (id int PRIMARY KEY, j json); CREATE TABLE b (j json); CREATE INDEX ON orders (id); CREATE TABLE c () INHERITS (orders);
		ALTER TABLE ungranted ENABLE ROW LEVEL SECURITY;
		ALTER TABLE unlogged SET UNLOGGED;`))}
	want := []string{
		"2:1 note schema-drift", "2:2 warning key-changed public.keyless", "2:2 warning electric-unconfirmable public.keyless",
		"2:3 error column-dropped public.orders", "2:4 error could-not-analyse public.by_hand",
		"2:5 warning row-security public.secured", "2:6 warning missing-grant public.revoked",
		"2:7 error key-changed public.lowered", "2:7 warning replica-identity-narrower public.lowered",
		"2:8 error table-rewritten public.computed",
		"2:9 warning replica-identity-narrower public.first", "2:10 error table-dropped public.rebuilt", "2:10 warning missing-grant public.rebuilt",
		"2:13 error table-unlogged public.unlogged",
	}
	if db.Version() >= 18 {
		want = append(want, "2:8 warning no-replica-identity public.computed")
	}
	verdict := func() []string {
		return slices.DeleteFunc(brief(throwaway(t, options).Findings), func(f string) bool { return strings.Contains(f, "column-added") })
	}
	assert.ElementsMatch(t, want, verdict(), "with no shape")
	db.Admin.Exec(named.Replace("ALTER PUBLICATION electric_publication_default ADD TABLE SHAPED"))
	for _, table := range tables {
		db.Exec("ALTER TABLE " + table + " REPLICA IDENTITY FULL")
	}
	assert.ElementsMatch(t, want, verdict(), "with a shape on each")

	if db.Version() >= 18 {
		const computed = "ALTER TABLE computed ADD twice int GENERATED ALWAYS AS (total * 2) STORED;"
		const mend = "ALTER PUBLICATION electric_publication_default SET (publish_generated_columns = stored);"
		options.Dir = folder(t, history, computed+mend)
		require.NotContains(t, strings.Join(verdict(), "\n"), "no-replica-identity")
		db.Exec(computed + "INSERT INTO computed VALUES (1)")
		_, err = db.Pool.Exec(t.Context(), "UPDATE computed SET total = 1")
		require.Error(t, err)
		db.Admin.Exec(mend + "UPDATE computed SET total = 1")
	}
}

// Where Electric cannot edit its publication, or the migrations do, it lists what somebody chose.
func TestElectricsPublicationKeptByHand(t *testing.T) {
	t.Parallel()
	const (
		full    = orders + "ALTER TABLE orders REPLICA IDENTITY FULL;"
		publish = "CREATE PUBLICATION electric_publication_hand FOR TABLE orders;"
		rebuild = "DROP TABLE orders;\n" + full
	)
	want := []string{"2:3 error table-unpublished public.orders"}
	require.Equal(t, want, brief(unmarked(after(t, full+publish, rebuild))))

	db := deployed(t, full+publish)
	db.Admin.Exec("CREATE ROLE " + db.Name + "_electric LOGIN REPLICATION PASSWORD 'secret'")
	holdSlot(t, db, db.Name+"_electric", "electric_slot_hand")
	only(t, run(t, Options{DB: config(t, db.URL), Dir: folder(t, full, rebuild)}), finding.TableUnpublished)
	if db.Version() >= 18 {
		f := only(t, after(t, full+publish, "ALTER TABLE orders ADD g int GENERATED ALWAYS AS (id) STORED;"), finding.NoReplicaIdentity)
		require.Equal(t, finding.Error, f.Severity)
		require.NotContains(t, f.Fix, "REPLICA IDENTITY", "Electric needs FULL")
	}
}

func TestSupabaseRealtimeGetsOnlyWhatIsPublished(t *testing.T) {
	t.Parallel()
	const history = orders + "CREATE TABLE internal (id int PRIMARY KEY, x int); CREATE PUBLICATION supabase_realtime FOR TABLE orders;"
	db := deployed(t, history)
	// The plugin stands in for wal2json, which not every Postgres has.
	db.Exec("SELECT pg_create_logical_replication_slot('supabase_realtime_replication_slot_2_34', 'test_decoding')")
	const pending = "CREATE TABLE audit (what text);\nALTER TABLE internal DROP x;\nALTER TABLE orders DROP total;"
	found := run(t, Options{DB: config(t, db.URL), Dir: folder(t, history, pending)}).Findings
	assert.Equal(t, []string{"2:3 note column-dropped public.internal", "2:4 error column-dropped public.orders"}, brief(found))
	require.Equal(t, []string{"supabase_realtime_replication_slot_2_34"}, found[len(found)-1].Reach.Slots)

	// This is what exec reports from.
	db.Exec(pending)
	publisher, err := reach.ReadPublisher(t.Context(), db.Pool)
	require.NoError(t, err)
	require.Empty(t, publisher.Obstacles())
}

// Postgres agrees that each widening needs no rewrite, and that each other change is one,
// or alters how a value reads.
func TestWidenings(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	for _, c := range []struct {
		from, to, value string
		want            bool
	}{
		{"varchar(9)", "varchar(10)", "a", true}, {"varchar(10)", "varchar", "a", true}, {"varchar(10)", "text", "a", true},
		{"text", "varchar", "a", true}, {"numeric(5,2)", "numeric(12,2)", "1.5", true}, {"numeric(5,2)", "numeric", "1.5", true},
		{"timestamptz(3)", "timestamptz", "2020-01-01", true}, {"time(0)", "time(3)", "12:00", true}, {"varbit(2)", "varbit(4)", "1", true},
		{"varchar(10)", "varchar(9)", "a", false}, {"text", "varchar(10)", "a", false}, {"char(2)", "char(3)", "a", false},
		{"numeric(5,2)", "numeric(12,3)", "1.5", false}, {"numeric", "numeric(12,0)", "1.5", false}, {"int", "bigint", "1", false},
		{"timestamp", "timestamptz", "2020-01-01", false}, {"timestamp(3)", "time(3)", "2020-01-01", false}, {"numeric", "text", "1", false},
	} {
		db.Exec(fmt.Sprintf("DROP TABLE IF EXISTS t; CREATE TABLE t (c %s); INSERT INTO t VALUES ('%s')", c.from, c.value))
		const spelled = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum = 1"
		const stored = "SELECT concat(pg_relation_filenode('t'), c) FROM t"
		from, before := db.Value(spelled), db.Value(stored)
		db.Exec("ALTER TABLE t ALTER c TYPE " + c.to)
		require.Equal(t, c.want, catalog.Widens(from, db.Value(spelled)), c)
		require.Equal(t, c.want, before == db.Value(stored), c)
	}
}
