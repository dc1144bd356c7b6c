package commands_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

const shopSchema = `
	CREATE TYPE mood AS ENUM ('ok');
	CREATE TABLE items (id int PRIMARY KEY, price int, mood mood DEFAULT 'ok');
	INSERT INTO items VALUES (1, 1), (2, 2);
	CREATE TABLE events (id int PRIMARY KEY) PARTITION BY LIST (id);
	CREATE TABLE early PARTITION OF events FOR VALUES IN (1);
	CREATE TABLE late PARTITION OF events FOR VALUES IN (2);
	INSERT INTO events VALUES (1), (2);
	CREATE TABLE others (id int PRIMARY KEY)`

// shopChange is a migration, the table that it makes Electric wrong about, and
// the rows that the table has afterwards, as JSON.
type shopChange struct{ sql, table, rows string }

var shopChanges = map[string]shopChange{
	"drop": {"DROP TABLE items", "items", ""},
	"recreate": {
		"DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY, name text); INSERT INTO items VALUES (2, 'new')",
		"items", `[{"id":2,"name":"new"}]`,
	},
	"rename": {"ALTER TABLE items RENAME TO goods", "items", ""},
	"rewrite": {
		"ALTER TABLE items ALTER price TYPE int USING price * 100",
		"items", `[{"id":1,"mood":"ok","price":100},{"id":2,"mood":"ok","price":200}]`,
	},
	"detach": {"ALTER TABLE events DETACH PARTITION early", "events", `[{"id":2}]`},
	"enum label": {
		"ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'",
		"items", `[{"id":1,"mood":"fine","price":1},{"id":2,"mood":"fine","price":2}]`,
	},
}

// shop is a database with the Electric stand-in on it, and a command line for both.
type shop struct {
	t          testing.TB
	db         *testutil.DB
	electric   *standin.Electric
	dir        string
	env        []string
	migrations int
}

func newShop(t *testing.T) *shop {
	t.Helper()
	t.Parallel()
	return newShopOn(t, testutil.NewDB(t))
}

func newShopOn(t testing.TB, db *testutil.DB) *shop {
	t.Helper()
	db.Exec(shopSchema)
	s := &shop{t: t, db: db, electric: standin.Start(t, db, standin.Options{StreamID: db.Name})}
	s.connect(s.electric.URL)
	s.env = append(s.env, "SHAPEDROP_ELECTRIC_STREAM_ID="+db.Name)
	s.run(0, "install")
	return s
}

// connect points the command line at the database, and at an Electric by its URL alone.
func (s *shop) connect(electric string) {
	s.dir = s.t.TempDir()
	s.env = []string{"SHAPEDROP_DB=" + s.db.URL, "SHAPEDROP_DIR=" + s.dir, "ELECTRIC_SECRET=" + standin.Secret, "SHAPEDROP_ELECTRIC=" + electric}
}

func (s *shop) migration(sql string) {
	s.migrations++
	file := filepath.Join(s.dir, fmt.Sprintf("%05d_change.sql", s.migrations))
	require.NoError(s.t, os.WriteFile(file, []byte("-- +goose Up\n"+sql+";\n"), 0o600))
}

// shopRun is one run of the command line.
type shopRun struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
}

func (s *shop) start(args ...string) *shopRun {
	s.t.Helper()
	r := &shopRun{Cmd: exec.CommandContext(s.t.Context(), "shapedrop", args...)}
	r.Dir, r.Env, r.Stdout, r.Stderr = s.dir, append(os.Environ(), s.env...), &r.stdout, &r.stderr
	require.NoError(s.t, r.Start())
	return r
}

// finish waits for a run, requires its exit code, and returns all that it printed.
func (s *shop) finish(r *shopRun, code int) string {
	s.t.Helper()
	_ = r.Wait()
	output := r.stdout.String() + r.stderr.String()
	require.Equal(s.t, code, r.ProcessState.ExitCode(), output)
	require.NotContains(s.t, output, standin.Secret)
	require.NotContains(s.t, output, url.QueryEscape(standin.Secret))
	return output
}

func (s *shop) run(code int, args ...string) string {
	s.t.Helper()
	return s.finish(s.start(args...), code)
}

// unconfirmed runs a command that would wait in vain until the ledger has the
// note, then cuts its wait short and requires exit code 3. A short timeout would
// instead cut the work short on a loaded machine.
func (s *shop) unconfirmed(note string, args ...string) {
	s.t.Helper()
	s.db.Exec("UPDATE shapedrop.ledger SET note = NULL")
	r := s.start(args...)
	s.awaitNote(note)
	require.NoError(s.t, r.Process.Signal(os.Interrupt))
	require.Contains(s.t, s.finish(r, 3), "a purge is unconfirmed")
}

func (s *shop) awaitNote(note string) {
	s.t.Helper()
	testutil.Eventually(s.t, "the note "+note, func() bool {
		return strings.Contains(s.db.Value("SELECT note FROM shapedrop.ledger WHERE state = 'owed'"), note)
	})
}

// evidence lists, once each, the evidence in the ledger.
func (s *shop) evidence() string {
	s.t.Helper()
	return s.db.Value("SELECT DISTINCT evidence FROM shapedrop.ledger WHERE evidence IS NOT NULL ORDER BY 1")
}

// report runs a command with --json, and returns its markers.
func (s *shop) report(code int, args ...string) []notify.Entry {
	s.t.Helper()
	r := s.start(append([]string{"--json"}, args...)...)
	s.finish(r, code)
	var report struct{ Markers []notify.Entry }
	require.NoError(s.t, json.Unmarshal(r.stdout.Bytes(), &report))
	return report.Markers
}
