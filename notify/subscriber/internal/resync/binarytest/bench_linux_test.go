package binarytest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// BenchmarkResync mends 1% drift in a million rows, beside Postgres's own initial
// copy of the same table, both under the same writers. It reports the ratio of
// their times, the slowest write and the binary's peak memory.
func BenchmarkResync(b *testing.B) {
	const rows = 1_000_000
	u, f := testutil.NewPair(b)
	const ddl = `CREATE TABLE t (id bigserial PRIMARY KEY, n int NOT NULL, v text, at timestamptz DEFAULT now(), price numeric(10, 2));
	             CREATE TABLE o (id int)`
	u.Exec(ddl + `; CREATE PUBLICATION pub FOR TABLE o`)
	f.Exec(ddl)
	u.Exec(`INSERT INTO t (n, v, price) SELECT i, repeat(md5(i::text), 2), i / 100.0 FROM generate_series(1, $1::int) i`, rows)
	u.Exec(`VACUUM ANALYZE t`)
	refresh := `ALTER SUBSCRIPTION ` + f.Subscribe(u, "pub", "") + ` REFRESH PUBLICATION`
	owner := f.SubscriptionOwner()
	// The clock stops at the end of the copy, before Postgres catches up.
	states := func(unfinished string) {
		for f.Value(`SELECT count(*) FROM pg_subscription_rel WHERE srsubstate = ANY ($1::"char"[])`, unfinished) != "0" {
			time.Sleep(10 * time.Millisecond)
		}
	}

	var initial, mending, slowest time.Duration
	var pause, peak float64
	for b.Loop() {
		b.StopTimer()
		u.Exec(`ALTER PUBLICATION pub SET TABLE o`)
		owner.Exec(refresh)
		f.Exec(`TRUNCATE t`)
		u.Exec(`ALTER PUBLICATION pub ADD TABLE t`)
		writers := u.Write(2, churn(rows))
		owner.Exec(refresh)
		start := time.Now()
		states("{i,d}")
		initial += time.Since(start)
		states("{f,s}")
		writers.Stop()

		f.Exec(`DELETE FROM t WHERE id % 300 = 0; UPDATE t SET v = 'drift' WHERE id % 300 = 1;
		        INSERT INTO t (id, n) SELECT -i, 0 FROM generate_series(1, 3334) i`)
		f.Exec(`VACUUM ANALYZE t`)
		writers = u.Write(2, churn(rows))
		writers.Await(100)
		var stdout, stderr bytes.Buffer
		command := resync(b, u.URL, f.URL, "--json")
		command.Stdout, command.Stderr = &stdout, &stderr

		b.StartTimer()
		start = time.Now()
		require.NoError(b, command.Start())
		memory := make(chan float64)
		go func() { memory <- peakMegabytes(command.Process.Pid) }()
		require.NoError(b, command.Wait(), "%s", &stderr)
		mending += time.Since(start)
		b.StopTimer()

		writers.Stop()
		var result struct {
			Inserted, Updated, Deleted int
			Pause                      float64 `json:"pause_ms"`
		}
		require.NoError(b, json.Unmarshal(stdout.Bytes(), &result))
		require.InDelta(b, rows/100, result.Inserted+result.Updated+result.Deleted, 100)
		f.CatchUp(u)
		require.Equal(b, u.Checksum("t"), f.Checksum("t"))
		slowest, pause, peak = max(slowest, writers.Longest()), max(pause, result.Pause), max(peak, <-memory)
		b.StartTimer()
	}
	b.ReportMetric(initial.Seconds()/float64(b.N), "initial-copy-s")
	b.ReportMetric(float64(mending)/float64(initial), "x-initial-copy")
	b.ReportMetric(pause, "pause-ms")
	b.ReportMetric(slowest.Seconds()*1000, "slowest-write-ms")
	b.ReportMetric(peak, "peak-MB")
}

// peakMegabytes follows a process's resident high-water mark until it exits. The
// figure that wait4 gives would include this process's, from before the exec.
func peakMegabytes(pid int) float64 {
	for peak := 0.0; ; time.Sleep(5 * time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		var kilobytes float64
		if _, err := fmt.Sscan(rest, &kilobytes); err != nil {
			return peak
		}
		peak = kilobytes / 1024
	}
}
