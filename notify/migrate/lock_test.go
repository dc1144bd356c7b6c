package migrate_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestEightAtOnce(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	files := folder(
		"1_create.sql", up+"CREATE TABLE a (n int); INSERT INTO a VALUES (0);",
		"2_index.sql", noTx+"UPDATE a SET n = n + 1;\nCREATE INDEX CONCURRENTLY ON a (n);",
		"3_alter.sql", up+"UPDATE a SET n = n + 10;\nALTER TABLE a ADD note text;")
	var group errgroup.Group
	migrators := make([]*migrate.Migrator, 8)
	for i := range migrators {
		migrators[i] = open(t, db, migrate.Options{FS: files})
	}
	for _, m := range migrators {
		group.Go(func() error {
			_, err := m.Up(t.Context())
			return err
		})
	}

	require.NoError(t, group.Wait())
	require.Equal(t, "0 1 2 3", versionsOf(db))
	require.Equal(t, "11", db.Value("SELECT n FROM a"))
	require.Equal(t, "t", db.Value("SELECT indisvalid FROM pg_index WHERE indrelid = 'a'::regclass"))
	require.Contains(t, db.Markers(), "public.a columns")
}

func TestLostLockStopsTheMigration(t *testing.T) {
	t.Parallel()
	db := shop(t)
	release := hold(t, db, "b")
	m := open(t, db, migrate.Options{FS: folder("1_a.sql", up+"DROP TABLE a;", "2_b.sql", up+"DROP TABLE b;")})
	wait := upUntilBlocked(t.Context(), t, db, m)

	require.Equal(t, "t", db.Value(`SELECT pg_terminate_backend(pid) FROM pg_locks l JOIN pg_database d ON d.oid = l.database
		WHERE locktype = 'advisory' AND datname = current_database()`))

	err := wait()
	require.ErrorIs(t, err, sql.ErrLockLost)
	require.ErrorContains(t, err, "2_b.sql:2: cancelled, since another run could have started")
	require.Equal(t, "0 1", versionsOf(db))

	release()
	_, err = m.Up(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"public.a dropped", "public.b dropped"}, db.Markers())
}

func TestARunThatCouldNotMarkMigratesNothing(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := shop(t)
	_, err := sql.Install(t.Context(), db.Pool, sql.InstallOptions{})
	require.NoError(t, err)
	db.Begin("LOCK shapedrop.markers")

	results, err := open(t, db, migrate.Options{FS: folder("1_x.sql", up+"DROP TABLE a;")}).Up(t.Context())

	require.ErrorContains(t, err, `of role "app"`)
	require.Empty(t, results)
}
