package check

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestGitBase(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	root := t.TempDir()
	dir := filepath.Join(root, "db", "migrations")
	require.NoError(t, os.MkdirAll(dir, 0o700))
	git := func(args ...string) {
		out, err := exec.Command("git", append([]string{"-C", root, "-c", "user.name=t", "-c", "user.email=t@example.com",
			"-c", "commit.gpgsign=false"}, args...)...).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	write := func(name, up string) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("-- +goose Up\n"+up), 0o600))
	}
	commit := func() { git("add", "."); git("commit", "-m", "work") }

	git("init", "-b", "main")
	write("1_orders.sql", orders)
	write("2_edited.sql", "SELECT 1;\nSELECT 2;")
	write("3_tidied.sql", "select 'a';\n-- +goose Down\nSELECT 1;")
	write("4_deleted.sql", "SELECT 1;")
	write("5_excused.sql", "SELECT 1;")
	write("6_excused_once.sql", "-- shapedrop:allow migration-edited a typo\nSELECT 1;")
	commit()
	git("branch", "feature")
	write("8_merged_meanwhile.sql", "SELECT 1;")
	commit()
	git("checkout", "feature")
	write("2_edited.sql", "SELECT 1;\nSELECT 3;")
	write("3_tidied.sql", "-- why\nSELECT\n  'a';\n-- +goose Down\nSELECT 2;")
	require.NoError(t, os.Remove(filepath.Join(dir, "4_deleted.sql")))
	write("5_excused.sql", "-- shapedrop:allow migration-edited it never ran anywhere\nSELECT 2;")
	write("6_excused_once.sql", "-- shapedrop:allow migration-edited a typo\nSELECT 2;")
	write("7_committed.sql", "ALTER TABLE orders DROP COLUMN total;")
	commit()
	write("9_untracked.sql", "DROP TABLE orders;")

	report := run(t, Options{Dir: dir, GitBase: "main"})
	require.Equal(t, []string{
		"4:1 warning migration-edited", "2:3 error migration-edited", "6:3 error migration-edited",
		"7:1 warning out-of-order", "7:2 error column-dropped public.orders", "9:2 error table-dropped public.orders",
	}, brief(report.Findings))
	require.Equal(t, []string{"5:3 error migration-edited"}, brief(report.Accepted))
	require.Equal(t, "db/migrations/9_untracked.sql", only(t, report, finding.TableDropped).RepoPath)

	write("8_same_number.sql", "SELECT 1;")
	require.Contains(t, brief(run(t, Options{Dir: dir, GitBase: "main"}).Findings), "8:1 error out-of-order")

	for _, ref := range []string{"no-such-branch", "--all"} {
		_, err := Run(t.Context(), Options{Dir: dir, GitBase: ref})
		require.ErrorContains(t, err, "names no commit")
	}
}
