package reader_test

import (
	"context"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/notify/reader"
	"github.com/shapedrop/shapedrop/notify/run"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

const (
	items = `CREATE TYPE mood AS ENUM ('sad', 'glad');
		CREATE TABLE items (id int PRIMARY KEY, qty int, note varchar(20), mood mood);
		INSERT INTO items VALUES (1, 10, 'one', 'sad'), (2, 20, 'two', 'glad');`
	publish = `CREATE PUBLICATION pub FOR TABLE items WITH (publish_via_partition_root);`
	rewrite = `ALTER TABLE items ALTER qty TYPE bigint USING qty * 100;`
)

var repair = reader.Options{Repair: true}

// fed returns a database that has had setup, with a reader of its table items.
func fed(t *testing.T, setup string) (*testutil.DB, *testutil.SlotReader) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(setup)
	return db, testutil.NewSlotReader(t, db, "items", "pub")
}

func open(t *testing.T, db *testutil.DB, config reader.Config, options reader.Options) *run.Database {
	opened, err := run.Open(db.Pool.Config().ConnConfig, run.Options{Targets: func(pool *pgxpool.Pool) ([]notify.Target, error) {
		target, err := reader.New(pool, config, options)
		return []notify.Target{target}, err
	}})
	require.NoError(t, err)
	t.Cleanup(opened.Close)
	return opened
}

// confirm runs statements, if any, as a migration, and then confirms. It gives up once the
// target has said several times that nothing reads the slot.
func confirm(t *testing.T, db *run.Database, statements string) (notify.Outcome, error) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	r := db.NewRun()
	if statements != "" {
		files := fstest.MapFS{"1_change.sql": {Data: []byte("-- +goose Up\n" + statements + "\n")}}
		_, err := r.Migrate(ctx, migrate.Options{FS: files}, (*migrate.Migrator).Up)
		require.NoError(t, err)
	}
	unread := 0
	report, err := r.Confirm(notify.WithProgress(ctx, func(message string) {
		if strings.Contains(message, "nothing is reading it now") {
			if unread++; unread == patience(t) {
				cancel()
			}
		}
	}), nil)
	return report.Targets[0], err
}

// A reader that polls is seldom seen on its slot, so only a test that expects none gives up soon.
func patience(t *testing.T) int {
	if strings.Contains(t.Name(), "NobodyReads") {
		return 3
	}
	return 12
}

func evidence(db *testutil.DB) string {
	return db.Value("SELECT string_agg(DISTINCT coalesce(evidence, state), ' ') FROM shapedrop.ledger")
}

// versions changes if any row of items is written.
func versions(db *testutil.DB) string { return db.Value("SELECT xmin FROM items ORDER BY id") }

func catchUp(db *testutil.DB, feed *testutil.SlotReader) {
	db.Await("SELECT confirmed_flush_lsn >= $2::pg_lsn FROM pg_replication_slots WHERE slot_name = $1",
		feed.Slot, db.Value("SELECT pg_current_wal_flush_lsn()"))
}

func oidOf(t *testing.T, db *testutil.DB, table string) (oid uint32) {
	require.NoError(t, db.Pool.QueryRow(t.Context(), "SELECT $1::regclass::oid", table).Scan(&oid))
	return oid
}
