package resync_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
	"github.com/shapedrop/shapedrop/testutil"
)

var runs = flag.Int("resync.runs", 2, "how many times TestUnderLoad resyncs")

// churn updates, inserts and deletes among the first rows of t. An insert that is
// applied twice stops the worker, and one that is lost leaves a row out for good.
func churn(rows int) func(context.Context, *pgx.Conn, *rand.Rand) error {
	return func(ctx context.Context, conn *pgx.Conn, random *rand.Rand) error {
		statement := `UPDATE t SET n = n + 1 WHERE id = %d`
		switch random.IntN(8) {
		case 0:
			statement = `DELETE FROM t WHERE id = %d`
		case 1, 2, 3:
			statement = `INSERT INTO t (n) VALUES (%d)`
		}
		_, err := conn.Exec(ctx, fmt.Sprintf(statement, 1+random.IntN(rows)))
		return err
	}
}

func TestUnderLoad(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const rows = 20000
	n := testutil.NewTopology(t)
	n.Replicate(`CREATE TABLE t (id bigserial PRIMARY KEY, n int NOT NULL, v text)`, "TABLE t")
	n.U.Exec(`INSERT INTO t (n, v) SELECT 0, md5(i::text) FROM generate_series(1, $1::int) i`, rows)
	n.CatchUp()
	// S has drift of its own, which a resync of F must leave alone.
	const publications = `SELECT xmin, oid FROM pg_publication UNION ALL SELECT xmin, oid FROM pg_publication_rel`
	published := n.U.Value(publications) + n.F.Value(publications)
	n.U.Exec(`INSERT INTO t VALUES (-1, 0, 'never written again')`)
	n.CatchUp()
	n.S.Exec(`UPDATE t SET v = 'only on S' WHERE id = -1`)
	sibling := n.S.Value(`SELECT xmin, v FROM t WHERE id = -1`)

	for run := range *runs {
		// F's drift reaches D. Every other run, it also stops F's worker.
		n.F.Exec(`DELETE FROM t WHERE id % 200 = $1::int`, run)
		n.F.Exec(`UPDATE t SET v = 'drift' WHERE id % 200 = $1::int + 100 OR id = -1`, run)
		n.F.Exec(`INSERT INTO t SELECT -i, 0 FROM generate_series(2, 50) i`)
		if run%2 == 1 {
			n.F.Exec(`INSERT INTO t VALUES ($1::bigint + 20, 0)`, n.U.Value(`SELECT last_value FROM t_id_seq`))
		}
		writers := n.U.Write(3, churn(rows))
		floor := rows * 3 / 4
		watcher := n.D.Write(1, func(ctx context.Context, conn *pgx.Conn, _ *rand.Rand) error {
			var count int
			if err := conn.QueryRow(ctx, `SELECT count(*) FROM t`).Scan(&count); err != nil || count >= floor {
				return err
			}
			return fmt.Errorf("D was down to %d rows", count)
		})
		writers.Await(100)

		counts, err := resync.Run(t.Context(), config(n.U), config(operator(n.F)), "public", "t", resync.Options{MaxPause: 5 * time.Second})
		require.NoError(t, err)
		require.Positive(t, min(counts.Inserted, counts.Updated, counts.Deleted))
		writers.Await(100)
		writers.Stop()
		n.CatchUp()
		watcher.Await(1)
		watcher.Stop()

		want := n.U.Checksum("t")
		require.Equal(t, want, n.F.Checksum("t"), "F, run %d", run)
		require.Equal(t, want, n.D.Checksum("t"), "D, run %d", run)
		require.Equal(t, n.U.Checksum("(SELECT * FROM t WHERE id > 0)"), n.S.Checksum("(SELECT * FROM t WHERE id > 0)"), "S, run %d", run)
		require.Equal(t, sibling, n.S.Value(`SELECT xmin, v FROM t WHERE id = -1`))
		require.Equal(t, published, n.U.Value(publications)+n.F.Value(publications))
		t.Logf("run %d: %s of %d rows, pause %s", run, changes(counts), counts.Rows, counts.Pause)
	}
}
