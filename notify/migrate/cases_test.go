package migrate_test

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// folder holds the given files: a name, its text, the next name, and so on.
func folder(pairs ...string) fstest.MapFS {
	files := fstest.MapFS{}
	for i := 0; i < len(pairs); i += 2 {
		files[pairs[i]] = &fstest.MapFile{Data: []byte(pairs[i+1])}
	}
	return files
}

func open(t *testing.T, db *testutil.DB, options migrate.Options) *migrate.Migrator {
	t.Helper()
	m, err := migrate.Open(t.Context(), db.Pool.Config().ConnConfig, options)
	require.NoError(t, err)
	t.Cleanup(m.Close)
	return m
}

func TestCases(t *testing.T) {
	t.Parallel()
	for _, c := range testutil.Sample(testutil.Cases(), 20) {
		t.Run(c.Name, func(t *testing.T) {
			t.Parallel()
			db := testutil.NewDB(t)
			if db.Version() < c.Since {
				t.Skipf("needs Postgres %d", c.Since)
			}
			db.Exec(c.Setup)

			results, err := open(t, db, migrate.Options{FS: folder("7_case.sql", "-- +goose Up\n"+c.Migration)}).Up(t.Context())

			require.Equal(t, c.Fails, err != nil, "error: %v", err)
			require.Equal(t, c.Markers, db.Markers())
			require.Empty(t, db.Rows("SELECT kind FROM shapedrop.markers WHERE migration IS DISTINCT FROM 7"), "not put down to the file")
			require.Len(t, results, 1)
			require.Len(t, results[0].Markers, len(db.Rows("SELECT 1 FROM shapedrop.markers WHERE kind <> 'manual'")))
		})
	}
}

func TestAFailureAtCommitIsReportedAlone(t *testing.T) {
	t.Parallel()
	_, err := open(t, testutil.NewDB(t), migrate.Options{FS: folder("1_deferred.sql", `-- +goose Up
CREATE TABLE twice (id int UNIQUE DEFERRABLE INITIALLY DEFERRED);
INSERT INTO twice VALUES (1), (1);
`)}).Up(t.Context())

	require.EqualError(t, err, `1_deferred.sql: duplicate key value violates unique constraint "twice_id_key" (SQLSTATE 23505)`)
}
