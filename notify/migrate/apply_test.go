package migrate_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

// countAtCommit has the table seen get the number of markers that its
// transaction can see as it commits.
const countAtCommit = `CREATE FUNCTION count_markers() RETURNS trigger LANGUAGE plpgsql AS ` +
	`'BEGIN UPDATE seen SET n = (SELECT count(*) FROM shapedrop.markers); RETURN NULL; END'; ` +
	`CREATE CONSTRAINT TRIGGER last AFTER INSERT ON seen INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION count_markers(); ` +
	`INSERT INTO seen VALUES (NULL); `

func TestMarkersCommitWithTheirMigration(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for name, file := range map[string]string{
		"goose's transaction":    up + countAtCommit + "\nDROP TABLE a;",
		"a COMMIT in the file":   up + countAtCommit + "\nDROP TABLE a;\nCOMMIT;",
		"the file's transaction": noTx + "BEGIN;\n" + countAtCommit + "\nDROP TABLE a;\nCOMMIT;",
	} {
		for _, noVersioning := range []bool{false, true} {
			t.Run(fmt.Sprint(name, noVersioning), func(t *testing.T) {
				db := shop(t)
				db.Exec("CREATE TABLE seen (n bigint)")
				_, err := open(t, db, migrate.Options{FS: folder("1_x.sql", file), NoVersioning: noVersioning}).Up(t.Context())
				require.NoError(t, err)
				require.Equal(t, "1", db.Value("SELECT n FROM seen"))
				require.Equal(t, "a|dropped|1", db.Value("SELECT table_name, kind, migration FROM shapedrop.markers"))
			})
		}
	}
}

// tracer returns a hook that notes each call, and fails the one called failAt.
func tracer(name string, calls *[]string, failAt string) migrate.Hook {
	note := func(conn *pgx.Conn, call, more string) error {
		*calls = append(*calls, fmt.Sprintf("%s %s %c%s", name, call, conn.PgConn().TxStatus(), more))
		if call == failAt {
			return errors.New("the hook failed")
		}
		return nil
	}
	return migrate.Hook{
		Before: func(_ context.Context, conn *pgx.Conn) error { return note(conn, "Before", "") },
		Statement: func(_ context.Context, conn *pgx.Conn, s migrate.Statement, run func() error) error {
			if err := note(conn, "Statement", fmt.Sprintf(" %s:%d", s.File, s.Line)); err != nil {
				return err
			}
			return run()
		},
		Changed: func(_ context.Context, conn *pgx.Conn) error { return note(conn, "Changed", "") },
		Captured: func(_ context.Context, conn *pgx.Conn, markers []notify.Marker) error {
			return note(conn, "Captured", fmt.Sprint(" ", named(markers)))
		},
		After: func(_ context.Context, conn *pgx.Conn, committed []notify.Marker, failure error) error {
			return note(conn, "After", fmt.Sprint(" ", named(committed), " failed=", failure != nil))
		},
	}
}

func TestHookOrder(t *testing.T) {
	t.Parallel()
	for file, status := range map[string]string{"\n" + up + "DROP TABLE a;": "T", noTx + "DROP TABLE a;": "I"} {
		var calls []string
		hooks := []migrate.Hook{tracer("1", &calls, ""), tracer("2", &calls, "")}
		_, err := open(t, shop(t), migrate.Options{FS: folder("1_x.sql", file), Hooks: hooks}).Up(t.Context())

		require.NoError(t, err)
		require.Equal(t, strings.ReplaceAll(`1 Before I
2 Before I
1 Statement ? 1_x.sql:3
2 Statement ? 1_x.sql:3
1 Changed ?
2 Changed ?
1 Captured ? [a dropped]
2 Captured ? [a dropped]
1 After I [a dropped] failed=false
2 After I [a dropped] failed=false`, "?", status), strings.Join(calls, "\n"))
	}
}

func TestHookFails(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for failAt, last := range map[string]string{
		"Before": "1 After", "Statement": "2 After", "Changed": "2 After", "Captured": "2 After", "After": "2 After",
	} {
		t.Run(failAt, func(t *testing.T) {
			db := shop(t)
			var calls []string
			hooks := []migrate.Hook{tracer("1", &calls, failAt), tracer("2", &calls, "")}
			files := folder("1_x.sql", up+"DROP TABLE a;", "2_y.sql", up+"DROP TABLE b;")
			_, err := open(t, db, migrate.Options{FS: files, Hooks: hooks}).Up(t.Context())

			require.ErrorContains(t, err, "the hook failed")
			if failAt == "After" {
				require.Equal(t, last+" I [a dropped] failed=true", calls[len(calls)-1])
				require.ErrorContains(t, err, "itself committed")
				require.Equal(t, "0 1", versionsOf(db))
				require.Equal(t, []string{"public.a dropped"}, db.Markers())
			} else {
				require.Equal(t, last+" I [] failed=true", calls[len(calls)-1])
				require.Equal(t, "0", versionsOf(db))
				require.Empty(t, db.Markers())
			}
		})
	}
}

func TestLockTimeout(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	lateTimeout := migrate.Hook{After: func(context.Context, *pgx.Conn, []notify.Marker, error) error {
		return &pgconn.PgError{Code: "55P03"}
	}}
	for name, c := range map[string]struct {
		file      string
		hook      migrate.Hook
		releaseAt int
		tries     int
		v, err    string
	}{
		"the lock comes free": {file: "DROP TABLE b;", releaseAt: 2, tries: 2, v: "2"},
		"it never does":       {file: "DROP TABLE b;", tries: 3, v: "1", err: "Find who holds the lock"},
		"after a COMMIT":      {file: "COMMIT;\nBEGIN;\nSET LOCAL lock_timeout = 10;\nDROP TABLE b;", tries: 1, v: "2", err: "stays done"},
		"after the migration": {hook: lateTimeout, tries: 1, v: "2", err: "itself committed"},
		"another error":       {file: "SELECT 1/0;", tries: 1, v: "1", err: "division by zero"},
	} {
		t.Run(name, func(t *testing.T) {
			db := shop(t)
			release, tries := hold(t, db, "b"), 0
			count := migrate.Hook{Before: func(context.Context, *pgx.Conn) error {
				if tries++; tries == c.releaseAt {
					release()
				}
				return nil
			}}
			_, err := open(t, db, migrate.Options{
				FS:          folder("1_x.sql", up+"UPDATE a SET v = v + 1;\n"+c.file),
				LockTimeout: 100 * time.Millisecond, LockRetries: 2, Hooks: []migrate.Hook{count, c.hook},
			}).Up(t.Context())

			if c.err == "" {
				require.NoError(t, err)
				require.Equal(t, []string{"public.b dropped"}, db.Markers())
			} else {
				require.ErrorContains(t, err, c.err)
			}
			require.Equal(t, c.tries, tries)
			require.Equal(t, c.v, db.Value("SELECT v FROM a"))
		})
	}
}

func TestCancelStopsTheStatementAndMarksWhatCommitted(t *testing.T) {
	t.Parallel()
	for header, markers := range map[string][]string{"\n" + up: nil, noTx: {"public.a dropped"}} {
		db := shop(t)
		hold(t, db, "b")
		ctx, cancel := context.WithCancel(t.Context())
		wait := upUntilBlocked(ctx, t, db, open(t, db, migrate.Options{FS: folder("1_x.sql", header+"DROP TABLE a;\nDROP TABLE b;")}))

		cancel()

		err := wait()
		require.ErrorIs(t, err, context.Canceled)
		require.Regexp(t, `^1_x.sql:4: interrupted\n[^\n]+$`, err.Error())
		require.Equal(t, "0", db.Value(blocked))
		require.Equal(t, markers, db.Markers())
	}
}

func TestAMigrationMayDropPreparedStatements(t *testing.T) {
	t.Parallel()
	for _, file := range []string{noTx + "DISCARD ALL;", up + "DEALLOCATE ALL;", up + "DO 'BEGIN EXECUTE ''deallocate all''; END';"} {
		db := shop(t)
		files := folder("1_a.sql", up+"DROP TABLE a;", "2_x.sql", file, "3_b.sql", up+"DROP TABLE b;")
		_, err := open(t, db, migrate.Options{FS: files}).Up(t.Context())

		require.NoError(t, err)
		require.Equal(t, "0 1 2 3", versionsOf(db))
		require.Equal(t, []string{"a|1", "b|3"}, db.Rows("SELECT table_name, migration FROM shapedrop.markers ORDER BY seq"))
	}
}

func TestTransactionLeftOpen(t *testing.T) {
	t.Parallel()
	for _, noVersioning := range []bool{false, true} {
		db := shop(t)
		_, err := open(t, db, migrate.Options{
			FS: folder("1_x.sql", noTx+"BEGIN;\nDROP TABLE a;"), NoVersioning: noVersioning,
		}).Up(t.Context())

		require.ErrorContains(t, err, "leaves a transaction open")
		testutil.Eventually(t, "the table's lock to go", func() bool {
			return db.Value(`SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database
				WHERE relation = 'a'::regclass AND datname = current_database()`) == "0"
		})
		require.Empty(t, db.Markers())
	}
}

func TestEventTriggers(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const rewrite = "ALTER TABLE a ALTER v TYPE int USING v * 100;\n"
	for name, file := range map[string]string{
		"in a transaction":     up + rewrite,
		"without one":          noTx + rewrite,
		"in the file's own":    noTx + "BEGIN;\n" + rewrite + "COMMIT;",
		"after a COMMIT":       up + "COMMIT;\n" + rewrite,
		"after COMMIT; BEGIN;": up + "COMMIT; BEGIN;\n" + rewrite,
	} {
		t.Run(name, func(t *testing.T) {
			db := shop(t)
			_, err := sql.Install(t.Context(), db.Pool, sql.InstallOptions{})
			require.NoError(t, err)
			_, err = sql.Install(t.Context(), db.Admin.Pool, sql.InstallOptions{EventTriggers: true})
			require.NoError(t, err)
			var calls []string
			results, err := open(t, db, migrate.Options{
				FS: folder("7_x.sql", file, "8_y.sql", noTx+"DROP TABLE b;"), Hooks: []migrate.Hook{tracer("1", &calls, "")},
			}).Up(t.Context())

			require.NoError(t, err)
			require.Equal(t, []string{"a|rewritten|7|column rewrite", "b|dropped|8|"},
				db.Rows("SELECT table_name, kind, migration, detail->>'reason' FROM shapedrop.markers ORDER BY seq"))
			require.Equal(t, []string{"a rewritten"}, named(results[0].Markers))
			require.Contains(t, calls, "1 Captured I [b dropped]")
		})
	}
}

// Above READ COMMITTED, a migration's own capture enters no new table.
func TestWhatAMigrationsCaptureLeavesIsCapturedBeforeTheNext(t *testing.T) {
	t.Parallel()
	db := shop(t)
	results, err := open(t, db, migrate.Options{FS: folder(
		"1_x.sql", up+"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;\nCREATE TABLE d AS SELECT 1 AS v;",
		"2_y.sql", up+"ALTER TABLE d ALTER v TYPE int USING v * 100;",
	)}).Up(t.Context())

	require.NoError(t, err)
	require.Equal(t, []string{"d rewritten"}, named(results[1].Markers))
}
