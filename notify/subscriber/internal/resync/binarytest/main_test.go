// Package binarytest tests resync and verify through the built binary: what they
// print, what is left when one is killed, and what they cost.
package binarytest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func resync(t testing.TB, publisher, subscriber string, flags ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), testutil.Binary(t), append([]string{"resync", "t", "--db", publisher, "--subscriber", subscriber}, flags...)...)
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
