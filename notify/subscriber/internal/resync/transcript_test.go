package resync_test

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// TestTranscript plays each file in testdata, in which table "Order Lines" goes
// from $DATABASE_URL to $SUBSCRIBER. It has these commands:
//
//	exits CODE ARG...  run shapedrop, and require that exit code
//	subscriber QUERY   run SQL on the subscriber, and print its rows
func TestTranscript(t *testing.T) {
	t.Parallel()
	testutil.Slow(t)
	files, err := filepath.Glob("testdata/*.txtar")
	require.NoError(t, err)
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			t.Parallel()
			play(t, file)
		})
	}
}

func play(t *testing.T, file string) {
	u, f := testutil.NewPair(t)
	const ddl = `CREATE TABLE "Order Lines" (id int PRIMARY KEY, item text); CREATE TABLE empty (id int); CREATE TABLE unpublished (id int);`
	u.Exec(ddl + `INSERT INTO "Order Lines" VALUES (1, 'tea'), (2, 'milk'), (3, 'jam'); CREATE PUBLICATION pub FOR TABLE "Order Lines", empty`)
	f.Exec(ddl)
	f.Subscribe(u, "pub", "")

	testscript.Run(t, testscript.Params{
		Files: []string{file},
		Setup: func(env *testscript.Env) error {
			env.Setenv("DATABASE_URL", u.URL)
			env.Setenv("SUBSCRIBER", f.URL)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				code, err := 0, ts.Exec(testutil.Binary(t), args[1:]...)
				if exit, ok := errors.AsType[*exec.ExitError](err); ok {
					code, err = exit.ExitCode(), nil
				}
				ts.Check(err)
				if strconv.Itoa(code) != args[0] {
					ts.Fatalf("exit code %d, not %s", code, args[0])
				}
				if strings.Contains(ts.ReadFile("stdout")+ts.ReadFile("stderr"), testutil.Password) {
					ts.Fatalf("a password is in the output")
				}
			},
			"subscriber": func(ts *testscript.TestScript, _ bool, args []string) {
				fmt.Fprintln(ts.Stdout(), f.Value(args[0]))
			},
		},
	})
}
