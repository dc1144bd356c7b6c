package completion_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/completion"
	"github.com/shapedrop/shapedrop/testutil"
)

// offers has a real shell run driver, which loads ~/script and prints what Tab
// would offer at the end of $LINE, one word at the start of each line.
func offers(t *testing.T, shell, driver, line string) []string {
	t.Helper()
	db := &cli.StringFlag{Name: "db", Usage: "the database's `URL`: $(not run) \\"}
	app := &cli.App{Flags: []cli.Flag{db}, Commands: []*cli.Command{
		{Name: "up", Usage: "migrate, then purge what's stale", Flags: []cli.Flag{db, &cli.BoolFlag{Name: "dry"}}},
		{Name: "uninstall", Usage: "remove it", Flags: []cli.Flag{&cli.BoolFlag{Name: "force"}, &cli.BoolFlag{Name: "fizz", Hidden: true}}},
		{Name: "unlisted", Hidden: true},
	}}
	var script bytes.Buffer
	require.NoError(t, completion.Write(&script, shell, app))
	dir := testutil.Dir(t, map[string]string{"script": script.String(), "driver": driver})

	run := exec.CommandContext(t.Context(), shell, filepath.Join(dir, "driver"))
	run.Dir, run.Env = t.TempDir(), []string{"LINE=" + line, "HOME=" + dir, "PATH=" + os.Getenv("PATH")}
	output, err := run.CombinedOutput()
	require.NoError(t, err, "%s", output)
	words := []string{}
	for line := range strings.Lines(string(output)) {
		if fields := strings.Fields(line); len(fields) > 0 {
			words = append(words, fields[0])
		}
	}
	return words
}

func testShell(t *testing.T, shell, driver string) {
	for line, want := range map[string][]string{
		"shapedrop u":                     {"uninstall", "up"},
		"shapedrop --d":                   {"--db"},
		"shapedrop up --d":                {"--db", "--dry"},
		"shapedrop up --":                 {"--db", "--dry", "--help"},
		"shapedrop uninstall --f":         {"--force"},
		"shapedrop --db up uninstall --f": {"--force"},
		"shapedrop --db up un":            {"uninstall"},
		"shapedrop --db u":                {},
		"shapedrop up u":                  {},
		"shapedrop up -- psql --d":        {},
	} {
		require.ElementsMatch(t, want, offers(t, shell, driver, line), line)
	}
}

func TestBash(t *testing.T) {
	testShell(t, "bash", `
		source ~/script
		COMP_WORDS=($LINE); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
		_shapedrop
		printf '%s\n' "${COMPREPLY[@]}"`)
}
