package commands_test

import (
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestTLSReachesTheReplicationConnection(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewTLSDB(t)
	db.Exec("CREATE TABLE a (id int); CREATE TABLE b (id int)")
	dir := testutil.Dir(t, map[string]string{"1_a.sql": "-- +goose Up\nDROP TABLE a;", "2_b.sql": "-- +goose Up\nDROP TABLE b;"})

	// The server takes nothing but TLS, and an LSN comes only from the slot.
	got := runIn(t, dir, nil, "shapedrop", "up-by-one", "--db", db.URL)
	require.Zero(t, got.code, got.output)
	require.Contains(t, got.output, "public.a dropped (migration 1, LSN ")

	// The slot's connection checks the certificate for itself.
	address, err := url.Parse(db.URL)
	require.NoError(t, err)
	address.RawQuery = "sslmode=verify-full"
	got = runIn(t, dir, nil, "shapedrop", "up", "--db", db.URL, "--slot-db", address.String())
	require.Zero(t, got.code, got.output)
	require.Contains(t, got.output, "certificate")
	require.Contains(t, got.output, "public.b dropped (migration 2)")
}

func TestPrismaURL(t *testing.T) {
	t.Parallel()
	got := runIn(t, t.TempDir(), nil, "shapedrop", "version", "--db", testutil.NewDB(t).URL+"&schema=public&connection_limit=1&pgbouncer=true")
	require.Equal(t, finished{0, "version 0\n"}, got)
}

func TestEnvFileSavedOnWindows(t *testing.T) {
	t.Parallel()
	dir := testutil.Dir(t, map[string]string{".env": "\ufeffGOOSE_DBSTRING=" + testutil.NewDB(t).URL + "\r\nGOOSE_DRIVER=postgres\r\n"})
	require.Equal(t, finished{0, "version 0\n"}, runIn(t, dir, nil, "shapedrop", "version"))
}

func TestEightUpsAtOnce(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	eightUps(t, db, "--db", db.URL)
}

// eightUps runs them on a database where not even shapedrop is installed.
func eightUps(t *testing.T, db *testutil.DB, flags ...string) {
	t.Helper()
	receiver := testutil.NewReceiver(t)
	dir := testutil.Dir(t, map[string]string{
		"1_create.sql": "-- +goose Up\nCREATE TABLE a (n int); INSERT INTO a VALUES (0);",
		"2_index.sql":  "-- +goose NO TRANSACTION\n-- +goose Up\nUPDATE a SET n = n + 1;\nCREATE INDEX CONCURRENTLY ON a (n);",
		"3_alter.sql":  "-- +goose Up\nUPDATE a SET n = n + 10;\nALTER TABLE a ADD note text;",
	})
	var (
		runs  [8]finished
		group sync.WaitGroup
	)
	for i := range runs {
		group.Go(func() {
			runs[i] = runIn(t, dir, nil, "shapedrop", append([]string{"up", "--webhook", receiver.URL}, flags...)...)
		})
	}
	group.Wait()

	applied := 0
	for _, run := range runs {
		require.Zero(t, run.code, run.output)
		applied += strings.Count(run.output, "applied ")
	}
	require.Equal(t, 3, applied)
	require.Equal(t, "11", db.Value("SELECT n FROM a"))
	require.NotEmpty(t, receiver.Purged())
}
