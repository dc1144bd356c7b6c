package migrate_test

import (
	"context"
	dbsql "database/sql"
	"errors"
	"testing"
	"time"

	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/testutil"
)

func inGo(up, down *goose.GoFunc) migrate.Options {
	return migrate.Options{Goose: []goose.ProviderOption{goose.WithGoMigrations(goose.NewGoMigration(5, up, down))}}
}

func inTx(statement string, then error) *goose.GoFunc {
	return &goose.GoFunc{RunTx: func(ctx context.Context, tx *dbsql.Tx) error {
		_, err := tx.ExecContext(ctx, statement)
		return errors.Join(err, then)
	}}
}

func ownTx(ctx context.Context, db *dbsql.DB, statement string, end func(*dbsql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, statement); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return end(tx)
}

func TestGoMigrationInATransaction(t *testing.T) {
	t.Parallel()
	db := shop(t)
	options := inGo(inTx("DROP TABLE a", nil), inTx("DROP TABLE b", nil))
	options.FS = folder("1_first.sql", up+"ALTER TABLE c ADD n int;", "5_drop.go", "package migrations")
	m := open(t, db, options)

	results, err := m.Up(t.Context())
	require.NoError(t, err)
	require.Equal(t, "5_drop.go", results[1].Name)
	require.Equal(t, []string{"a dropped"}, named(results[1].Markers))
	require.Equal(t, []string{"1|c", "5|a"}, db.Rows("SELECT migration, table_name FROM shapedrop.markers ORDER BY seq"))

	results, err = m.Down(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"b dropped"}, named(results[0].Markers))
	require.Equal(t, "0 1", versionsOf(db))
}

func TestGoMigrationCommitsWithItsVersionAfterALeakedConnection(t *testing.T) {
	t.Parallel()
	db := shop(t)
	leak := &goose.GoFunc{RunDB: func(ctx context.Context, db *dbsql.DB) error {
		if _, err := db.ExecContext(ctx, "ALTER TABLE goose_db_version ADD CHECK (version_id <> 2)"); err != nil {
			return err
		}
		conn, err := db.Conn(ctx)
		if err == nil {
			t.Cleanup(func() { _ = conn.Close() })
		}
		return err
	}}
	_, err := open(t, db, migrate.Options{Goose: []goose.ProviderOption{goose.WithGoMigrations(
		goose.NewGoMigration(1, leak, nil), goose.NewGoMigration(2, inTx("DELETE FROM a", nil), nil),
	)}}).Up(t.Context())

	require.ErrorContains(t, err, "violates check constraint")
	require.Equal(t, "0 1", versionsOf(db))
	require.Equal(t, "1", db.Value("SELECT count(*) FROM a"))
}

func TestGoMigrationFails(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	broken := errors.New("broken")
	for name, c := range map[string]struct {
		run     *goose.GoFunc
		markers []string
	}{
		"in a transaction": {run: inTx("DROP TABLE a", broken)},
		"by panic": {run: &goose.GoFunc{RunTx: func(ctx context.Context, tx *dbsql.Tx) error {
			_, _ = tx.ExecContext(ctx, "DROP TABLE a")
			panic(broken)
		}}},
		"without a transaction": {markers: []string{"a dropped"}, run: &goose.GoFunc{RunDB: func(ctx context.Context, db *dbsql.DB) error {
			_, err := db.ExecContext(ctx, "DROP TABLE a")
			return errors.Join(err, broken)
		}}},
		"after a prepared statement": {markers: []string{"a dropped"}, run: &goose.GoFunc{RunDB: func(ctx context.Context, db *dbsql.DB) error {
			statement, err := db.PrepareContext(ctx, "DROP TABLE a")
			if err == nil {
				_, err = statement.ExecContext(ctx)
			}
			return errors.Join(err, broken)
		}}},
		"after transactions of its own": {markers: []string{"a dropped"}, run: &goose.GoFunc{RunDB: func(ctx context.Context, db *dbsql.DB) error {
			return errors.Join(ownTx(ctx, db, "DROP TABLE a", (*dbsql.Tx).Commit), ownTx(ctx, db, "DROP TABLE b", (*dbsql.Tx).Rollback), broken)
		}}},
	} {
		t.Run(name, func(t *testing.T) {
			db := shop(t)
			results, err := open(t, db, inGo(c.run, nil)).Up(t.Context())

			var failure *migrate.Error
			require.ErrorAs(t, err, &failure)
			require.ErrorContains(t, err, "broken")
			require.Equal(t, c.markers != nil, failure.Partial)
			require.Equal(t, c.markers, named(results[0].Markers))
			require.Len(t, db.Rows("SELECT 1 FROM shapedrop.markers WHERE migration = 5"), len(c.markers))
			require.Equal(t, "0", versionsOf(db))
		})
	}
}

func TestGoMigrationMarksInItsOwnTransaction(t *testing.T) {
	t.Parallel()
	db := shop(t)
	db.Exec("CREATE TABLE seen (n bigint)")
	_, err := open(t, db, inGo(&goose.GoFunc{RunDB: func(ctx context.Context, pool *dbsql.DB) error {
		return ownTx(ctx, pool, countAtCommit+"DROP TABLE a", (*dbsql.Tx).Commit)
	}}, nil)).Up(t.Context())

	require.NoError(t, err)
	require.Equal(t, "1", db.Value("SELECT n FROM seen"))
	require.Equal(t, "a|5", db.Value("SELECT table_name, migration FROM shapedrop.markers"))
}

func TestGoMigrationThatCommittedIsNotRetried(t *testing.T) {
	t.Parallel()
	db := shop(t)
	hold(t, db, "b")
	options := inGo(&goose.GoFunc{RunDB: func(ctx context.Context, db *dbsql.DB) error {
		return errors.Join(ownTx(ctx, db, "UPDATE a SET v = v + 1", (*dbsql.Tx).Commit), ownTx(ctx, db, "DROP TABLE b", (*dbsql.Tx).Commit))
	}}, nil)
	options.LockTimeout, options.LockRetries = 10*time.Millisecond, 2

	_, err := open(t, db, options).Up(t.Context())

	require.ErrorContains(t, err, "lock timeout")
	require.Equal(t, "2", db.Value("SELECT v FROM a"))
}

func TestGoMigrationArgumentsAreTypedByTheServer(t *testing.T) {
	t.Parallel()
	db := shop(t)
	db.Exec("CREATE TABLE docs (doc jsonb)")
	_, err := open(t, db, inGo(&goose.GoFunc{RunTx: func(ctx context.Context, tx *dbsql.Tx) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO docs VALUES ($1)", []byte(`{"n": 1}`))
		return errors.Join(err, tx.QueryRowContext(ctx, "INSERT INTO docs VALUES ($1) RETURNING 1", map[string]int{"n": 2}).Scan(new(int)))
	}}, nil)).Up(t.Context())

	require.NoError(t, err)
	require.Equal(t, []string{"1", "2"}, db.Rows("SELECT doc->>'n' FROM docs ORDER BY 1"))
}
