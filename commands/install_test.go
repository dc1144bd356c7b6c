package commands_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestADatabaseAtVersion1NeedsNoUpgradeToBeLookedAfter(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	files, err := filepath.Glob("../sql/migrations/001/*.sql")
	require.NoError(t, err)
	script := "SET LOCAL check_function_bodies = off;"
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		script += string(text)
	}
	db.Exec(script + `CREATE FUNCTION shapedrop.version() RETURNS integer LANGUAGE sql AS 'SELECT 1';
		CREATE PUBLICATION shapedrop FOR TABLE shapedrop.markers WITH (publish = 'insert')`)
	require.Contains(t, withSubscribers(t, 0, db, nil, "doctor"), "upgrades it to 2")
	withSubscribers(t, 0, db, nil, "markers", "--prune", "1h")
	require.Equal(t, "1", db.Value(`SELECT shapedrop.version()`))
}

func TestALockOnTheMarkersIsNamedAndConfirmsNothing(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db, hook := testutil.NewDB(t), testutil.NewReceiver(t)
	withSubscribers(t, 0, db, nil, "install")
	db.Exec(`CREATE TABLE t (id int); SELECT shapedrop.capture()`)
	db.Exec(`DROP TABLE t`)
	for _, mode := range []string{"EXCLUSIVE", "ACCESS EXCLUSIVE"} {
		commit := db.Begin(`LOCK shapedrop.markers IN ` + mode + ` MODE`)
		output := withSubscribers(t, 1, db, nil, "confirm", "--json", "--webhook", hook.URL, "--confirm-timeout", "1s")
		commit()
		var report struct {
			Confirmed bool
			Error     string
		}
		require.NoError(t, json.NewDecoder(strings.NewReader(output[strings.Index(output, "{\n"):])).Decode(&report))
		require.False(t, report.Confirmed)
		require.Contains(t, report.Error, `of role "app"`)
	}
}
