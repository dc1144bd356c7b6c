//go:build tools

package check

import (
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/sql/scratch"
)

// BenchmarkCheck times check on 200 migrations against starting a server and
// running goose's own command line on it. The two take turns, so that a busy
// machine slows both. x-goose is the ratio.
func BenchmarkCheck(b *testing.B) {
	var ups []string
	for i := range 50 {
		ups = append(ups,
			fmt.Sprintf("CREATE TABLE t%d (id bigserial PRIMARY KEY, name text NOT NULL, old int, at timestamptz DEFAULT now());", i),
			fmt.Sprintf("CREATE INDEX ON t%d (name);\nINSERT INTO t%[1]d (name) VALUES ('seed');", i),
			fmt.Sprintf("ALTER TABLE t%d ADD COLUMN note text;", i),
			fmt.Sprintf("ALTER TABLE t%d DROP COLUMN old;", i))
	}
	dir := folder(b, ups...)
	for _, pending := range []int{4, 200} {
		b.Run(fmt.Sprintf("pending=%d", pending), func(b *testing.B) {
			var plain, checked time.Duration
			for b.Loop() {
				start := time.Now()
				server, err := scratch.Start(b.Context(), scratch.Options{})
				require.NoError(b, err)
				out, err := exec.Command("goose", "-dir", dir, "postgres", server.URL("postgres"), "up").CombinedOutput()
				plain += time.Since(start)
				require.NoError(b, server.Stop())
				require.NoError(b, err, "%s", out)

				start = time.Now()
				report, err := Run(b.Context(), Options{Dir: dir, Since: new(int64(len(ups) - pending))})
				checked += time.Since(start)
				require.NoError(b, err)
				require.Len(b, report.Findings, pending/2)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(plain.Seconds()/float64(b.N), "goose-s/op")
			b.ReportMetric(checked.Seconds()/float64(b.N), "check-s/op")
			b.ReportMetric(checked.Seconds()/plain.Seconds(), "x-goose")
		})
	}
}
