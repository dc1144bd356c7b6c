//go:build tools && linux

package zero_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/realzero"
)

var mayReload = []string{"--repair", "--allow-reload"}

// rig is a database with a real Zero on it, and the built program.
type rig struct {
	*testutil.DB
	zero *realzero.Zero
	// flags name the target.
	flags []string
	dir   string
	files int
}

// isolated returns a database, or nil once the test has run in another process.
func isolated(t *testing.T) *testutil.DB {
	testutil.Slow(t)
	if t.Parallel(); !realzero.Isolate(t) {
		return nil
	}
	setenv(t, "ZERO_ADMIN_PASSWORD", realzero.Password)
	return realzero.NewDB(t)
}

// setenv is safe in a parallel test that has a process to itself.
func setenv(t *testing.T, name, value string) { require.NoError(t, os.Setenv(name, value)) }

func newRig(t *testing.T, db *testutil.DB, options realzero.Options) *rig {
	r := &rig{DB: db, zero: realzero.Start(t, db, options), dir: t.TempDir()}
	r.flags = []string{"--zero", "z=" + r.zero.URL}
	return r
}

func (r *rig) start(t *testing.T, command string, flags ...string) *testutil.Process {
	t.Helper()
	return testutil.Start(t, slices.Concat([]string{command, "--db", r.URL}, r.flags, flags)...)
}

// up runs a new migration.
func (r *rig) up(t *testing.T, statements string, flags ...string) *testutil.Process {
	t.Helper()
	r.files++
	require.NoError(t, os.WriteFile(filepath.Join(r.dir, fmt.Sprintf("%d_change.sql", r.files)), []byte("-- +goose Up\n"+statements+";\n"), 0o600))
	return r.start(t, "up", append([]string{"--dir", r.dir}, flags...)...)
}

// run is a command that names no target.
func (r *rig) run(t *testing.T, command string, args ...string) {
	t.Helper()
	testutil.Start(t, append([]string{command, "--db", r.URL}, args...)...).Exits(0)
}

// requireEqual looks at the replica once, and does not wait.
func (r *rig) requireEqual(t *testing.T) {
	t.Helper()
	replica := r.zero.Replica()
	require.Equal(t, r.zero.Published(), replica)
}

// evidence lists the words in the ledger for the tables whose names begin with prefix.
func (r *rig) evidence(prefix string) string {
	return strings.Join(r.Rows(`
		SELECT DISTINCT coalesce(evidence, 'none') FROM shapedrop.markers LEFT JOIN shapedrop.ledger ON marker = id AND target = 'z'
		WHERE starts_with(table_name, $1) ORDER BY 1`, prefix), " ")
}

// requireNoNewMarker runs a full capture, and requires that there are still that many markers.
func (r *rig) requireNoNewMarker(t *testing.T, before string) {
	t.Helper()
	require.Equal(t, "0", r.Value("SELECT shapedrop.capture()"))
	require.Equal(t, before, r.markers())
}

func (r *rig) markers() string { return r.Value("SELECT count(*) FROM shapedrop.markers") }
