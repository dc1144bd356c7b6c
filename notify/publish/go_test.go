package publish_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/pressly/goose/v3"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/notify/publish"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestGoMigrationIsNeverStartedOver(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const (
		namesake = `CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY); ALTER PUBLICATION main ADD TABLE s.t`
		lone     = `ALTER TABLE t SET UNLOGGED`
		several  = `ALTER TABLE t ADD x int; ` + lone
	)
	for name, c := range map[string]struct {
		given, statement, want string
		outside                bool
	}{
		"one ALTER":                      {statement: lone},
		"beside a namesake":              {statement: lone, given: namesake, want: "main:s.t main:t"},
		"several statements":             {statement: several, want: "main:t"},
		"several, outside a transaction": {statement: several, outside: true},
	} {
		t.Run(name, func(t *testing.T) {
			db, calls := testutil.NewDB(t), 0
			db.Exec(publications + listed + c.given)
			up := &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
				calls++
				_, err := tx.ExecContext(ctx, c.statement)
				return err
			}}
			if c.outside {
				up = &goose.GoFunc{RunDB: func(ctx context.Context, db *sql.DB) error {
					calls++
					_, err := db.ExecContext(ctx, c.statement)
					return err
				}}
			}
			hook, err := publish.Hook(both)
			require.NoError(t, err)
			migrator, err := migrate.Open(t.Context(), db.Pool.Config().ConnConfig, migrate.Options{
				Goose: []goose.ProviderOption{goose.WithGoMigrations(goose.NewGoMigration(1, up, nil))}, Hooks: []migrate.Hook{hook},
			})
			require.NoError(t, err)
			defer migrator.Close()

			if _, err = migrator.Up(t.Context()); c.want == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, "put ALTER PUBLICATION … DROP TABLE ahead of it")
			}
			require.Equal(t, c.want, listings(db))
			require.Equal(t, 1, calls)
		})
	}
}
