//go:build tools

package bench

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// newCluster starts a server that waits for the disk, as a real one does.
// Its lock table is the default one, unless that is too small to drop so many tables.
func newCluster(b *testing.B, dropping int) *testutil.Cluster {
	testutil.Binary(b)
	return testutil.NewCluster(b, map[string]string{
		"fsync": "on", "synchronous_commit": "on", "full_page_writes": "on",
		"shared_buffers": "512MB", "max_wal_size": "4GB", "max_connections": "100",
		"max_locks_per_transaction": fmt.Sprint(max(64, dropping/10)),
	})
}

// withTables creates tables t1 to tN, each with a key and four more columns.
func withTables(db *testutil.DB, n int) *testutil.DB {
	for first := 1; first <= n; first += 500 {
		db.Exec(fmt.Sprintf(`DO $$ BEGIN FOR i IN %d..%d LOOP
			EXECUTE format('CREATE TABLE t%%s (id bigint PRIMARY KEY, name text, qty int, price numeric, at timestamptz)', i);
			END LOOP; END $$`, first, min(first+499, n)))
	}
	db.Admin.Exec("VACUUM ANALYZE pg_class, pg_attribute, pg_index, pg_type, pg_depend")
	return db
}

// sink is a webhook that only counts markers.
type sink struct {
	url     string
	markers atomic.Int64
}

func newSink(b *testing.B) *sink {
	s := &sink{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.markers.Add(int64(bytes.Count(body, []byte(`"seq":`))))
	}))
	b.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// wall runs a program to its end, and returns how long that took.
func wall(b *testing.B, program string, args ...string) time.Duration {
	b.Helper()
	start := time.Now()
	out, err := exec.CommandContext(b.Context(), program, args...).CombinedOutput()
	took := time.Since(start)
	require.NoError(b, err, "%s", out)
	return took
}

func quantile(samples []time.Duration, q float64) time.Duration {
	return slices.Sorted(slices.Values(samples))[min(int(q*float64(len(samples))), len(samples)-1)]
}

func reportMillis(b *testing.B, name string, d time.Duration) {
	b.ReportMetric(float64(d.Microseconds())/1000, name+"-ms")
	b.ReportMetric(0, "ns/op")
}

// sideBySide runs the two in turn, swapping which goes first, and reports their medians.
func sideBySide(b *testing.B, rounds int, goose, shapedrop func() time.Duration) {
	var theirs, ours []time.Duration
	for round := range rounds * b.N {
		if round%2 == 0 {
			theirs = append(theirs, goose())
		}
		ours = append(ours, shapedrop())
		if round%2 == 1 {
			theirs = append(theirs, goose())
		}
	}
	reportMillis(b, "goose", quantile(theirs, 0.5))
	reportMillis(b, "shapedrop", quantile(ours, 0.5))
	b.ReportMetric(float64(quantile(ours, 0.5))/float64(quantile(theirs, 0.5)), "ratio")
}
