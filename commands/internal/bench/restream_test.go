//go:build tools

package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// BenchmarkRestream restreams a million rows, and updates them in one plain statement.
// Each starts from a new table and a checkpoint. A last round runs beside writers.
func BenchmarkRestream(b *testing.B) {
	const rows = 1_000_000
	db := newCluster(b, 0).NewDB(b)
	db.Exec("CREATE PUBLICATION pub")
	wall(b, testutil.Binary(b), "install", "--db", db.URL)
	fill := func() {
		db.Exec(fmt.Sprintf(`DROP TABLE IF EXISTS orders;
			CREATE TABLE orders AS SELECT g::bigint AS id, md5(g::text) AS name, g %% 100 AS qty, g / 100.0 AS price, now() AS at FROM generate_series(1, %d) g;
			ALTER TABLE orders ADD PRIMARY KEY (id); ALTER PUBLICATION pub ADD TABLE orders`, rows))
		db.Exec("VACUUM ANALYZE orders")
		db.Admin.Exec("CHECKPOINT")
	}
	peak := 0.0
	restream := func() time.Duration {
		start := time.Now()
		process := testutil.Start(b, "restream", "orders", "--db", db.URL)
		peak = max(peak, peakMegabytes(process))
		took := time.Since(start)
		require.Regexp(b, `orders: (99\d{4}|1000000) rows sent`, process.Exits(0).Output())
		return took
	}

	var plain, ours []time.Duration
	for range 3 * b.N {
		fill()
		start := time.Now()
		db.Exec("UPDATE orders SET qty = qty")
		plain = append(plain, time.Since(start))
		fill()
		ours = append(ours, restream())
	}
	reportMillis(b, "update", quantile(plain, 0.5))
	reportMillis(b, "restream", quantile(ours, 0.5))
	b.ReportMetric(float64(quantile(ours, 0.5))/float64(quantile(plain, 0.5)), "ratio")

	// Two writers pick rows at random, and two aim just past the last batch, at rows that the current
	// one holds. Two write to another table, and so show what the disk and the processors alone cost.
	fill()
	db.Exec("CREATE TABLE IF NOT EXISTS other AS SELECT generate_series(0, 99) AS id, 0 AS qty")
	require.Regexp(b, `about (9\d{5}|10\d{5}) rows`, testutil.Start(b, "restream", "orders", "--dry-run", "--db", db.URL).Exits(0).Output())
	write := func(table, id string) *testutil.Writers {
		writers := db.Write(2, func(ctx context.Context, conn *pgx.Conn, random *rand.Rand) error {
			_, err := conn.Exec(ctx, "UPDATE "+table+" SET qty = qty + 1 WHERE id = "+id, random.IntN(rows))
			return err
		})
		writers.Await(10)
		return writers
	}
	anywhere, elsewhere := write("orders", "$1::int"), write("other", "$1::int % 100")
	ahead := write("orders", "$1::int % 1000 + coalesce((SELECT reached[1]::int FROM shapedrop.restreams WHERE relid = 'orders'::regclass), 0)")
	restream()
	for _, writers := range []*testutil.Writers{anywhere, ahead, elsewhere} {
		writers.Stop()
	}
	reportMillis(b, "longest-write", max(anywhere.Longest(), ahead.Longest()))
	reportMillis(b, "longest-write-elsewhere", elsewhere.Longest())
	b.ReportMetric(peak, "peak-MB")
}
