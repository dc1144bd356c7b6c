// Package binarytest tests resync through the built binary: what it prints, what is
// left when it is killed, and what it costs.
package binarytest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/testutil"
)

// binary is built once, ahead of the tests.
var binary string

func TestMain(m *testing.M) { os.Exit(run(m)) }

func run(m *testing.M) int {
	dir, err := os.MkdirTemp("", "shapedrop-binary-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if out, err := exec.Command("go", "build", "-o", dir, "github.com/shapedrop/shapedrop").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "go build: %v\n%s", err, out)
		return 1
	}
	binary = filepath.Join(dir, "shapedrop")
	return testutil.Run(m)
}

func resync(t testing.TB, publisher, subscriber string, flags ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), binary, append([]string{"resync", "t", "--db", publisher, "--subscriber", subscriber}, flags...)...)
}

// churn updates, inserts and deletes among the first rows of t.
func churn(rows int) func(context.Context, *pgx.Conn, *rand.Rand) error {
	return func(ctx context.Context, conn *pgx.Conn, random *rand.Rand) error {
		statement := `UPDATE t SET n = n + 1 WHERE id = %d`
		switch random.IntN(8) {
		case 0:
			statement = `DELETE FROM t WHERE id = %d`
		case 1, 2:
			statement = `INSERT INTO t (n) VALUES (%d)`
		}
		_, err := conn.Exec(ctx, fmt.Sprintf(statement, 1+random.IntN(rows)))
		return err
	}
}
