package migrate_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/testutil"
)

const (
	up   = "-- +goose Up\n"
	noTx = "-- +goose NO TRANSACTION\n" + up
)

// shop returns a database with the tables a, b and c, of one row each.
func shop(t *testing.T) *testutil.DB {
	t.Helper()
	db := testutil.NewDB(t)
	for _, table := range []string{"a", "b", "c"} {
		db.Exec("CREATE TABLE " + table + " (id int PRIMARY KEY, v int); INSERT INTO " + table + " VALUES (1, 1)")
	}
	return db
}

func versionsOf(db *testutil.DB) string {
	return strings.Join(db.Rows("SELECT version_id FROM goose_db_version ORDER BY id"), " ")
}

func named(markers []notify.Marker) (names []string) {
	for _, marker := range markers {
		names = append(names, marker.Table+" "+string(marker.Kind))
	}
	return names
}

// hold takes a lock that keeps DDL off the table until release is called.
func hold(t *testing.T, db *testutil.DB, table string) (release func()) {
	t.Helper()
	conn := db.Conn()
	_, err := conn.Exec(t.Context(), "BEGIN; LOCK "+table+" IN ACCESS SHARE MODE")
	require.NoError(t, err)
	return func() { _, _ = conn.Exec(t.Context(), "ROLLBACK") }
}

const blocked = `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'`

// upUntilBlocked starts Up and returns once it is waiting for a table's lock.
func upUntilBlocked(ctx context.Context, t *testing.T, db *testutil.DB, m *migrate.Migrator) (wait func() error) {
	t.Helper()
	ended := make(chan error, 1)
	go func() {
		_, err := m.Up(ctx)
		ended <- err
	}()
	testutil.Eventually(t, "the migration to block", func() bool { return db.Value(blocked) == "1" })
	return func() error { return <-ended }
}
