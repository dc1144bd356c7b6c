package check

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/tool"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

const orders = "CREATE TABLE orders (id int PRIMARY KEY, total int);\n"

func config(t testing.TB, url string) *pgx.ConnConfig {
	t.Helper()
	config, err := pgx.ParseConfig(url)
	require.NoError(t, err)
	return config
}

// folder writes each Up half as a migration, numbered from 1. Line 1 of each is
// the annotation.
func folder(t testing.TB, ups ...string) string {
	files := map[string]string{}
	for i, up := range ups {
		files[fmt.Sprintf("%d_m.sql", i+1)] = "-- +goose Up\n" + up
	}
	return testutil.Dir(t, files)
}

// run checks on the shared cluster, which is quicker than starting a server.
func run(t *testing.T, options Options) finding.Report {
	t.Helper()
	if options.ScratchDB == nil {
		options.ScratchDB = config(t, testutil.Shared(t).URL("postgres"))
	}
	report, err := Run(t.Context(), options)
	require.NoError(t, err)
	return report
}

// after checks the migrations that follow a history of one.
func after(t *testing.T, history string, pending ...string) finding.Report {
	t.Helper()
	return run(t, Options{Dir: folder(t, append([]string{history}, pending...)...), Since: "1"})
}

// brief spells each finding as "version:line severity rule table".
func brief(findings []finding.Finding) []string {
	var lines []string
	for _, f := range findings {
		version, _, _ := strings.Cut(filepath.Base(f.File), "_")
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s:%d %s %s %s", version, f.Line, f.Severity, f.Rule, f.Table)))
	}
	return lines
}

func only(t *testing.T, report finding.Report, rule finding.Rule) finding.Finding {
	t.Helper()
	found := slices.DeleteFunc(slices.Clone(report.Findings), func(f finding.Finding) bool { return f.Rule != rule })
	require.Len(t, found, 1, "%s among %q", rule, brief(report.Findings))
	return found[0]
}

func TestFindsExactlyWhatUpMarks(t *testing.T) {
	t.Parallel()
	version := testutil.Shared(t).Version(t)
	for i, c := range testutil.Cases() {
		t.Run(c.Name, func(t *testing.T) {
			if c.Since <= 15 && i%30 != 0 {
				testutil.Slow(t)
			}
			if version < c.Since {
				t.Skipf("needs Postgres %d", c.Since)
			}
			t.Parallel()
			report := after(t, "-- +goose StatementBegin\n"+c.Setup+"-- +goose StatementEnd\n", c.Migration)
			var markers []string
			for _, f := range report.Findings {
				if f.Marker != "" {
					markers = append(markers, f.Table+" "+f.Marker)
					require.Contains(t, c.Migration, f.Excerpt)
					require.NotRegexp(t, `^(--|$)`, f.Excerpt)
				}
			}
			slices.Sort(markers)
			want := slices.Clone(c.Markers)
			if strings.Contains(c.Migration, "ATTACH") || strings.Contains(c.Migration, " INHERIT ") {
				// Only the real database knows that an attached table is empty.
				children := func(marker string) bool {
					return strings.HasSuffix(marker, " children") && !slices.Contains(want, marker)
				}
				markers = slices.DeleteFunc(markers, children)
			}
			require.ElementsMatch(t, slices.Compact(want), slices.Compact(markers), "%q", brief(report.Findings))
			require.Equal(t, c.Fails, !report.Complete(), "%v", report.Findings)
		})
	}
}

func TestFindings(t *testing.T) {
	t.Parallel()
	const (
		published = orders + "CREATE PUBLICATION shop FOR TABLE orders;\n"
		events    = `CREATE TABLE events (year int PRIMARY KEY, v int) PARTITION BY LIST (year);
			CREATE TABLE old_events PARTITION OF events FOR VALUES IN (1);` + "\n"
	)
	for i, c := range []struct {
		name, history string
		pending, want []string
		since         int
	}{
		{name: "each change has its own line", history: orders, pending: []string{`
			ALTER TABLE orders ADD COLUMN note text;
			/* a comment
			*/ ALTER TABLE orders
				DROP COLUMN total;
			CREATE INDEX ON orders (note);
			ALTER TABLE orders RENAME TO purchases;
			INSERT INTO purchases VALUES (1);`},
			want: []string{"2:3 note column-added public.orders", "2:5 error column-dropped public.orders", "2:8 error table-renamed public.orders"}},
		{name: "a block of several statements", history: orders + "CREATE TABLE carts (id int);", pending: []string{
			"-- +goose StatementBegin\nSELECT ';\n';\nDROP TABLE carts;\n-- +goose ENVSUB OFF\n\nDROP TABLE orders\n-- +goose StatementEnd"},
			want: []string{"2:5 error table-dropped public.carts", "2:8 error table-dropped public.orders"}},
		{name: "a block outside a transaction is still all or nothing", history: orders, pending: []string{
			"-- +goose NO TRANSACTION\n-- +goose StatementBegin\nDROP TABLE orders;\nSELECT 1/0;\n-- +goose StatementEnd"},
			want: []string{"2:5 error migration-failed"}},
		{name: "the drop that stands, not the one rolled back", history: orders, pending: []string{
			"SAVEPOINT s;\nDROP TABLE orders;\nROLLBACK TO s;\nDROP TABLE orders;\nSELECT 1;"},
			want: []string{"2:4 warning ddl-after-rollback", "2:5 error table-dropped public.orders"}},
		{name: "each rewrite of one table", history: orders, pending: []string{
			"ALTER TABLE orders ALTER total TYPE int USING total * 2;\nALTER TABLE orders ADD CHECK (true);\nCLUSTER orders USING orders_pkey;\n" +
				"SAVEPOINT s;\nALTER TABLE orders ALTER total TYPE int USING 0;\nROLLBACK TO s;\nALTER TABLE orders ALTER id TYPE int USING -id;"},
			want: []string{"2:2 error table-rewritten public.orders", "2:4 note maintenance-command", "2:7 warning ddl-after-rollback", "2:8 error table-rewritten public.orders"}},
		{name: "a rewrite, then a drop, outside a transaction", history: orders, pending: []string{
			"-- +goose NO TRANSACTION\nALTER TABLE orders ALTER total TYPE int USING total * 2;\nDROP TABLE orders;"},
			want: []string{"2:3 error table-rewritten public.orders", "2:3 warning outside-transaction public.orders",
				"2:4 error table-dropped public.orders", "2:4 warning outside-transaction public.orders"}},
		{name: "each label of one enum", history: "CREATE TYPE mood AS ENUM ('a', 'b'); CREATE TABLE people (mood mood);", pending: []string{
			"ALTER TYPE mood RENAME VALUE 'a' TO 'c';\nALTER TYPE mood RENAME VALUE 'b' TO 'd';"},
			want: []string{"2:2 error type-changed public.people", "2:3 error type-changed public.people"}},
		{name: "each publication left, and each change to one type", history: published + `CREATE PUBLICATION other FOR TABLE orders;
			CREATE TYPE pair AS (a int, b int); CREATE TABLE pairs (pair pair);`, pending: []string{
			"ALTER PUBLICATION other DROP TABLE orders;\nALTER PUBLICATION shop DROP TABLE orders;\n" +
				"ALTER TYPE pair ADD ATTRIBUTE c int;\nALTER TYPE pair DROP ATTRIBUTE a;"},
			want: []string{"2:2 error publication-changed public.orders", "2:3 error publication-changed public.orders",
				"2:4 error type-changed public.pairs", "2:5 error type-changed public.pairs"}},
		{name: "a work table is nobody's business", history: orders, pending: []string{
			"CREATE TABLE work (id int);\nALTER TABLE work ADD COLUMN v int;\nALTER TABLE work DROP COLUMN id;\nDROP TABLE work;"}},
		{name: "a higher isolation level, marked once", history: orders + "CREATE TABLE carts (id int);", pending: []string{
			"SET LOCAL lock_timeout = '1s';\nSET TRANSACTION ISOLATION LEVEL SERIALIZABLE;\nDROP TABLE orders;\nDROP TABLE carts;", "SELECT 1;"},
			want: []string{"2:4 error table-dropped public.orders", "2:5 error table-dropped public.carts"}},
		{name: "another role and no search path", history: orders + "CREATE TABLE carts (id int);\nALTER TABLE orders OWNER TO app;\nALTER TABLE carts OWNER TO app;",
			pending: []string{"SET search_path = '';\nSET ROLE app;\nDROP TABLE public.carts;\nDROP TABLE public.orders;\nRESET ROLE;"},
			want:    []string{"2:4 error table-dropped public.carts", "2:5 error table-dropped public.orders"}},
		{name: "a COMMIT in the file, then a failure", history: orders, pending: []string{"DROP TABLE orders;\nCOMMIT;\nSELECT 1/0;", "SELECT 1;"},
			want: []string{"2:2 error table-dropped public.orders", "2:4 error migration-failed"}},
		{name: "a COMMIT within a block, which no capture precedes", history: orders, pending: []string{
			"-- +goose StatementBegin\nDROP TABLE orders;\nCOMMIT;\nSELECT 1/0;\n-- +goose StatementEnd"},
			want: []string{"2:3 error table-dropped public.orders", "2:3 warning outside-transaction public.orders", "2:5 error migration-failed"}},
		{name: "prepared statements dropped", history: orders + "CREATE TABLE a (); CREATE TABLE b ();", pending: []string{
			"ALTER TABLE a ADD CHECK (true);\nALTER TABLE b ADD CHECK (true);",
			"-- +goose StatementBegin\nPREPARE x AS SELECT 1; DEALLOCATE ALL;\n-- +goose StatementEnd", "DROP TABLE a;\nDROP TABLE b;"},
			want: []string{"4:2 error table-dropped public.a", "4:3 error table-dropped public.b"}},
		{name: "a new grandchild", history: orders + "CREATE TABLE root (k int) PARTITION BY LIST (k);", pending: []string{
			"CREATE TABLE middle PARTITION OF root DEFAULT PARTITION BY LIST (k);\nCREATE TABLE leaf (k int);\nINSERT INTO leaf VALUES (1);\n" +
				"ALTER TABLE middle ATTACH PARTITION leaf DEFAULT;\nALTER TABLE orders ADD CHECK (true);"},
			want: []string{"2:5 error children-changed public.root"}},
		{name: "a partition attached as it was created", history: events, pending: []string{
			"CREATE TABLE new_events (LIKE events INCLUDING ALL);\nALTER TABLE new_events ADD CHECK (year = 2);\nCREATE INDEX ON new_events (v);\n" +
				"CREATE TABLE next (LIKE events);\nALTER TABLE events ATTACH PARTITION next FOR VALUES IN (3);\n" +
				"ALTER TABLE events ATTACH PARTITION new_events FOR VALUES IN (2);"}},
		{name: "a new partition that the real database would fill", history: events + "CREATE TABLE a (LIKE events INCLUDING ALL);", pending: []string{
			"CREATE TABLE b (LIKE events);\nINSERT INTO b SELECT * FROM a;\nALTER TABLE events ATTACH PARTITION b FOR VALUES IN (2);",
			"CREATE TABLE c AS TABLE a;\nALTER TABLE c ADD PRIMARY KEY (year);\nALTER TABLE events ATTACH PARTITION c FOR VALUES IN (3);",
			"CREATE TABLE IF NOT EXISTS a (LIKE events);\nALTER TABLE events ATTACH PARTITION a FOR VALUES IN (4);",
			"CREATE TABLE d (LIKE events INCLUDING ALL);", "ALTER TABLE events ATTACH PARTITION d FOR VALUES IN (5);"},
			want: []string{"2:4 error children-changed public.events", "3:2 note create-table-as", "3:4 error children-changed public.events",
				"4:3 error children-changed public.events", "6:2 error children-changed public.events"}},
		{name: "CLUSTER is no rewrite", history: orders, pending: []string{"CLUSTER orders USING orders_pkey;",
			"CLUSTER orders;\nALTER TABLE orders ALTER total TYPE int USING 0;"},
			want: []string{"2:2 note maintenance-command", "2:2 note table-marked public.orders",
				"3:2 note maintenance-command", "3:3 error table-rewritten public.orders"}},
		{name: "nor with a column that was added with a default", history: orders + "ALTER TABLE orders ADD v int DEFAULT 1;",
			pending: []string{"CLUSTER orders USING orders_pkey;"},
			want:    []string{"2:2 note maintenance-command", "2:2 note table-marked public.orders"}},
		{name: "but it does not excuse a trigger's rewrite", history: orders + `CREATE TABLE log (id int);
			CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN ALTER TABLE orders ALTER total TYPE int USING 0; RETURN NULL; END';
			CREATE TRIGGER f AFTER INSERT ON log EXECUTE FUNCTION f();`,
			pending: []string{"INSERT INTO log VALUES (1);\nCLUSTER orders USING orders_pkey;", "CLUSTER orders;\nINSERT INTO log VALUES (1);"},
			want: []string{"2:2 error table-rewritten public.orders", "2:3 note maintenance-command",
				"3:2 note maintenance-command", "3:3 error table-rewritten public.orders"}},
		{name: "a statement that goose begins with a comment", history: orders, pending: []string{"  \n-- why\nDROP TABLE orders;\nSELECT 1;"},
			want: []string{"2:4 error table-dropped public.orders"}},
		{name: "nor to a partition's parent", history: events, pending: []string{"CLUSTER old_events USING old_events_pkey;"},
			want: []string{"2:2 note maintenance-command", "2:2 note table-marked public.old_events", "2:2 note table-marked public.events"}},
		{name: "a child that inherits as it was created", history: orders, pending: []string{
			"CREATE TABLE public.gifts (LIKE orders);\nSET LOCAL lock_timeout = '2s';\nALTER TABLE gifts INHERIT orders;"}},
		{name: "a root's TRUNCATE is streamed, and a partition's is not", history: events + "CREATE PUBLICATION p FOR TABLE events WITH (publish_via_partition_root);",
			pending: []string{"TRUNCATE TABLE public.events;\nINSERT INTO events VALUES (1);\nTRUNCATE old_events;"},
			want:    []string{"2:2 note table-marked public.events", "2:4 error children-changed public.events"}},
		{name: "notify by the search_path", history: orders, pending: []string{
			"SET LOCAL search_path = shapedrop, public;\nSELECT notify('orders');", "SELECT 1;"},
			want: []string{"2:3 note table-marked public.orders"}},
		{name: "a failure at commit", history: orders + "ALTER TABLE orders ADD UNIQUE (total) DEFERRABLE INITIALLY DEFERRED;",
			pending: []string{"SELECT 1;", "INSERT INTO orders VALUES (1, 1), (2, 1);"}, want: []string{"3:1 error migration-failed"}},
		{name: "a file that goose cannot read", history: orders, pending: []string{"SELECT 1;", "DROP TABLE orders"},
			want: []string{"3:2 error migration-failed"}},
		{name: "a history that fails", history: "SELECT 1;\nSELECT nothing();", pending: []string{"SELECT 1;"},
			want: []string{"1:3 error could-not-analyse"}},
		{name: "a history that calls notify", history: orders + "DROP TABLE orders;\nSELECT shapedrop.notify('orders') WHERE false;", pending: []string{"SELECT 1;"}},
		{name: "words in comments and strings", history: orders, pending: []string{
			"-- VACUUM orders;\n/* ALTER SYSTEM SET a = 1; */ SELECT 'x; CREATE TABLE a AS SELECT 1', $$; VACUUM$$ AS \"into\";\n" +
				"CREATE TABLE a (id int, b int GENERATED ALWAYS AS (id) STORED);\nWITH s AS (SELECT 1) INSERT INTO a SELECT * FROM s;"}},
		{name: "defaults", history: orders, pending: []string{
			"ALTER TABLE orders ADD a text DEFAULT lower('random()')::varchar(9), ADD b numeric(3) DEFAULT 1 CHECK (b < random());\n" +
				"ALTER TABLE orders ADD c timestamptz NOT NULL DEFAULT CURRENT_TIMESTAMP;\nALTER TABLE orders ALTER total SET DEFAULT random();"},
			want: []string{"2:2 note column-added public.orders", "2:2 note column-added public.orders",
				"2:3 note column-added public.orders", "2:3 warning volatile-default public.orders"}},

		{name: "a swap loses the publication", history: published + "CREATE TABLE staging (LIKE orders INCLUDING ALL);", pending: []string{
			"ALTER TABLE orders RENAME TO old;\nALTER TABLE staging RENAME TO orders;\nALTER TABLE old ADD CHECK (true);"},
			want: []string{"2:2 error table-renamed public.orders", "2:3 error table-renamed public.staging", "2:3 error table-unpublished public.orders"}},
		{name: "recreated in a later file", history: published, pending: []string{"DROP TABLE orders;", "SELECT 1;\n" + orders + "CREATE TABLE other (id int);"},
			want: []string{"2:2 error table-dropped public.orders", "3:3 error table-unpublished public.orders"}},
		{name: "recreated and published again", history: published, pending: []string{"DROP TABLE orders;\n" + orders, "ALTER PUBLICATION shop ADD TABLE orders;"},
			want: []string{"2:2 error table-dropped public.orders"}},
		{name: "a new keyless table under ALL TABLES", history: "CREATE TABLE keyless (id int);\nCREATE PUBLICATION everything FOR ALL TABLES;", pending: []string{
			"CREATE TABLE mended (id int);\nCREATE TABLE log (id int);\nCREATE UNLOGGED TABLE cache (id int);\nALTER TABLE mended ADD PRIMARY KEY (id);"},
			want: []string{"2:3 error no-replica-identity public.log"}},
		{name: "inserts need no identity", history: "CREATE TABLE log (id int);", pending: []string{"CREATE PUBLICATION p FOR TABLE log WITH (publish = 'insert');"}},
		{name: "the identity's index is dropped", history: "CREATE TABLE a (id int NOT NULL); CREATE UNIQUE INDEX i ON a (id);\nALTER TABLE a REPLICA IDENTITY USING INDEX i; CREATE PUBLICATION p FOR TABLE a;",
			pending: []string{"DROP INDEX i;"}, want: []string{"2:2 error key-changed public.a", "2:2 error no-replica-identity public.a"}},
		{name: "a filter or column list at odds with the key", since: 15, history: orders + "CREATE TABLE a (id int PRIMARY KEY, v int);\nCREATE TABLE b (LIKE a INCLUDING ALL);", pending: []string{
			"CREATE PUBLICATION p FOR TABLE orders WHERE (total > 0);\nCREATE PUBLICATION q FOR TABLE a (v);\nCREATE PUBLICATION r FOR TABLE b (id) WHERE (id > 0);"},
			want: []string{"2:2 error no-replica-identity public.orders", "2:3 error no-replica-identity public.a"}},
		{name: "a publication made anew", history: published, pending: []string{"DROP PUBLICATION shop;\nCREATE PUBLICATION shop FOR TABLE orders;"},
			want: []string{"2:2 error publication-changed public.orders", "2:2 error publication-dropped"}},
		{name: "a partition in another column order", history: events + "CREATE PUBLICATION p FOR TABLE events;\nCREATE TABLE new_events (v int, year int PRIMARY KEY);",
			pending: []string{"ALTER TABLE events ATTACH PARTITION new_events FOR VALUES IN (2);"},
			want:    []string{"2:2 error children-changed public.events", "2:2 warning child-columns-differ public.new_events"}},
		{name: "the same through the root", history: events + "CREATE PUBLICATION p FOR TABLE events WITH (publish_via_partition_root);\nCREATE TABLE new_events (v int, year int PRIMARY KEY);",
			pending: []string{"ALTER TABLE events ATTACH PARTITION new_events FOR VALUES IN (2);"},
			want:    []string{"2:2 error children-changed public.events"}},
		{name: "our publication", history: orders, pending: []string{"DROP PUBLICATION shapedrop;\nDROP TABLE orders;"},
			want: []string{"2:2 error shapedrop-dropped", "2:3 error table-dropped public.orders"}},
		{name: "our schema, outside a transaction", history: orders, pending: []string{"-- +goose NO TRANSACTION\nDROP SCHEMA shapedrop CASCADE;\nDROP TABLE orders;"},
			want: []string{"2:3 error could-not-analyse", "2:3 error shapedrop-dropped"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			if c.since == 0 && i%15 != 0 {
				testutil.Slow(t)
			}
			if c.since > 0 && testutil.Shared(t).Version(t) < c.since {
				t.Skipf("needs Postgres %d", c.since)
			}
			report := after(t, c.history, c.pending...)
			require.Equal(t, c.want, brief(report.Findings), "%v", report.Findings)
		})
	}
}

func TestSaysHowAndWhy(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	report := after(t, orders+`CREATE TABLE gifts () INHERITS (orders);
		CREATE TABLE events (year int) PARTITION BY LIST (year); CREATE TABLE old_events PARTITION OF events DEFAULT;
		CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE people (id int, mood mood); CREATE TABLE "Odd ""One" (id int);
		CREATE TABLE prices (cents int); CREATE TABLE tokens (id int);`,
		`ALTER TABLE orders DROP COLUMN total;
		DROP TABLE events;
		DROP TYPE mood CASCADE;
		-- cannot be seen in the text
		DO 'BEGIN DROP TABLE "Odd ""One"; END';
		ALTER TABLE prices ALTER cents TYPE int USING cents * 100;
		ALTER TABLE tokens ADD token uuid DEFAULT gen_random_uuid();`)
	var got []string
	for _, f := range report.Findings {
		got = append(got, fmt.Sprintf("%d [%s] %s", f.Line, f.Via, f.Message))
	}
	require.Equal(t, []string{
		"2 [] column total of public.orders is dropped",
		"2 [inheritance] column total of public.gifts is dropped (reached by inheritance, through public.orders)",
		"3 [] public.events is dropped",
		"3 [partitioning] public.old_events is dropped (reached by partitioning, through public.events)",
		"4 [cascade] column mood of public.people is dropped (reached by CASCADE)",
		`6 [code] public."Odd ""One" is dropped (done by code that this statement runs)`,
		"7 [] public.prices is rewritten: USING computes new values for column cents",
		"8 [] public.tokens gains column token uuid",
		"8 [] new column token of public.tokens takes its default from gen_random_uuid()",
		"8 [] public.tokens is rewritten: the volatile default of new column token is computed for every row",
	}, got)
}

func TestWhatCannotBeAnalysedNeverPasses(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	role := after(t, orders, "GRANT SELECT ON orders TO analyst;")
	require.Contains(t, only(t, role, finding.CouldNotAnalyse).Fix, `CREATE ROLE "analyst";`)
	require.True(t, role.Fails(finding.Never))

	extension := after(t, "CREATE EXTENSION not_installed;", "-- shapedrop:allow could-not-analyse please\nSELECT 1;")
	require.Contains(t, only(t, extension, finding.CouldNotAnalyse).Fix, "Install the extension")
	require.Contains(t, only(t, extension, finding.AllowInvalid).Message, "cannot be accepted")

	for pending, fix := range map[string]string{
		"-- +goose NO TRANSACTION\nCREATE TABLESPACE fast LOCATION '/mnt';\nALTER TABLE orders SET TABLESPACE fast;": "creates no tablespace",
		"ALTER PUBLICATION by_hand ADD TABLE orders;":                                                                "pass --db",
	} {
		require.Contains(t, only(t, after(t, orders, pending), finding.CouldNotAnalyse).Fix, fix)
	}

	files := map[string]string{"1_a.sql": "-- +goose Up\n" + orders, "2_b.go": "package migrations\n", "3_c.sql": "-- +goose Up\nDROP TABLE orders;"}
	report := run(t, Options{Dir: testutil.Dir(t, files), Since: "2"})
	require.Equal(t, []string{"2:1 error could-not-analyse", "3:2 error table-dropped public.orders"}, brief(report.Findings))
	files["2_b.go"] = "// shapedrop:allow could-not-analyse it only copies rows\npackage migrations\n"
	require.True(t, run(t, Options{Dir: testutil.Dir(t, files), Since: "1"}).Complete())
}

func TestMigrationsReadOnlyTheVariablesGiven(t *testing.T) {
	testutil.Slow(t)
	t.Setenv("CHECK_TEST_SECRET", "hunter2")
	report := run(t, Options{Since: "1", Source: tool.Goose{Vars: map[string]string{"TABLE": "orders"}}, Dir: folder(t, orders,
		"-- +goose ENVSUB ON\nDROP TABLE ${TABLE};", "-- +goose  env\u017fub on\nSELECT 'x${CHECK_TEST_SECRET}'::int;")})
	require.Equal(t, []string{"2:3 error table-dropped public.orders", "3:3 error variable-withheld", "3:3 error migration-failed"}, brief(report.Findings))
	require.NotContains(t, fmt.Sprint(report), "hunter2")
}

func TestAFailureDoesNotQuoteAVariable(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for _, statement := range []string{"SELECT '${KEY}'::int;", "SELECT ${KEY};", "SELECT '$KEY'::uuid;"} {
		report := run(t, Options{Source: tool.Goose{Vars: map[string]string{"KEY": "Hunter2-Hunter3"}}, Dir: folder(t, "-- +goose ENVSUB ON\n"+statement)})
		require.NotContains(t, strings.ToLower(only(t, report, finding.MigrationFailed).Message), "hunter")
	}
}

func TestAFindingDoesNotQuoteAShortVariable(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for _, statement := range []string{"SELECT '${PIN}'::int;", "SELECT * FROM pin${PIN};", "GRANT USAGE ON SCHEMA public TO ${PIN};"} {
		report := run(t, Options{Source: tool.Goose{Vars: map[string]string{"PIN": "X7q"}}, Dir: folder(t, "-- +goose ENVSUB ON\n"+statement)})
		require.Len(t, report.Findings, 1)
		require.Contains(t, report.Findings[0].Message, "${PIN}")
		require.NotContains(t, strings.ToLower(report.Findings[0].Message+report.Findings[0].Fix), "x7q")
	}
}

func TestSaysThatAMisnamedFileIsNotRun(t *testing.T) {
	t.Parallel()
	var said []string
	run(t, Options{Since: "1", Progress: func(message string) { said = append(said, message) },
		Dir: testutil.Dir(t, map[string]string{"1_a.sql": "-- +goose Up\n" + orders, "2_b.SQL": "-- +goose Up\nDROP TABLE orders;"})})
	require.Contains(t, strings.Join(said, "\n"), "2_b.SQL is not run")
}

func TestAFilePastTheLimitIsRefused(t *testing.T) {
	t.Parallel()
	dir := folder(t, orders, "")
	require.NoError(t, os.Truncate(filepath.Join(dir, "2_m.sql"), 1<<30))
	_, err := Run(t.Context(), Options{Dir: dir})
	require.ErrorContains(t, err, "2_m.sql is over the limit of 256 MB")
}

func TestThrowawayServer(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	setup := filepath.Join(testutil.Dir(t, map[string]string{"setup.sql": "CREATE ROLE analyst;"}), "setup.sql")
	report, err := Run(t.Context(), Options{Setup: setup, Dir: folder(t,
		orders+"GRANT SELECT ON orders TO analyst;\nALTER ROLE CURRENT_USER NOLOGIN;\nALTER USER postgres PASSWORD 'other';", "DROP TABLE orders;"), Since: "1"})
	require.NoError(t, err)
	require.Equal(t, []string{"2:2 error table-dropped public.orders"}, brief(report.Findings))
}

func TestNothingPendingNeedsNoServer(t *testing.T) {
	t.Setenv("SHAPEDROP_PG_BINDIR", t.TempDir())
	report, err := Run(t.Context(), Options{Dir: folder(t, orders), Since: "1"})
	require.NoError(t, err)
	require.False(t, report.Fails(finding.Note))
	_, err = Run(t.Context(), Options{Dir: folder(t, orders)})
	require.ErrorContains(t, err, "--scratch-db")
}

func TestAHistoryMayNeedMoreLocksThanUsual(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	report, err := Run(t.Context(), Options{
		Dir:   folder(t, orders+"SELECT count(pg_advisory_xact_lock(n)) FROM generate_series(1, 100000) n;", "DROP TABLE orders;"),
		Since: "1",
	})
	require.NoError(t, err)
	require.Equal(t, []string{"2:2 error table-dropped public.orders"}, brief(report.Findings))
}

func TestAFullLockTableIsNotTheMigrationsFault(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	// On a server of its own, since it starves every other session.
	report, err := Run(t.Context(), Options{Dir: folder(t, "SELECT count(pg_advisory_xact_lock(n)) FROM generate_series(1, 10000000) n;")})
	require.NoError(t, err)
	require.Contains(t, only(t, report, finding.CouldNotAnalyse).Fix, "max_locks_per_transaction")
}
