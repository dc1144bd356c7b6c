package check

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/tool"
	"github.com/shapedrop/shapedrop/testutil"
)

// project is a small folder of one tool's, before and after a pull request that
// rewrites a table.
type project struct {
	name, tool  string
	base, added map[string]string
	// since is the last migration of base, and recorded the rows that the tool writes for base.
	since, recorded string
	options         tool.Options
	// rewrite is the file and line of the rewrite, and pending the files that added runs.
	rewrite string
	pending []string
}

const (
	toCents      = "ALTER TABLE orders ALTER total TYPE int USING total * 100;\n"
	stamp        = "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$\nBEGIN\n  RETURN NEW;\nEND $$;\n"
	concurrently = "CREATE INDEX CONCURRENTLY ON orders (total);\n"
	breakpoint   = "--> statement-breakpoint\n"
)

// journal lists tags, each with its time.
func journal(entries ...any) string {
	var spelled []string
	for entry := range slices.Chunk(entries, 2) {
		spelled = append(spelled, fmt.Sprintf(`{"tag": %q, "when": %d, "breakpoints": true}`, entry...))
	}
	return `{"version": "7", "dialect": "postgresql", "entries": [` + strings.Join(spelled, ",\n") + "]}"
}

var projects = []project{{
	name: "drizzle", tool: "drizzle",
	base: map[string]string{
		"meta/_journal.json": journal("0001_orders", 1700000000123, "0000_stamp", 1700000100456),
		"0001_orders.sql":    orders,
		"0000_stamp.sql":     stamp + breakpoint + "CREATE TRIGGER stamp BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION stamp();",
		"0001_unlisted.sql":  "DROP TABLE orders;",
	},
	added: map[string]string{
		"meta/_journal.json": journal("0001_orders", 1700000000123, "0000_stamp", 1700000100456, "0002_cents", 1700000200789),
		"0002_cents.sql":     "SELECT 1;" + breakpoint + "SELECT\n2;" + breakpoint + toCents,
	},
	since: "0000", recorded: "INSERT INTO drizzle.__drizzle_migrations (hash, created_at) VALUES ('', 1700000000123), ('', 1700000100456)",
	rewrite: "0002_cents.sql:4", pending: []string{"0002_cents.sql"},
}, {
	name: "drizzle-1", tool: "drizzle",
	base: map[string]string{
		"20231114221320_orders/migration.sql": orders + breakpoint + stamp,
		"20231114221320_orders/snapshot.json": "{}",
	},
	added: map[string]string{"20231115000000_cents/migration.sql": "SELECT 1;" + breakpoint + toCents},
	since: "20231114221320", recorded: "INSERT INTO drizzle.__drizzle_migrations (hash, name) VALUES ('', '20231114221320_orders')",
	rewrite: "20231115000000_cents/migration.sql:2", pending: []string{"20231115000000_cents/migration.sql"},
}, {
	name: "prisma", tool: "prisma",
	base: map[string]string{
		"migration_lock.toml":                `provider = "postgresql"`,
		"0_init/migration.sql":               orders + "CREATE TYPE state AS ENUM ('new');",
		"20240101000000_index/migration.sql": "ALTER TYPE state ADD VALUE 'paid';\nCREATE TABLE carts (s state DEFAULT 'paid');\n" + concurrently,
	},
	added: map[string]string{"20240202000000_cents/migration.sql": "/*\n  Warnings\n*/\n-- AlterTable\n" + toCents},
	since: "20240101000000_index",
	recorded: `INSERT INTO _prisma_migrations (id, checksum, migration_name, finished_at, rolled_back_at) VALUES
		(1, '', '0_init', now(), NULL), (2, '', '20240101000000_index', now(), NULL), (3, '', '20240202000000_cents', NULL, now())`,
	rewrite: "20240202000000_cents/migration.sql:5", pending: []string{"20240202000000_cents/migration.sql"},
}, {
	name: "supabase", tool: "supabase",
	base: map[string]string{"20240101000000_remote_schema.sql": `SELECT set_config('search_path', 'public', false);
		CREATE EXTENSION IF NOT EXISTS "pg_graphql" WITH SCHEMA "graphql";
		CREATE EXTENSION IF NOT EXISTS "pg_stat_statements" WITH SCHEMA "extensions";
		COMMENT ON EXTENSION pg_graphql IS '';` + orders + stamp + concurrently + `
		CREATE TABLE profiles (id uuid PRIMARY KEY REFERENCES auth.users);
		CREATE POLICY own ON profiles TO authenticated USING (id = auth.uid());
		INSERT INTO storage.buckets (id, name) VALUES ('avatars', 'avatars');
		SELECT cron.schedule('tidy', '0 0 * * *', $$ DELETE FROM orders; $$);
		ALTER PUBLICATION supabase_realtime ADD TABLE profiles;`},
	added: map[string]string{"20240202000000_cents.sql": doBlock + "SELECT gen_random_bytes(1);\n" + toCents},
	since: "20240101000000", recorded: "INSERT INTO supabase_migrations.schema_migrations VALUES ('20240101000000', '{}')",
	rewrite: "20240202000000_cents.sql:5", pending: []string{"20240202000000_cents.sql"},
}, {
	name: "sql", tool: "sql", options: tool.Options{Table: "applied"},
	base: map[string]string{
		"9_orders.sql":      "\\restrict key\n" + orders + stamp + "COPY orders FROM stdin;\n1\t5\n\\.\nSELECT 1 / count(*) FROM orders;",
		"9_orders.down.sql": "DROP TABLE orders;",
	},
	added: map[string]string{"10_cents.sql": doBlock + toCents + "-- +migrate Down\nDROP TABLE orders;"},
	since: "9", recorded: "CREATE TABLE applied AS SELECT 10 AS id, 'db/9_orders.sql' AS file",
	rewrite: "10_cents.sql:4", pending: []string{"10_cents.sql"},
}, {
	name: "flyway", tool: "flyway", options: tool.Options{Vars: map[string]string{"app.TABLE": "orders"}},
	base: map[string]string{
		"V1__orders.sql":        orders + stamp,
		"later/V1_9__index.sql": concurrently,
		"U1.9__index.sql":       "DROP TABLE orders;",
	},
	added: map[string]string{
		"V1.10__cents.sql": doBlock + "ALTER TABLE ${flyway:defaultSchema}.${app.table} ALTER total TYPE int USING total * 100;",
		"R__totals.sql":    "CREATE OR REPLACE VIEW totals AS SELECT total FROM orders;",
	},
	since: "1.9", recorded: `INSERT INTO flyway_schema_history VALUES
		(1, '1', '', 'SQL', '', 0, '', now(), 0, true), (2, '1.9', '', 'SQL', '', 0, '', now(), 0, true)`,
	rewrite: "V1.10__cents.sql:4", pending: []string{"V1.10__cents.sql", "R__totals.sql"},
}, {
	name: "golang-migrate", tool: "golang-migrate",
	base: map[string]string{
		"8_orders.up.sql": orders + stamp, "8_orders.down.sql": "DROP TABLE orders;",
		"009_index.up.sql": concurrently,
	},
	added: map[string]string{"10_cents.up.sql": "BEGIN;\n" + toCents + "COMMIT;", "10_cents.down.sql": "DROP TABLE orders;"},
	since: "9", recorded: "INSERT INTO schema_migrations VALUES (9, false)",
	rewrite: "10_cents.up.sql:2", pending: []string{"10_cents.up.sql"},
}, {
	name: "dbmate", tool: "dbmate",
	base: map[string]string{
		"001_orders.sql": "-- migrate:up\n" + orders + stamp + "-- migrate:down\nDROP TABLE orders;",
		"002_index.sql":  "-- migrate:up transaction:false\n" + concurrently + "-- migrate:down\n",
	},
	added: map[string]string{"003_cents.sql": "-- why\n-- migrate:up\n" + doBlock + toCents + "-- migrate:down\nDROP TABLE orders;"},
	since: "2", recorded: "INSERT INTO schema_migrations VALUES ('001'), ('002')",
	rewrite: "003_cents.sql:6", pending: []string{"003_cents.sql"},
}}

// doBlock is three lines with semicolons that end no statement.
const doBlock = "DO $$ BEGIN\n  PERFORM ';';\nEND $$;\n"

func projectNamed(name string) project {
	return projects[slices.IndexFunc(projects, func(p project) bool { return p.name == name })]
}

// writeTree writes files over those in dir, with any folders that they need.
func writeTree(t *testing.T, dir string, trees ...map[string]string) string {
	t.Helper()
	for _, files := range trees {
		for name, text := range files {
			require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
	}
	return dir
}

// committed returns a folder in a git repository whose main branch has the files.
func committed(t *testing.T, files map[string]string) string {
	dir := writeTree(t, t.TempDir(), files)
	for _, args := range [][]string{{"init", "-b", "main"}, {"add", "."}, {"commit", "-m", "base"}} {
		out, err := exec.Command("git", append([]string{"-C", dir, "-c", "user.name=t", "-c", "user.email=t@example.com",
			"-c", "commit.gpgsign=false"}, args...)...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	return dir
}

func (p project) source(t *testing.T, dir string) tool.Source {
	t.Helper()
	source, err := tool.Detect(os.DirFS(dir), dir, p.options)
	require.NoError(t, err)
	require.Equal(t, p.tool, source.About().Name)
	return source
}

// placed spells the findings of a rule as "file:line", from within dir.
func placed(report finding.Report, dir string, rule finding.Rule) (places []string) {
	for _, f := range report.Findings {
		if f.Rule == rule {
			places = append(places, fmt.Sprintf("%s:%d", strings.TrimPrefix(f.File, filepath.ToSlash(dir)+"/"), f.Line))
		}
	}
	return places
}

// check requires that what the pull request adds is pending, and that its rewrite is found.
func (p project) check(t *testing.T, options Options) {
	t.Helper()
	options.Source = p.source(t, options.Dir)
	if p.tool == "supabase" {
		// Its roles would come and go under the other tests of the shared cluster.
		options.ScratchDB = config(t, testutil.NewCluster(t, nil).URL("postgres"))
	}
	report := run(t, options)
	require.True(t, report.Complete(), "%v", report.Findings)
	require.Equal(t, []string{p.rewrite}, placed(report, options.Dir, finding.TableRewritten), "%v", report.Findings)
	require.Empty(t, placed(report, options.Dir, finding.OutOfOrder))
	require.Empty(t, placed(report, options.Dir, finding.TableDropped))
	for i, name := range report.Pending {
		report.Pending[i] = strings.TrimPrefix(name, filepath.ToSlash(options.Dir)+"/")
	}
	require.Equal(t, p.pending, report.Pending)
}

func TestEachToolFindsARewrite(t *testing.T) {
	t.Parallel()
	for i, p := range projects {
		t.Run(p.name, func(t *testing.T) {
			if i%3 != 0 {
				testutil.Slow(t)
			}
			t.Parallel()
			dir := writeTree(t, committed(t, p.base), p.added)
			t.Run("since", func(t *testing.T) { p.check(t, Options{Dir: dir, Since: p.since}) })
			t.Run("git", func(t *testing.T) {
				testutil.Slow(t)
				p.check(t, Options{Dir: dir, GitBase: "main"})
			})
			t.Run("db", func(t *testing.T) {
				testutil.Slow(t)
				db := testutil.NewDB(t)
				db.Exec("ALTER DATABASE " + db.Name + " SET search_path = public, extensions")
				db.Exec(orders + p.source(t, dir).About().HistoryTable + p.recorded)
				p.check(t, Options{Dir: dir, DB: config(t, db.URL)})
			})
		})
	}
}

func TestEachToolsFilesAsPeopleSaveThem(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	rename := strings.NewReplacer(".sql", ".SQL", "cents", "to cents").Replace
	for _, p := range projects {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			files, saved := maps.Clone(p.base), map[string]string{}
			maps.Copy(files, p.added)
			for name, text := range files {
				saved[rename(name)] = "\ufeff" + strings.NewReplacer("\n", "\r\n", "_cents", "_to cents").Replace(text)
			}
			p.rewrite, p.pending = rename(p.rewrite), strings.Split(rename(strings.Join(p.pending, "\n")), "\n")
			p.check(t, Options{Dir: writeTree(t, t.TempDir(), saved), Since: p.since})
		})
	}
}

func TestDownHalvesOfOtherTools(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for name, want := range map[string]string{"golang-migrate": "10_cents.down.sql:1", "dbmate": "003_cents.sql:8", "sql": "10_cents.sql:6"} {
		p := projectNamed(name)
		dir := writeTree(t, t.TempDir(), p.base, p.added)
		require.Equal(t, []string{want}, placed(run(t, Options{Dir: dir, Since: p.since, Down: true}), dir, finding.TableDropped))
	}
}

func TestAMigrationThatItsToolWouldSkip(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	drizzle, migrate := projectNamed("drizzle"), projectNamed("golang-migrate")
	dir := writeTree(t, committed(t, drizzle.base), drizzle.added, map[string]string{
		"meta/_journal.json": journal("0001_orders", 1700000000123, "0000_stamp", 1700000100456, "0002_cents", 1700000050000),
	})
	db := testutil.NewDB(t)
	db.Exec(drizzle.source(t, dir).About().HistoryTable + drizzle.recorded)
	for _, options := range []Options{
		{Dir: dir, GitBase: "main"},
		{Dir: dir, DB: config(t, db.URL)},
		{Dir: writeTree(t, committed(t, migrate.base), map[string]string{"7_late.up.sql": "SELECT 1"}), GitBase: "main"},
	} {
		require.Equal(t, finding.Error, only(t, run(t, options), finding.OutOfOrder).Severity)
	}

	// Renaming the file would not help.
	options := Options{Dir: dir, GitBase: "main"}
	require.Contains(t, only(t, run(t, options), finding.OutOfOrder).Fix, `make its "when" the highest`)
	writeTree(t, dir, drizzle.added)
	require.Equal(t, []string{"0002:4 error table-rewritten public.orders"}, brief(run(t, options).Findings))
}

func TestACommentIsAnEditOnlyToFlyway(t *testing.T) {
	t.Parallel()
	for name, edits := range map[string]int{"V1__orders.sql": 1, "1_orders.up.sql": 0} {
		dir := committed(t, map[string]string{name: orders})
		require.Len(t, run(t, Options{Dir: writeTree(t, dir, map[string]string{name: "-- why\n" + orders}), GitBase: "main"}).Findings, edits)
		require.Empty(t, run(t, Options{Dir: writeTree(t, dir, map[string]string{name: orders + "\r\n"}), GitBase: "main"}).Findings)
	}
}

func TestNobodyHasACopyOfWhatDrizzleCreatesInTheSameDeploy(t *testing.T) {
	t.Parallel()
	dir := writeTree(t, t.TempDir(), map[string]string{
		"meta/_journal.json": journal("0000_a", 1, "0001_b", 2, "0002_c", 3), "0000_a.sql": "SELECT 1;", "0001_b.sql": orders, "0002_c.sql": toCents,
	})
	// With nothing to say what is deployed, the table may be.
	for since, want := range map[string]finding.Severity{"0000": finding.Note, "0001": finding.Error, "": finding.Error} {
		require.Equal(t, want, only(t, run(t, Options{Dir: dir, Since: since}), finding.TableRewritten).Severity, since)
	}
}

func TestAMergedMigrationGetsAnotherVersion(t *testing.T) {
	t.Parallel()
	dir := committed(t, map[string]string{"meta/_journal.json": journal("0000_a", 1), "0000_a.sql": orders})
	writeTree(t, dir, map[string]string{"meta/_journal.json": journal("0000_a", 2)})
	require.Equal(t, []string{"0000:1 error migration-edited"}, brief(run(t, Options{Dir: dir, GitBase: "main"}).Findings))

	dir = committed(t, map[string]string{"1_a.up.sql": orders})
	require.NoError(t, os.Rename(filepath.Join(dir, "1_a.up.sql"), filepath.Join(dir, "2_a.up.sql")))
	require.Equal(t, []string{"2:1 error migration-edited"}, brief(run(t, Options{Dir: dir, GitBase: "main"}).Findings))
}

func TestARepeatableMigrationHasRunBefore(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const view, retype = "CREATE OR REPLACE VIEW totals AS SELECT total FROM orders;", "ALTER TABLE orders ALTER total TYPE bigint;"
	db := testutil.NewDB(t)
	dir := committed(t, map[string]string{"V1__orders.sql": orders, "R__totals.sql": view})
	db.Exec(projectNamed("flyway").source(t, dir).About().HistoryTable + `INSERT INTO flyway_schema_history VALUES
		(1, '1', '', 'SQL', '', 0, '', now(), 0, true), (2, NULL, 'totals', 'SQL', '', 0, '', now(), 0, true)`)
	for pending, works := range map[string]bool{retype: false, "DROP VIEW totals;" + retype: true} {
		writeTree(t, dir, map[string]string{"V2__retype.sql": pending, "R__totals.sql": "-- anew\n" + view})
		for _, options := range []Options{{Dir: dir, GitBase: "main"}, {Dir: dir, DB: config(t, db.URL)}} {
			require.Equal(t, works, run(t, options).Complete(), "%s %+v", pending, options)
		}
	}
}

func TestTheHistorysSchemaIsTheDefaultOne(t *testing.T) {
	t.Parallel()
	for name, files := range map[string]map[string]string{
		"prisma": {"1_a/migration.sql": orders, "2_b/migration.sql": toCents},
		"flyway": {"V1__a.sql": orders, "V2__b.sql": toCents},
	} {
		dir := writeTree(t, t.TempDir(), files)
		source, err := tool.Named(name, os.DirFS(dir), tool.Options{Table: "app.history"})
		require.NoError(t, err)
		require.Equal(t, "app.orders", only(t, run(t, Options{Dir: dir, Source: source}), finding.TableRewritten).Table)
	}
}

func TestDrizzlesOneTransaction(t *testing.T) {
	t.Parallel()
	options := Options{Since: "0", Dir: writeTree(t, t.TempDir(), map[string]string{
		"meta/_journal.json": journal("0000_a", 1, "0001_b", 2, "0002_c", 3),
		"0000_a.sql":         "CREATE TYPE state AS ENUM ('new'); CREATE TABLE t (id serial PRIMARY KEY, s state); CREATE TABLE u (t int REFERENCES t);",
		// The trial must not use up the sequence's first value.
		"0001_b.sql": "ALTER TYPE state ADD VALUE 'paid'; INSERT INTO t DEFAULT VALUES; INSERT INTO u VALUES (1);",
		"0002_c.sql": "DROP TABLE u;" + breakpoint + "UPDATE t SET s = 'paid';",
	})}
	report := run(t, options)
	require.Equal(t, []string{"0002:1 error table-dropped public.u", "0002:2 error migration-failed"}, brief(report.Findings))
	require.Contains(t, report.Findings[1].Fix, "in a later deploy")
	require.Contains(t, report.Findings[0].Fix, "under shapedrop exec")

	options.Since = "0001_b"
	require.Equal(t, []string{"0002:1 error table-dropped public.u"}, brief(run(t, options).Findings))

	// Compared with the journal's milliseconds, this would leave nothing pending.
	options.Since = "20240101000000"
	_, err := Run(t.Context(), options)
	require.ErrorIs(t, err, ErrNoSuchVersion)
}

func TestPlainSQLWithNoHistoryTable(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(orders + "CREATE PUBLICATION shop FOR TABLE orders")
	options := Options{Dir: testutil.Dir(t, map[string]string{"1.sql": orders, "2.sql": toCents}), DB: config(t, db.URL)}
	_, err := Run(t.Context(), options)
	require.ErrorContains(t, err, "use --git-base or --since")

	options.Since = "1"
	report := run(t, options)
	require.Empty(t, placed(report, options.Dir, finding.SchemaDrift))
	require.Equal(t, []string{"shop"}, only(t, report, finding.TableRewritten).Reach.Publications)
}

func TestSupabasePlatform(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := projectNamed("supabase")
	dir := writeTree(t, t.TempDir(), p.base, p.added)

	t.Run("for a role that is no superuser, beside roles that exist", func(t *testing.T) {
		t.Parallel()
		db := testutil.NewCluster(t, nil).NewDB(t)
		db.Admin.Exec("ALTER ROLE app CREATEDB CREATEROLE; CREATE ROLE anon")
		const roles = "SELECT rolname FROM pg_roles ORDER BY 1"
		before := db.Rows(roles)
		report := run(t, Options{Dir: dir, Since: p.since, ScratchDB: config(t, db.URL)})
		require.Equal(t, []string{p.rewrite}, placed(report, dir, finding.TableRewritten), "%v", report.Findings)
		require.Equal(t, before, db.Rows(roles))
	})

	t.Run("with the roles and the publication of a real project", func(t *testing.T) {
		t.Parallel()
		db := testutil.NewCluster(t, nil).NewDB(t)
		db.Admin.Exec("CREATE ROLE anon; CREATE ROLE authenticated; ALTER ROLE app SET search_path = public, extensions")
		db.Exec(orders + "CREATE PUBLICATION supabase_realtime FOR TABLE orders;" + p.source(t, dir).About().HistoryTable + p.recorded)
		report, err := Run(t.Context(), Options{Dir: dir, DB: config(t, db.URL)})
		require.NoError(t, err)
		require.Equal(t, []string{"supabase_realtime"}, only(t, report, finding.TableRewritten).Reach.Publications)
	})

	t.Run("a seed acts as a user, and an extension with types is not stood in for", func(t *testing.T) {
		t.Parallel()
		dir := testutil.Dir(t, map[string]string{"1_seed.sql": `
			SELECT set_config('request.jwt.claims', json_build_object('sub', gen_random_uuid())::text, true);
			INSERT INTO auth.users (id) VALUES (auth.uid());
			CREATE EXTENSION vector_that_no_server_has;`})
		report, err := Run(t.Context(), Options{Dir: dir})
		require.NoError(t, err)
		require.Equal(t, []string{"1_seed.sql:4"}, placed(report, dir, finding.CouldNotAnalyse), "%v", report.Findings)
	})
}
