package resync_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/testutil"
)

// A large is table t with many rows, and the means to subscribe to it anew.
type large struct {
	u, f         *testutil.DB
	rows         int
	subscription string
}

func newLarge(b *testing.B, rows int) large {
	u, f := testutil.NewPair(b)
	const ddl = `CREATE TABLE t (id bigserial PRIMARY KEY, n int NOT NULL, v text, at timestamptz DEFAULT now(), price numeric(10, 2));
	             CREATE TABLE o (id int)`
	u.Exec(ddl + `; CREATE PUBLICATION pub FOR TABLE o`)
	f.Exec(ddl)
	u.Exec(`INSERT INTO t (n, v, price) SELECT i, repeat(md5(i::text), 2), i / 100.0 FROM generate_series(1, $1::int) i`, rows)
	u.Exec(`VACUUM ANALYZE t`)
	return large{u: u, f: f, rows: rows, subscription: f.Subscribe(u, "pub", "")}
}

// initialCopy times Postgres's own copy of t, beside two writers. The clock stops
// at the end of the copy, before Postgres catches up.
func (l large) initialCopy() time.Duration {
	refresh := func(tables string) {
		l.u.Exec(`ALTER PUBLICATION pub SET TABLE ` + tables)
		l.f.SubscriptionOwner().Exec(`ALTER SUBSCRIPTION ` + l.subscription + ` REFRESH PUBLICATION`)
	}
	await := func(unfinished string) {
		for l.f.Value(`SELECT count(*) FROM pg_subscription_rel WHERE srsubstate = ANY ($1::"char"[])`, unfinished) != "0" {
			time.Sleep(10 * time.Millisecond)
		}
	}
	refresh("o")
	l.f.Exec(`TRUNCATE t`)
	writers := l.u.Write(2, churn(l.rows))
	defer writers.Stop()
	refresh("o, t")
	start := time.Now()
	await("{i,d}")
	took := time.Since(start)
	await("{f,s}")
	return took
}

// A cost is the sum of some runs' times, and the worst of their other figures.
type cost struct {
	initial, took, slowest time.Duration
	pause, peak            float64
}

// measure runs the binary beside two writers, and decodes its JSON into result.
func (c *cost) measure(b *testing.B, l large, command *exec.Cmd, result any) {
	l.f.Exec(`VACUUM ANALYZE t`)
	l.f.CatchUp(l.u)
	writers := l.u.Write(2, churn(l.rows))
	writers.Await(100)
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr

	b.StartTimer()
	start := time.Now()
	require.NoError(b, command.Start())
	memory := make(chan float64)
	go func() { memory <- peakMegabytes(command.Process.Pid) }()
	require.NoError(b, command.Wait(), "%s%s", &stdout, &stderr)
	c.took += time.Since(start)
	b.StopTimer()

	writers.Stop()
	require.NoError(b, json.Unmarshal(stdout.Bytes(), result))
	c.slowest, c.peak = max(c.slowest, writers.Longest()), max(c.peak, <-memory)
}

func (c *cost) report(b *testing.B) {
	b.ReportMetric(c.initial.Seconds()/float64(b.N), "initial-copy-s")
	b.ReportMetric(float64(c.took)/float64(c.initial), "x-initial-copy")
	b.ReportMetric(c.pause, "pause-ms")
	b.ReportMetric(c.slowest.Seconds()*1000, "slowest-write-ms")
	b.ReportMetric(c.peak, "peak-MB")
}

// BenchmarkResync mends 1% drift in a million rows, beside Postgres's own initial
// copy of the same table, both under the same writers. It reports the ratio of
// their times, the slowest write and the binary's peak memory.
func BenchmarkResync(b *testing.B) {
	l := newLarge(b, 1_000_000)
	var c cost
	for b.Loop() {
		b.StopTimer()
		c.initial += l.initialCopy()
		l.f.CatchUp(l.u)
		l.f.Exec(`DELETE FROM t WHERE id % 300 = 0; UPDATE t SET v = 'drift' WHERE id % 300 = 1;
		          INSERT INTO t (id, n) SELECT -i, 0 FROM generate_series(1, 3334) i`)
		var result struct {
			Inserted, Updated, Deleted int
			Pause                      float64 `json:"pause_ms"`
		}
		c.measure(b, l, resyncCommand(b, l.u.URL, l.f.URL, "--json"), &result)
		require.InDelta(b, l.rows/100, result.Inserted+result.Updated+result.Deleted, 100)
		l.f.CatchUp(l.u)
		require.Equal(b, l.u.Checksum("t"), l.f.Checksum("t"))
		c.pause = max(c.pause, result.Pause)
		b.StartTimer()
	}
	c.report(b)
}

// BenchmarkVerify does the same for a table that is equal. It also reports all
// the bytes that passed between the binary and the two servers.
func BenchmarkVerify(b *testing.B) {
	for _, rows := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint(rows, " rows"), func(b *testing.B) {
			l, counter := newLarge(b, rows), newTrap()
			close(counter.opened)
			args := []string{"verify", "t", "--json", "--db", counter.before(b, l.u), "--subscriber", counter.before(b, l.f)}
			var c cost
			for b.Loop() {
				b.StopTimer()
				c.initial += l.initialCopy()
				var result struct{ Copies []notify.Copy }
				c.measure(b, l, exec.CommandContext(b.Context(), testutil.Binary(b), args...), &result)
				require.Equal(b, notify.Equal, result.Copies[0].State)
				require.InEpsilon(b, rows, result.Copies[0].Rows, 0.1)
				c.pause = max(c.pause, result.Copies[0].PauseMS)
				b.StartTimer()
			}
			c.report(b)
			b.ReportMetric(float64(counter.moved.Load())/1e6/float64(b.N), "moved-MB")
		})
	}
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
