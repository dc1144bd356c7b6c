package restream_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/restream"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestALockedRowIsComeBackToAfterAnInterruption(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain).installed()
	commit := r.Begin("SELECT FROM t WHERE id IN (1, 500) FOR SHARE; UPDATE t SET v = -1 WHERE id = 2")
	ctx, cancel := context.WithCancel(t.Context())
	_, err := restream.Run(ctx, r.Pool, r.oid("t"), restream.Options{Progress: at("rows that others have locked", func(sent int64) {
		require.EqualValues(t, 997, sent)
		r.Exec("SELECT FROM t WHERE id NOT IN (1, 2, 500) FOR UPDATE NOWAIT")
		cancel()
	})})
	require.ErrorIs(t, err, context.Canceled)
	require.False(t, r.finished(nil))

	commit()
	require.EqualValues(t, 999, r.run(restream.Options{}).Rows)
	require.Equal(t, "-1", r.Value("SELECT v FROM t WHERE id = 2"))
	r.requireCopied()
}

func TestItWaitsWhenVeryManyRowsAreLocked(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newRig(t, plain+"INSERT INTO t SELECT generate_series(1001, 30000)").installed()
	commit := r.Begin("SELECT FROM t FOR SHARE")
	r.run(restream.Options{Progress: at("rows that others have locked", func(int64) {
		require.Equal(t, "t", r.Value("SELECT cardinality(skipped) < 20001 FROM shapedrop.restreams"))
		commit()
	})})
	r.requireCopied()
}

// A foreign key's check takes FOR KEY SHARE. With a BEFORE trigger, even a silenced
// one, Postgres locks a row FOR UPDATE if a unique column is so much as named.
func TestItDoesNotWaitForForeignKeys(t *testing.T) {
	t.Parallel()
	r := newRig(t, large+"ALTER TABLE t ADD email text UNIQUE; UPDATE t SET email = id || '@example.com';"+trigger)
	defer r.Begin("SELECT FROM t FOR KEY SHARE")()
	_, err := restream.Run(t.Context(), r.Admin.Pool, r.oid("t"), restream.Options{Progress: at("waiting", func(int64) { t.Fatal("it waits") })})
	require.NoError(t, err)
	r.requireCopied()
}

func TestItGivesWayToDDL(t *testing.T) {
	t.Parallel()
	r := newRig(t, large)
	var commit func()
	lock, unlock := at("moved", func(int64) { commit = r.Begin("SET lock_timeout = '10s'; LOCK t") }), at("waiting for a lock on public.t", func(int64) { commit() })
	r.run(restream.Options{Progress: func(stage string, rows, total int64) { lock(stage, rows, total); unlock(stage, rows, total) }})
	require.NotNil(t, commit)
	r.requireCopied()
}

func TestARowThatKeepsMovingGetsItsLargeValueSent(t *testing.T) {
	t.Parallel()
	r := newRig(t, large)
	var commit func()
	steps := []func(string, int64, int64){
		after(1, func() { r.Exec("UPDATE t SET id = -id WHERE id > 950") }),
		// After the sweep's snapshot one moves again, one goes, and one moves while it is awaited.
		at("moved", func(int64) {
			r.Exec("UPDATE t SET id = 5000 WHERE id = -990; DELETE FROM t WHERE id = -980")
			commit = r.Begin("UPDATE t SET id = 6000 WHERE id = -970")
		}),
		at("rows that others have locked", func(int64) { commit(); r.Exec("VACUUM t") }),
	}
	r.run(restream.Options{Progress: func(stage string, rows, total int64) {
		for _, step := range steps {
			step(stage, rows, total)
		}
	}})
	require.Equal(t, "2", r.Value("SELECT count(*) FROM t WHERE id >= 5000"))
	r.requireCopied()
}

// The writers lock two rows in the order opposite to the restream's, and move keys.
func TestBesideWriters(t *testing.T) {
	t.Parallel()
	r := newRig(t, large+"ALTER TABLE t ADD stable int; UPDATE t SET stable = id, v = 0; CREATE INDEX ON t (stable); CREATE TABLE log (n int)").installed()
	writers := r.Write(3, func(ctx context.Context, conn *pgx.Conn, random *rand.Rand) error {
		return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			high := 2 + random.IntN(999)
			for _, row := range []int{high, 1 + random.IntN(high-1)} {
				if _, err := tx.Exec(ctx, "UPDATE t SET v = v + 1, id = -id WHERE stable = $1", row); err != nil {
					return err
				}
			}
			_, err := tx.Exec(ctx, "INSERT INTO log VALUES (2)")
			return err
		})
	})
	writers.Await(10)
	r.run(restream.Options{Progress: func(string, int64, int64) { writers.Await(20) }})
	writers.Stop()
	require.Equal(t, r.Value("SELECT sum(n) FROM log"), r.Value("SELECT sum(v) FROM t"))
	r.requireCopied()
}

// A client that a batch has to wait for could be frozen, or at the end of a slow line.
func TestNoRowIsLockedWhileTheServerWaitsForTheClient(t *testing.T) {
	t.Parallel()
	r := newRig(t, large).installed()
	config := r.Pool.Config()
	config.ConnConfig.Tracer = beforeEachQuery(func() {
		if _, err := r.Pool.Exec(t.Context(), "SELECT FROM t FOR UPDATE NOWAIT"); err != nil {
			t.Error(err)
		}
	})
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	defer pool.Close()
	_, err = restream.Run(t.Context(), pool, r.oid("t"), restream.Options{})
	require.NoError(t, err)
	r.requireCopied()
}

type beforeEachQuery func()

func (f beforeEachQuery) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	// That one is the heartbeat of the advisory lock, which runs beside the batches.
	if query.SQL != "SELECT" {
		f()
	}
	return ctx
}

func (beforeEachQuery) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestSlowRowsMakeTheBatchesSmaller(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain+`CREATE FUNCTION slow() RETURNS boolean LANGUAGE sql AS 'SELECT pg_sleep(0.1) IS NOT NULL';
		ALTER TABLE t ADD CHECK (CASE WHEN id BETWEEN 500 AND 503 THEN slow() ELSE true END)`)
	r.run(restream.Options{})
	require.Equal(t, "4", r.Value("SELECT count(DISTINCT xmin::text) FROM t WHERE id BETWEEN 500 AND 503"))
	r.requireCopied()
}

func TestLargeValuesMakeTheBatchesSmaller(t *testing.T) {
	t.Parallel()
	r := newRig(t, "CREATE TABLE t (id int PRIMARY KEY, body text); INSERT INTO t SELECT g, noise(1, 100000) FROM generate_series(1, 10) g")
	r.run(restream.Options{Progress: at("sending", func(sent int64) { require.EqualValues(t, 1, sent) })})
	r.requireCopied()
}

func TestItDoesNotChaseInserts(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain)
	result := r.run(restream.Options{Progress: func(_ string, sent, _ int64) {
		require.LessOrEqual(t, sent, int64(1000))
		r.Exec("INSERT INTO t SELECT max(id) + 1 FROM t")
	}})
	require.EqualValues(t, 1000, result.Rows)
	r.requireCopied()
}

// The application takes its locks in the worst order: a row or the parent first, then the rest.
func TestNoDeadlockFailsTheApplication(t *testing.T) {
	t.Parallel()
	r := newRig(t, partitions).installed()
	writers := r.Write(1, func(ctx context.Context, conn *pgx.Conn, random *rand.Rand) error {
		_, err := conn.Exec(ctx, fmt.Sprintf([]string{
			"UPDATE t SET v = 0 WHERE id = %d; SELECT pg_sleep(0.01); LOCK t",
			"LOCK ONLY t; SELECT %d, pg_sleep(0.01); LOCK t",
		}[random.IntN(2)], 1+random.IntN(1000)))
		return errors.Join(err, pg.Sleep(ctx, 20*time.Millisecond))
	})
	writers.Await(1)
	r.run(restream.Options{})
	writers.Stop()
	r.requireCopied()
}
