//go:build tools

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// BenchmarkCommitToWebhook times from the return of a marker's COMMIT to its
// arrival at a webhook, under tail.
func BenchmarkCommitToWebhook(b *testing.B) {
	for _, load := range []string{"idle", "beside pgbench"} {
		b.Run(load, func(b *testing.B) {
			db, receiver := withTables(newCluster(b, 0).NewDB(b), 50), testutil.NewReceiver(b)
			if load != "idle" {
				pgbench := filepath.Join(db.Cluster.BinDir(), "pgbench")
				wall(b, pgbench, "--initialize", "--scale", "10", db.URL)
				writers := exec.CommandContext(b.Context(), pgbench, "--client", "4", "--time", "3600", db.URL)
				require.NoError(b, writers.Start())
				defer func() { _ = writers.Process.Kill(); _ = writers.Wait() }()
				db.Await("SELECT count(*) > 1000 FROM pgbench_history")
			}
			testutil.Start(b, "tail", "--db", db.URL, "--webhook", receiver.URL).AwaitOutput("tailing the slot", 1)

			var committed, delays []time.Duration
			conn, start := db.Conn(), time.Now()
			for range 500 * b.N {
				_, err := conn.Exec(b.Context(), "SELECT shapedrop.notify('t1')")
				require.NoError(b, err)
				committed = append(committed, time.Since(start))
				time.Sleep(20 * time.Millisecond)
			}
			testutil.Eventually(b, "every marker", func() bool { return len(receiver.Purged()) == len(committed) })
			for _, request := range receiver.Requests() {
				for range request.Markers {
					delays = append(delays, request.At.Sub(start)-committed[len(delays)])
				}
			}
			reportMillis(b, "median", quantile(delays, 0.5))
			reportMillis(b, "p99", quantile(delays, 0.99))
		})
	}
}

func BenchmarkDrain100000Markers(b *testing.B) {
	const owed = 100_000
	db, hook := withTables(newCluster(b, 0).NewDB(b), 1), newSink(b)
	wall(b, testutil.Binary(b), "notify", "t1", "--db", db.URL)
	db.Exec(`INSERT INTO shapedrop.markers (kind, schema_name, table_name, relid, detail, source)
		SELECT kind, schema_name, table_name, relid, detail, source FROM shapedrop.markers, generate_series(2, $1::int)`, owed)
	db.Admin.Exec("CHECKPOINT")

	var took time.Duration
	var peak float64
	for i := range b.N {
		start := time.Now()
		confirm := testutil.Start(b, "confirm", "--db", db.URL, "--webhook", fmt.Sprint("sink", i, "=", hook.url))
		peak = max(peak, peakMegabytes(confirm))
		confirm.Exits(0)
		took += time.Since(start)
	}
	require.EqualValues(b, owed*b.N, hook.markers.Load())
	b.ReportMetric(float64(owed*b.N)/took.Seconds(), "markers/s")
	b.ReportMetric(peak, "peak-MB")
	b.ReportMetric(0, "ns/op")
}

// peakMegabytes watches a process to its end. It needs Linux, where rusage would
// report this test's own peak, which a child inherits.
func peakMegabytes(p *testutil.Process) (peak float64) {
	highWater := regexp.MustCompile(`VmHWM:\s*(\d+) kB`)
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
		if match := highWater.FindSubmatch(status); match != nil {
			kilobytes, _ := strconv.ParseFloat(string(match[1]), 64)
			peak = kilobytes * 1024 / 1e6
		}
		select {
		case <-p.Done():
			return peak
		case <-time.After(5 * time.Millisecond):
		}
	}
}
