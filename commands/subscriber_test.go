package commands_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// withSubscribers runs shapedrop on a publisher, and requires an exit code.
func withSubscribers(t *testing.T, code int, publisher *testutil.DB, subscribers []*testutil.DB, args ...string) string {
	t.Helper()
	flags := []string{"--db", publisher.URL, "--env", "none"}
	for _, db := range subscribers {
		flags = append(flags, "--subscriber", db.SubscriptionOwner().URL)
	}
	command := exec.CommandContext(t.Context(), "shapedrop", append(flags, args...)...)
	command.Env = []string{"PATH=" + os.Getenv("PATH")}
	output, _ := command.CombinedOutput()
	t.Logf("shapedrop %s\n%s", args, output)
	require.Equal(t, code, command.ProcessState.ExitCode())
	require.NotContains(t, string(output), testutil.Password)
	return string(output)
}

var subscriberSeries = map[string]string{
	"1_create.sql": `-- +goose Up
		CREATE TABLE orders (id int PRIMARY KEY, cents int NOT NULL);
		INSERT INTO orders SELECT n, n FROM generate_series(1, 500) n;`,
	"2_backfill.sql": `-- +goose Up
		ALTER TABLE accounts ADD tier text;
		UPDATE accounts SET tier = 'tier ' || id % 3;`,
	"3_rename.sql": `-- +goose Up
		ALTER TABLE accounts RENAME TO customers;
		ALTER TABLE customers RENAME tier TO plan;`,
	"4_rewrite.sql": `-- +goose Up
		ALTER TABLE customers ALTER cents TYPE bigint USING cents * 100;`,
	"5_recreate.sql": `-- +goose Up
		DROP TABLE orders;
		CREATE TABLE orders (id int PRIMARY KEY, cents bigint NOT NULL, currency text);
		INSERT INTO orders SELECT n, -n, 'EUR' FROM generate_series(1, 50) n;`,
	"6_drop.sql": `-- +goose Up
		DROP TABLE sessions;`,
	"7_outside.sql": `-- +goose NO TRANSACTION
-- +goose Up
		ALTER TABLE orders ADD luck float8 DEFAULT random();
		CREATE INDEX CONCURRENTLY ON orders (luck);`,
}

// writeAnyTable writes to whichever of the series' tables exist just now.
func writeAnyTable(ctx context.Context, conn *pgx.Conn, random *rand.Rand) error {
	// Flat out, these writes and their replication would take up both cores.
	time.Sleep(10 * time.Millisecond)
	table := []string{"accounts", "customers", "orders", "sessions"}[random.IntN(4)]
	statement := "INSERT INTO %s AS t (id, cents) VALUES (%d, 1) ON CONFLICT (id) DO UPDATE SET cents = t.cents + 1"
	if random.IntN(4) == 0 {
		statement = "DELETE FROM %s WHERE id = %d"
	}
	_, err := conn.Exec(ctx, fmt.Sprintf(statement, table, random.IntN(3000)))
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok && failure.Code == "42P01" {
		return nil
	}
	return err
}

func TestSubscribersFollowASeriesUnderLoad(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	n := testutil.NewTopology(t)
	n.Replicate(`CREATE TABLE accounts (id int PRIMARY KEY, cents int NOT NULL); CREATE TABLE sessions (LIKE accounts INCLUDING ALL)`,
		"ALL TABLES")
	n.U.Exec(`INSERT INTO accounts SELECT n, n FROM generate_series(1, 2000) n`)
	all := []*testutil.DB{n.F, n.D, n.S}
	up := []string{"up", "--dir", testutil.Dir(t, subscriberSeries), "--repair", "--allow-drop"}
	writers := n.U.Write(3, writeAnyTable)

	require.Contains(t, withSubscribers(t, 1, n.U, all[:2], up...), "name its reader, with --subscriber")
	require.Empty(t, n.F.Value(`SELECT to_regnamespace('shapedrop')`))

	withSubscribers(t, 0, n.U, all, up...)
	writers.Await(200)
	writers.Stop()
	n.CatchUp()
	const tables = `SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1`
	require.Equal(t, []string{"customers", "goose_db_version", "orders"}, n.U.Rows(tables))
	for _, db := range all {
		require.Equal(t, n.U.Rows(tables), db.Rows(tables))
		for _, table := range n.U.Rows(tables) {
			require.Equal(t, n.U.Checksum(table), db.Admin.Checksum(table), table)
		}
		require.Empty(t, db.Rows(`SELECT nspname FROM pg_namespace WHERE nspname LIKE 'shapedrop\_%'`))
	}
	withSubscribers(t, 0, n.U, all, "confirm")
}

func TestSubscriberIsLookedAtThenRepaired(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	publisher, replica := testutil.NewPair(t)
	const ddl = `CREATE TABLE items (id int PRIMARY KEY, v int);`
	publisher.Exec(ddl + `INSERT INTO items VALUES (1, 1); CREATE PUBLICATION pub FOR TABLE items`)
	replica.Exec(ddl + `CREATE VIEW report AS SELECT id FROM items`)
	replica.Subscribe(publisher, "pub", "")
	one := []*testutil.DB{replica}
	dir := testutil.Dir(t, map[string]string{
		"1_rewrite.sql": "-- +goose Up\nALTER TABLE items ALTER v TYPE int USING v * 100;",
		"2_refused.sql": "-- +goose Up\nALTER TABLE items ALTER id TYPE bigint;",
	})

	require.Contains(t, withSubscribers(t, 3, publisher, one, "up-by-one", "--dir", dir), "shapedrop resync")
	require.Equal(t, "1", replica.Value(`SELECT v FROM items`))
	withSubscribers(t, 0, publisher, one, "confirm", "--repair")
	require.Equal(t, "100", replica.Value(`SELECT v FROM items`))

	require.Contains(t, withSubscribers(t, 1, publisher, one, "up", "--dir", dir, "--repair"), "could not follow this migration")
	require.Equal(t, "1", publisher.Value(`SELECT max(version_id) FROM goose_db_version`))

	// Another tool's new table leaves no marker.
	create := []string{"exec", "--", publisher.Cluster.BinDir() + "/psql", publisher.URL, "-c",
		`CREATE TABLE fresh (id int PRIMARY KEY); INSERT INTO fresh VALUES (7); ALTER PUBLICATION pub ADD TABLE fresh`}
	require.Contains(t, withSubscribers(t, 3, publisher, one, create...), `CREATE TABLE "public"."fresh"`)
	withSubscribers(t, 0, publisher, one, "confirm", "--repair")
	require.Equal(t, "7", replica.Admin.Value(`SELECT id FROM fresh`))
}

func TestSubscriberFlagsAreChecked(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	for want, args := range map[string][]string{
		"nothing to repair":        {"--repair"},
		"needs --repair":           {"--subscriber", db.URL, "--allow-drop"},
		"not a connection string":  {"--subscriber", "postgres://app:" + testutil.Password + "@127.0.0.1:port/db"},
		"--subscriber is empty":    {"--subscriber", ""},
		"are both known as postgr": {"--subscriber", db.URL, "--subscriber", db.Admin.URL},
	} {
		require.Contains(t, withSubscribers(t, 2, db, nil, append(args, "confirm")...), want)
	}
	// Nothing needs a subscriber's consent where no publication has all tables.
	withSubscribers(t, 0, db, nil, "install", "--subscriber", db.URL)
	require.Contains(t, withSubscribers(t, 3, db, nil, "confirm", "--subscriber", db.URL), "has no subscription")
}
