//go:build tools

package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/sql/scratch"
	"github.com/shapedrop/shapedrop/testutil"
)

func BenchmarkCheck(b *testing.B) {
	files := map[string]string{}
	for table := range 50 {
		for _, up := range []string{
			"CREATE TABLE t%d (id bigserial PRIMARY KEY, name text NOT NULL, old int, at timestamptz DEFAULT now());",
			"CREATE INDEX ON t%d (name);\nINSERT INTO t%[1]d (name) VALUES ('seed');",
			"ALTER TABLE t%d ADD COLUMN note text;",
			"ALTER TABLE t%d DROP COLUMN old;",
		} {
			files[fmt.Sprintf("%d_m.sql", len(files)+1)] = "-- +goose Up\n" + fmt.Sprintf(up, table)
		}
	}
	checkAgainstGoose(b, testutil.Dir(b, files), func(pending int, report finding.Report) bool {
		return len(report.Findings) == pending/2
	})
}

func BenchmarkCheckYourMigrations(b *testing.B) {
	checkAgainstGoose(b, testutil.BenchMigrations(b), func(_ int, report finding.Report) bool {
		return report.Complete()
	})
}

// checkAgainstGoose times check against starting a server and running goose on
// it, with the last few files pending and with all of them.
func checkAgainstGoose(b *testing.B, dir string, right func(pending int, report finding.Report) bool) {
	files, err := migrate.Files(b.Context(), os.DirFS(dir))
	require.NoError(b, err)
	binary := testutil.Binary(b)
	for _, pending := range []int{min(4, len(files)), len(files)} {
		since := fmt.Sprint(files[len(files)-pending].Version - 1)
		b.Run(fmt.Sprintf("pending=%d", pending), func(b *testing.B) {
			sideBySide(b, 31, func() time.Duration { return startAndGoose(b, dir) }, func() time.Duration {
				start := time.Now()
				out, err := exec.CommandContext(b.Context(), binary, "check", "--dir", dir, "--since", since,
					"--db=", "--json", "--fail-on", string(finding.Never)).Output()
				took := time.Since(start)
				require.NoError(b, err)
				var report finding.Report
				require.NoError(b, json.Unmarshal(out, &report))
				require.Len(b, report.Pending, pending)
				require.True(b, right(pending, report), "%s", out)
				return took
			})
		})
	}
}

// startAndGoose uses a socket, as check does. It leaves out the server's
// removal, which check's time includes.
func startAndGoose(b *testing.B, dir string) time.Duration {
	start := time.Now()
	server, err := scratch.Start(b.Context(), scratch.Options{Socket: true})
	require.NoError(b, err)
	defer func() { require.NoError(b, server.Stop()) }()
	wall(b, "goose", "-dir", dir, "postgres", server.URL("postgres"), "up")
	return time.Since(start)
}
