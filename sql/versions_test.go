package sql_test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

// released holds the checksum of each version's folder in migrations/. A
// release adds a line, and no line ever changes.
var released = map[int]string{
	1: "b21f770ae2e9ab30ebad5f5270e97a5c10a95386015a6da080f6b6f0624c4694",
}

func TestReleasedMigrationsAreUnchanged(t *testing.T) {
	folders, err := os.ReadDir("migrations")
	require.NoError(t, err)
	require.Len(t, folders, sql.Version)
	require.GreaterOrEqual(t, len(released), sql.Version-1, "only the newest version can be unreleased")
	for version := range released {
		names, err := filepath.Glob(fmt.Sprintf("migrations/%03d/*", version))
		require.NoError(t, err)
		hash := sha256.New()
		for _, name := range names {
			text, err := os.ReadFile(name)
			require.NoError(t, err)
			fmt.Fprintf(hash, "%s\x00%s\x00", filepath.Base(name), strings.ReplaceAll(string(text), "\r\n", "\n"))
		}
		require.Equal(t, released[version], fmt.Sprintf("%x", hash.Sum(nil)),
			"databases that have version %d will never see an edit to it: put the change in a new folder", version)
	}
}

func TestEveryReleasedVersionUpgrades(t *testing.T) {
	const record = `SELECT m.id, m.seq, m.kind, m.schema_name, m.table_name, m.relid, m.detail, m.created_at,
			l.target, l.state, l.evidence, n.key, n.value
		FROM shapedrop.markers m JOIN shapedrop.ledger l ON l.marker = m.id JOIN shapedrop.notes n USING (target)`
	db := testutil.NewDB(t)
	db.Exec(items + "CREATE TABLE early (); CREATE TABLE late ()")
	db.Exec(sql.ScriptOfVersion1())
	require.Equal(t, 1, inspect(t, db).Version)
	db.Exec(`DROP TABLE early; SELECT shapedrop.capture(); DROP TABLE late;
				INSERT INTO shapedrop.targets (name) VALUES ('cache');
				INSERT INTO shapedrop.notes (target, key, value) VALUES ('cache', 'key', '1');
				INSERT INTO shapedrop.ledger (marker, target, state, evidence)
				SELECT id, 'cache', 'confirmed', 'acknowledged' FROM shapedrop.markers`)
	before := db.Rows(record)
	require.Len(t, before, 1)

	require.True(t, install(t, db, sql.InstallOptions{}))
	require.Equal(t, whole, inspect(t, db))
	require.Equal(t, before, db.Rows(record))
	require.Equal(t, []string{"public.early dropped", "public.late dropped"}, capture(t, db))
}
