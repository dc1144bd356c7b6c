//go:build tools

package check

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/tool"
	"github.com/shapedrop/shapedrop/testutil"
)

// migrateWith has the real tool of a project apply a folder.
func migrateWith(t *testing.T, name, dir string, db *testutil.DB) error {
	t.Helper()
	// .ci/run installs Drizzle and Prisma in the same folder as this program.
	program, err := exec.LookPath("postgrator")
	require.NoError(t, err, "run .ci/run install")
	program, err = filepath.EvalSymlinks(program)
	require.NoError(t, err)
	packages, _, _ := strings.Cut(program, "node_modules")

	// lib/pq refuses the password of app, which is hashed only once so as to be quick.
	role := "tool_" + db.Name
	if db.Value("SELECT count(*) FROM pg_roles WHERE rolname = $1", role) == "0" {
		db.Admin.Exec(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s' IN ROLE app; ALTER ROLE %[1]s SET role = app", role, testutil.Password))
	}
	url := strings.Replace(db.URL, "//app:", "//"+role+":", 1)

	args := map[string][]string{
		"drizzle":        {"node", "testdata/migrate.cjs", "drizzle-orm", dir, url},
		"drizzle-1":      {"node", "testdata/migrate.cjs", "drizzle-orm-1", dir, url},
		"prisma":         {"node", "testdata/migrate.cjs", "prisma", dir, url},
		"golang-migrate": {"migrate", "-path", dir, "-database", url, "up"},
		"dbmate":         {"dbmate", "--url", url, "--migrations-dir", dir, "--no-dump-schema", "migrate"},
	}[name]
	command := exec.CommandContext(t.Context(), args[0], args[1:]...)
	command.Env = append(os.Environ(), "NODE_PATH="+packages+"node_modules")
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

// schemaOf dumps all but shapedrop's own objects, with the history table.
func schemaOf(t *testing.T, cluster *testutil.Cluster, database string) string {
	out, err := exec.Command(filepath.Join(cluster.BinDir(), "pg_dump"), "--schema-only", "--no-owner", "--no-privileges",
		"--no-publications", "--schema=public", "--schema=drizzle", "--dbname", cluster.URL(database)).Output()
	require.NoError(t, err)
	return regexp.MustCompile(`(?m)^(\\|--).*\n`).ReplaceAllString(string(out), "")
}

// watched adds an empty migration to a folder's. check reads the scratch database's
// history just ahead of the pending migrations, and that calls look.
type watched struct {
	tool.Source
	look func(database string)
}

func (w watched) Read(ctx context.Context, folder fs.FS) ([]tool.Migration, error) {
	migrations, err := w.Source.Read(ctx, folder)
	return append(migrations, tool.Migration{Version: "last", Up: tool.Script{Name: "last"}}), err
}

func (w watched) History(ctx context.Context, conn *pgx.Conn, migrations []tool.Migration) (tool.History, error) {
	w.look(conn.Config().Database)
	return w.Source.History(ctx, conn, migrations)
}

func TestRealToolsLeaveTheSameSchema(t *testing.T) {
	t.Parallel()
	for _, name := range testutil.Sample([]string{"golang-migrate", "dbmate", "drizzle", "drizzle-1", "prisma"}, 5) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, db := projectNamed(name), testutil.NewDB(t)
			dir := writeTree(t, t.TempDir(), p.base)
			require.NoError(t, migrateWith(t, name, dir, db))
			p.check(t, Options{Dir: writeTree(t, dir, p.added), DB: config(t, db.URL)})

			require.NoError(t, migrateWith(t, name, dir, db))
			require.Empty(t, run(t, Options{Dir: dir, DB: config(t, db.URL)}).Pending)

			var replayed string
			source := watched{p.source(t, dir), func(database string) { replayed = schemaOf(t, testutil.Shared(t), database) }}
			run(t, Options{Dir: dir, Source: source, Since: p.pending[0]})
			require.Contains(t, replayed, "CREATE TABLE public.orders")
			require.Equal(t, schemaOf(t, db.Cluster, db.Name), replayed)
		})
	}
}

func TestRealToolsRefuseWhatCheckDoes(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for _, c := range []struct{ name, tool, file, text string }{
		{"a transaction", "drizzle", "0002_cents.sql", concurrently},
		{"a breakpoint in a body", "drizzle-1", "20231115000000_cents/migration.sql", "DO $$ BEGIN " + breakpoint + " END $$"},
		{"one message", "golang-migrate", "10_cents.up.sql", "SELECT 1;" + concurrently},
		{"a transaction", "dbmate", "003_cents.sql", "-- migrate:up\n" + concurrently + "-- migrate:down\n"},
		{"one message", "dbmate", "003_cents.sql", "-- migrate:up transaction:false\nSELECT 1;" + concurrently + "-- migrate:down\n"},
		{"no down", "dbmate", "003_cents.sql", "-- migrate:up\n"},
		{"a failed row", "prisma", "20240202000000_cents/migration.sql", "SELECT 1 / 0"},
	} {
		t.Run(c.tool+"/"+c.name, func(t *testing.T) {
			t.Parallel()
			p, db := projectNamed(c.tool), testutil.NewDB(t)
			dir := writeTree(t, t.TempDir(), p.base)
			require.NoError(t, migrateWith(t, c.tool, dir, db))
			require.Error(t, migrateWith(t, c.tool, writeTree(t, dir, p.added, map[string]string{c.file: c.text}), db))
			// What the failure left in the history table must not count as applied.
			only(t, run(t, Options{Dir: dir, DB: config(t, db.URL)}), finding.MigrationFailed)
		})
	}
}

func TestRealDrizzleSkipsAnOlderEntry(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p, db := projectNamed("drizzle"), testutil.NewDB(t)
	dir := writeTree(t, t.TempDir(), p.base)
	require.NoError(t, migrateWith(t, "drizzle", dir, db))
	require.NoError(t, migrateWith(t, "drizzle", writeTree(t, dir, map[string]string{
		"meta/_journal.json": journal("0001_orders", 1700000000123, "0000_stamp", 1700000100456, "0002_late", 1700000050000),
		"0002_late.sql":      "SELECT 1 / 0",
	}), db))
	require.Equal(t, finding.Error, only(t, run(t, Options{Dir: dir, DB: config(t, db.URL)}), finding.OutOfOrder).Severity)

	// The first folder is known by its second, and the other by its hash.
	upgraded := writeTree(t, t.TempDir(), map[string]string{
		"20231114221320_orders/migration.sql": orders + "-- edited",
		"20231114231500_stamp/migration.sql":  p.base["0000_stamp.sql"],
	})
	require.Empty(t, run(t, Options{Dir: upgraded, DB: config(t, db.URL)}).Pending)
	require.NoError(t, migrateWith(t, "drizzle-1", upgraded, db))
	require.Equal(t, "2", db.Value("SELECT count(name) FROM drizzle.__drizzle_migrations"))
}

// check goes on with these files, and says that the tool will not.
func TestRealToolsFailWhereCheckSaysSo(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const block = "-- migrate:up\nSELECT 1;\n-- migrate:down\n"
	for _, c := range []struct{ tool, file, text, says string }{
		{"dbmate", "003_cents.sql", block + block, "several up blocks"},
		{"dbmate", "003_cents.sql", "\ufeff" + block, "byte order mark"},
		{"golang-migrate", "10_cents.up.sql", "\ufeffSELECT 1", "byte order mark"},
		{"drizzle", "0002_cents.sql", "\ufeffSELECT 1", "byte order mark"},
	} {
		t.Run(c.tool+"/"+c.says, func(t *testing.T) {
			t.Parallel()
			p := projectNamed(c.tool)
			dir := writeTree(t, t.TempDir(), p.base, p.added, map[string]string{c.file: c.text})
			require.Error(t, migrateWith(t, c.tool, dir, testutil.NewDB(t)))
			var said string
			require.True(t, run(t, Options{Dir: dir, Since: p.since, Progress: func(message string) { said += message }}).Complete())
			require.Contains(t, said, c.says)
		})
	}
}
