package publish_test

import (
	"fmt"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/notify/publish"
	"github.com/shapedrop/shapedrop/testutil"
)

// up applies those of migrations that are pending, with a fresh hook.
func up(t *testing.T, db *testutil.DB, options publish.Options, migrations ...string) (changes []publish.Change, err error) {
	t.Helper()
	options.Report = func(change publish.Change) { changes = append(changes, change) }
	hook, err := publish.Hook(options)
	if err != nil {
		return nil, err
	}
	files := fstest.MapFS{}
	for i, text := range migrations {
		files[fmt.Sprintf("%03d_step.sql", i+1)] = &fstest.MapFile{Data: []byte("-- +goose Up\n" + text + "\n")}
	}
	migrator, err := migrate.Open(t.Context(), db.Pool.Config().ConnConfig, migrate.Options{FS: files, Pool: db.Pool, Hooks: []migrate.Hook{hook}})
	require.NoError(t, err)
	defer migrator.Close()
	_, err = migrator.Up(t.Context())
	return changes, err
}
