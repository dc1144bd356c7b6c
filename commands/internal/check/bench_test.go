//go:build tools

package check

import (
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/commands/internal/check/finding"
	"github.com/shapedrop/shapedrop/sql/scratch"
	"github.com/shapedrop/shapedrop/testutil"
)

func BenchmarkCheck(b *testing.B) {
	var ups []string
	for i := range 50 {
		ups = append(ups,
			fmt.Sprintf("CREATE TABLE t%d (id bigserial PRIMARY KEY, name text NOT NULL, old int, at timestamptz DEFAULT now());", i),
			fmt.Sprintf("CREATE INDEX ON t%d (name);\nINSERT INTO t%[1]d (name) VALUES ('seed');", i),
			fmt.Sprintf("ALTER TABLE t%d ADD COLUMN note text;", i),
			fmt.Sprintf("ALTER TABLE t%d DROP COLUMN old;", i))
	}
	checkAgainstGoose(b, folder(b, ups...), func(pending int, report finding.Report) {
		require.Len(b, report.Findings, pending/2)
	})
}

func BenchmarkCheckYourMigrations(b *testing.B) {
	checkAgainstGoose(b, testutil.BenchMigrations(b), func(_ int, report finding.Report) {
		require.True(b, report.Complete())
	})
}

// checkAgainstGoose times check against starting a server and running goose's
// own command line on it. The two take turns, so that a busy machine slows both.
func checkAgainstGoose(b *testing.B, dir string, verify func(pending int, report finding.Report)) {
	const rounds = 15
	files, err := readMigrations(b.Context(), dir)
	require.NoError(b, err)
	for _, pending := range []int{min(4, len(files)), len(files)} {
		b.Run(fmt.Sprintf("pending=%d", pending), func(b *testing.B) {
			var plain, checked time.Duration
			for range rounds * b.N {
				start := time.Now()
				server, err := scratch.Start(b.Context(), scratch.Options{})
				require.NoError(b, err)
				out, err := exec.Command("goose", "-dir", dir, "postgres", server.URL("postgres"), "up").CombinedOutput()
				plain += time.Since(start)
				require.NoError(b, server.Stop())
				require.NoError(b, err, "%s", out)

				start = time.Now()
				report, err := Run(b.Context(), Options{Dir: dir, Since: new(files[len(files)-pending].version - 1)})
				checked += time.Since(start)
				require.NoError(b, err)
				verify(pending, report)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(plain.Seconds()/float64(rounds*b.N), "goose-s")
			b.ReportMetric(checked.Seconds()/float64(rounds*b.N), "check-s")
			b.ReportMetric(checked.Seconds()/plain.Seconds(), "ratio")
		})
	}
}
