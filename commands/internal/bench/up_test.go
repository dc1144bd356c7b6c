//go:build tools

package bench

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/testutil"
)

// history writes n migrations: a table, then an index and a row for it, then
// one of five changes that break its copies.
func history(b *testing.B, n int) string {
	files := map[string]string{}
	for i := range n {
		statement := []string{
			"CREATE TABLE m (id bigint PRIMARY KEY, name text NOT NULL, qty int, at timestamptz DEFAULT now());",
			"CREATE INDEX ON m (name);\nINSERT INTO m VALUES (1, 'one', 1);",
			[]string{
				"ALTER TABLE m ADD COLUMN note text;",
				"ALTER TABLE m DROP COLUMN qty;",
				"ALTER TABLE m RENAME COLUMN name TO title;",
				"ALTER TABLE m ALTER qty TYPE int USING qty * 100;",
				"DROP TABLE m ;",
			}[i/3%5],
		}[i%3]
		files[fmt.Sprintf("%05d_step.sql", i+1)] = "-- +goose Up\n" + strings.ReplaceAll(statement, " m ", fmt.Sprintf(" m%d ", i/3)) + "\n"
	}
	return testutil.Dir(b, files)
}

// upAgainstGoose times both on fresh databases of that many tables, where
// shapedrop is installed already and has a webhook confirm every marker. It
// returns how many markers a run wrote.
func upAgainstGoose(b *testing.B, rounds, tables int, dir string) (markers int) {
	cluster, hook := newCluster(b, tables), newSink(b)
	fresh := func(prepare func(db *testutil.DB)) *testutil.DB {
		db := withTables(cluster.NewDB(b), tables)
		prepare(db)
		db.Admin.Exec("CHECKPOINT")
		db.Pool.Reset()
		db.Admin.Pool.Reset()
		return db
	}
	sideBySide(b, rounds, func() time.Duration {
		db := fresh(func(*testutil.DB) {})
		return wall(b, "goose", "-dir", dir, "postgres", db.URL, "up")
	}, func() time.Duration {
		db := fresh(func(db *testutil.DB) {
			wall(b, testutil.Binary(b), "install", "--db", db.URL)
			wall(b, testutil.Binary(b), "confirm", "--db", db.URL, "--webhook", hook.url)
		})
		hook.markers.Store(0)
		took := wall(b, testutil.Binary(b), "-dir", dir, "postgres", db.URL, "up", "--webhook", hook.url)
		markers = len(db.Markers())
		require.EqualValues(b, markers, hook.markers.Load())
		return took
	})
	return markers
}

func BenchmarkUp200Migrations(b *testing.B) {
	require.Equal(b, 200/3, upAgainstGoose(b, 15, 0, history(b, 200)))
}

func BenchmarkUpYourMigrations(b *testing.B) {
	b.ReportMetric(float64(upAgainstGoose(b, 9, 0, testutil.BenchMigrations(b))), "markers")
}

func BenchmarkDropTables(b *testing.B) {
	for _, tables := range []int{500, 5000} {
		b.Run(fmt.Sprint(tables), func(b *testing.B) {
			var names []string
			for i := range tables {
				names = append(names, fmt.Sprint("t", i+1))
			}
			dir := testutil.Dir(b, map[string]string{"1_drop.sql": "-- +goose Up\nDROP TABLE " + strings.Join(names, ", ") + ";\n"})
			require.Equal(b, tables, upAgainstGoose(b, 7, tables, dir))
		})
	}
}

func BenchmarkUpWithNothingToDo(b *testing.B) {
	db, hook, dir := withTables(newCluster(b, 0).NewDB(b), 500), newSink(b), history(b, 200)
	args := []string{"-dir", dir, "postgres", db.URL, "up"}
	wall(b, testutil.Binary(b), append(args, "--webhook", hook.url)...)
	for name, targets := range map[string][]string{"no target": nil, "a webhook": {"--webhook", hook.url}} {
		b.Run(name, func(b *testing.B) {
			sideBySide(b, 51,
				func() time.Duration { return wall(b, "goose", args...) },
				func() time.Duration { return wall(b, testutil.Binary(b), append(args, targets...)...) })
		})
	}
}

// BenchmarkCaptureUnderLocks times the capture between a migration's last
// statement and its COMMIT, a connection's first included.
func BenchmarkCaptureUnderLocks(b *testing.B) {
	for _, tables := range []int{50, 5000} {
		b.Run(fmt.Sprint(tables), func(b *testing.B) {
			db := withTables(newCluster(b, 0).NewDB(b), tables)
			var (
				start   time.Time
				samples []time.Duration
			)
			migrator, err := migrate.Open(b.Context(), db.Pool.Config().ConnConfig, migrate.Options{
				FS: os.DirFS(history(b, 200*b.N)),
				Hooks: []migrate.Hook{{
					Changed: func(context.Context, *pgx.Conn) error { start = time.Now(); return nil },
					Captured: func(context.Context, *pgx.Conn, []notify.Marker) error {
						samples = append(samples, time.Since(start))
						return nil
					},
				}},
			})
			require.NoError(b, err)
			defer migrator.Close()
			_, err = migrator.Up(b.Context())
			require.NoError(b, err)
			require.Len(b, db.Markers(), 200*b.N/3)

			reportMillis(b, "first", samples[0])
			reportMillis(b, "median", quantile(samples, 0.5))
			reportMillis(b, "max", quantile(samples, 1))
		})
	}
}
