package sql_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestCapturesFromManyConnectionsLoseNothing(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const workers, rounds = 4, 6
	for name, way := range map[string]struct {
		open          func(testing.TB, string) *testutil.DB
		begin, ending string
	}{
		"capture":                      {installed, "BEGIN", "SELECT shapedrop.capture()"},
		"capture_transaction":          {installed, "BEGIN", "SELECT shapedrop.capture_transaction('test')"},
		"event triggers":               {triggered, "BEGIN", ""},
		"event triggers, serializable": {triggered, "BEGIN ISOLATION LEVEL SERIALIZABLE", ""},
	} {
		t.Run(name, func(t *testing.T) {
			var setup strings.Builder
			var want []string
			for i := range workers * rounds {
				fmt.Fprintf(&setup, "CREATE TABLE a%d (); CREATE TABLE b%[1]d ();", i)
				want = append(want, fmt.Sprintf("public.a%d dropped", i), fmt.Sprintf("public.b%d columns", i))
			}
			slices.Sort(want)
			db := way.open(t, setup.String())

			var group errgroup.Group
			for worker := range workers {
				conn := strict(t, db)
				group.Go(func() error {
					for round := range rounds {
						change := fmt.Sprintf("%s; DROP TABLE a%d; ALTER TABLE b%[2]d ADD n int; CREATE TABLE c%[2]d (); %s;",
							way.begin, worker*rounds+round, way.ending)
						if _, err := conn.Exec(t.Context(), change+"ROLLBACK;"+change+"COMMIT"); err != nil {
							return err
						}
					}
					return nil
				})
			}
			group.Go(func() (err error) {
				for i := 0; i < rounds && err == nil; i++ {
					_, err = sql.Capture(t.Context(), db.Pool, sql.CaptureOptions{Source: "reconcile"})
				}
				return err
			})
			require.NoError(t, group.Wait())
			marked := db.Markers()
			require.Equal(t, want, slices.Compact(slices.Clone(marked)))
			require.Empty(t, db.Rows("SELECT table_name FROM shapedrop.markers WHERE source = 'reconcile'"), "each marks its own change")
			require.Equal(t, marked, capture(t, db))
			require.Equal(t, "0", db.Value("SELECT count(*) FROM shapedrop.marked"))
		})
	}
}

// Were a capture to wait, these tests would hang: the lock is never released.
func TestCaptureDoesNotWaitForATable(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := installed(t, items+`CREATE TABLE sales (year int) PARTITION BY LIST (year); CREATE TABLE loose (year int);
		CREATE TABLE keyless (n int); CREATE PUBLICATION feed FOR TABLE sales`)
	db.Exec("ALTER TABLE items ALTER qty TYPE int USING 0; ALTER TABLE sales ATTACH PARTITION loose DEFAULT")
	run(t, db.Conn(), "BEGIN; LOCK items, sales, loose; DROP TABLE keyless")
	require.Equal(t, []string{"public.items rewritten", "public.sales children"}, capture(t, db), "what it cannot look into, it marks")
}

func TestCaptureDoesNotWaitForAnother(t *testing.T) {
	t.Parallel()
	db := installed(t, items+"CREATE TABLE other ()")
	db.Exec("ALTER TABLE items ADD note text; DROP TABLE other")
	holder := strict(t, db)
	run(t, holder, "BEGIN; SELECT shapedrop.capture()")

	run(t, strict(t, db), "BEGIN; ALTER TABLE items RENAME TO stock; SELECT shapedrop.capture_transaction('test'); COMMIT")
	require.Equal(t, []string{"public.items columns", "public.items renamed"}, db.Markers(), "a transaction marks its own change")
	want := []string{"public.items columns", "public.items renamed", "public.other dropped"}
	require.Equal(t, want, capture(t, db), "the holder may never commit")
	run(t, holder, "ROLLBACK")
	require.Equal(t, want, capture(t, db))
}

func TestRepeatableRead(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const begin = "BEGIN ISOLATION LEVEL REPEATABLE READ;"
	t.Run("a baseline that moved since the snapshot", func(t *testing.T) {
		db := installed(t, items+"CREATE TABLE other ()")
		conn := strict(t, db)
		run(t, conn, begin+"SELECT 1")
		db.Exec("ALTER TABLE items ADD note text; DROP TABLE other; SELECT shapedrop.capture()")
		run(t, conn, "DROP TABLE items; SELECT shapedrop.capture(); COMMIT")
		want := []string{"public.items columns", "public.items dropped", "public.other dropped"}
		require.Equal(t, want, slices.Compact(db.Markers()))
		require.Equal(t, want, slices.Compact(capture(t, db)))
	})
	t.Run("a marked change that is then undone", func(t *testing.T) {
		db := installed(t, items)
		conn := strict(t, db)
		run(t, conn, begin+"ALTER TABLE items RENAME TO stock; SELECT shapedrop.capture(); COMMIT")
		run(t, conn, begin+"SELECT shapedrop.capture(); COMMIT")
		require.Equal(t, []string{"public.items renamed"}, db.Markers())
		db.Exec("ALTER TABLE stock RENAME TO items")
		require.Equal(t, []string{"public.items renamed", "public.stock renamed"}, capture(t, db))
	})
}

func TestSerializableDDLCommitsUnderEventTriggers(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := triggered(t, "CREATE TABLE a (); CREATE TABLE b ()")
	first, second := strict(t, db), strict(t, db)
	run(t, first, "BEGIN ISOLATION LEVEL SERIALIZABLE; DROP TABLE a")
	run(t, second, "BEGIN ISOLATION LEVEL SERIALIZABLE; DROP TABLE b")
	run(t, first, "COMMIT")
	run(t, second, "COMMIT")
	require.Equal(t, []string{"public.a dropped", "public.b dropped"}, db.Markers())
}

func TestChangeThatCommitsDuringACaptureIsMarkedOnce(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := triggered(t, "CREATE TABLE a ()")
	compare := fmt.Sprintf("SELECT shapedrop.compare('{%s}', 'reconcile', NULL, false, false)", db.Value("SELECT 'a'::regclass::oid"))
	// Once it is compiled, it gets as far as reading the baseline before it waits.
	conn := db.Conn()
	run(t, conn, compare)
	commit := db.Begin("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; DROP TABLE a; LOCK shapedrop.baseline")

	var group errgroup.Group
	group.Go(func() error {
		_, err := conn.Exec(t.Context(), compare)
		return err
	})
	db.Await("SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'")
	commit()

	require.NoError(t, group.Wait())
	require.Equal(t, []string{"public.a dropped"}, db.Markers())
	require.Equal(t, "0", db.Value("SELECT count(*) FROM shapedrop.marked"))
}

func TestAnOpenCaptureHidesNoChange(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	t.Run("to a new table", func(t *testing.T) {
		db := installed(t, "")
		other, _ := stranger(t, db)
		commit := other.Begin("SELECT shapedrop.capture()")
		db.Exec(items)
		require.Empty(t, capture(t, db))
		db.Exec("ALTER TABLE items ALTER qty TYPE int USING 0")
		require.Equal(t, []string{"public.items rewritten"}, capture(t, db))
		commit()
		require.Equal(t, []string{"public.items rewritten"}, capture(t, db))
	})
	t.Run("to a table that both entered", func(t *testing.T) {
		db := installed(t, "")
		db.Exec(items)
		commit := db.Begin("SELECT shapedrop.capture()")
		require.Empty(t, capture(t, db))
		commit()
		db.Exec("ALTER TABLE items ADD note text")
		require.Equal(t, []string{"public.items columns"}, capture(t, db))
		require.Equal(t, "1", db.Value("SELECT count(*) FROM shapedrop.baseline"))
	})
	t.Run("back to what it saw", func(t *testing.T) {
		db := installed(t, "CREATE TABLE a ()")
		db.Exec("ALTER TABLE a RENAME TO b")
		commit := db.Begin("SELECT shapedrop.capture()")
		db.Exec("ALTER TABLE b RENAME TO c; SELECT shapedrop.capture()")
		commit()
		db.Exec("ALTER TABLE c RENAME TO b")
		require.Contains(t, capture(t, db), "public.c renamed")
		require.Equal(t, db.Markers(), capture(t, db))
	})
	t.Run("below a parent with a new name", func(t *testing.T) {
		db := installed(t, "CREATE TABLE a (); CREATE TABLE child () INHERITS (a)")
		db.Exec("ALTER TABLE a RENAME TO b")
		db.Begin("SELECT shapedrop.capture()")
		db.Exec("SELECT pg_current_xact_id(), shapedrop.capture()")
		db.Exec("DROP TABLE child; SELECT shapedrop.capture()")
		require.Contains(t, db.Markers(), "public.b children")
	})
}

func TestWhoeverLocksUsOutIsNamed(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	capturing := func(ctx context.Context, db *testutil.DB) error {
		_, err := sql.Capture(ctx, db.Pool, sql.CaptureOptions{Source: "test"})
		return err
	}
	for name, c := range map[string]struct {
		before, hold string
		work         func(context.Context, *testutil.DB) error
	}{
		"a table of ours":                   {"", "LOCK shapedrop.markers IN SHARE MODE", capturing},
		"the first capture after a restore": {`UPDATE shapedrop.state SET home = '{}'`, "SELECT shapedrop.capture()", capturing},
		"the install's lock": {"DROP PUBLICATION shapedrop", "SELECT pg_advisory_xact_lock(x'7368617065640001'::bigint)",
			func(ctx context.Context, db *testutil.DB) error {
				ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
				defer cancel()
				_, err := sql.Install(ctx, db.Pool, sql.InstallOptions{})
				return err
			}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := installed(t, items)
			db.Exec(c.before)
			holder := db.Admin.Conn()
			run(t, holder, "BEGIN; "+c.hold)
			pid := holder.PgConn().PID()
			require.ErrorContains(t, c.work(t.Context(), db), fmt.Sprintf(
				`held by pid %d of role "postgres": wait for it, or end it with SELECT pg_terminate_backend(%[1]d)`, pid))
			run(t, holder, "ROLLBACK")
			require.NoError(t, c.work(t.Context(), db))
		})
	}
}
