package pg

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func TestTextStaysText(t *testing.T) {
	t.Parallel()
	conn := testutil.NewDB(t).Conn()
	for _, conforming := range []string{"on", "off"} {
		_, err := conn.Exec(t.Context(), "SET standard_conforming_strings = "+conforming)
		require.NoError(t, err)
		for _, text := range []string{"plain", `it's`, `a\'; SELECT '`, `"q".\`, "$1 é\n"} {
			result, err := conn.PgConn().Exec(t.Context(), "SELECT "+Literal(text)+" AS "+Ident(text)).ReadAll()
			require.NoError(t, err)
			require.Equal(t, text, string(result[0].Rows[0][0]))
			require.Equal(t, text, result[0].FieldDescriptions[0].Name)
		}
	}
}

func TestWithRollbackLeavesATransactionAsItWas(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	conn := db.Conn()
	_, err := conn.Exec(t.Context(), "BEGIN; CREATE TABLE kept (); SET LOCAL search_path = mine")
	require.NoError(t, err)
	type embedding struct{ *pgx.Conn }

	err = WithRollback(t.Context(), embedding{conn}, func(db sql.DB) error {
		_, err := db.Exec(t.Context(), "SELECT 1 / (current_setting('search_path') = 'mine')::int")
		return err
	})

	require.True(t, HasCode(err, "22012"), err)
	var path string
	require.NoError(t, conn.QueryRow(t.Context(), "SELECT current_setting('search_path') WHERE NOT EXISTS (TABLE public.kept)").Scan(&path))
	require.Equal(t, "mine", path)
}

func TestOneStallIsWaitedForOnce(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	proxy := testutil.NewProxy(t, db)
	pool := testutil.Open(t, proxy.URL).Pool
	t.Cleanup(proxy.Cut)
	var held []*pgxpool.Conn
	for range 5 {
		conn, err := pool.Acquire(t.Context())
		require.NoError(t, err)
		held = append(held, conn)
	}
	for _, conn := range held {
		conn.Release()
	}
	proxy.Stall()

	require.ErrorIs(t, within(t.Context(), 50*time.Millisecond, pool, pool.Ping), context.DeadlineExceeded)

	require.NoError(t, Promptly(t.Context(), pool, pool.Ping), "it was given another of the stalled connections")
}

func TestALockHasOneHolder(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	first, err := Acquire(t.Context(), db.Pool, 7, nil)
	require.NoError(t, err)
	defer first.Release()
	holder := db.Value("SELECT pid FROM pg_locks WHERE objid = 7 AND locktype = 'advisory'")
	require.Equal(t, "t", db.Value("SELECT backend_xmin IS NULL FROM pg_stat_activity WHERE pid = $1::int", holder))

	ctx, cancel := context.WithCancel(t.Context())
	var told string
	_, err = Acquire(ctx, db.Pool, 7, func(holder string) { told = holder; cancel() })
	held, ok := errors.AsType[*HeldError](err)
	require.True(t, ok, err)
	require.Contains(t, held.Holder, "pid "+holder)
	require.Equal(t, held.Holder, told)

	lost := first.While(t.Context(), func(ctx context.Context) {
		db.Exec("SELECT pg_terminate_backend($1::int, 60000)", holder)
		require.Error(t, first.Check())
		<-ctx.Done()
	})
	require.Error(t, lost)
	second, err := Acquire(t.Context(), db.Pool, 7, nil)
	require.NoError(t, err)
	require.NoError(t, second.While(t.Context(), func(context.Context) {}))
	require.NoError(t, second.Commit())
}
