//go:build tools && unix

package commands_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

// pgbouncer puts one in transaction mode in front of db, and returns its URL.
func pgbouncer(t *testing.T, db *testutil.DB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	port := listener.Addr().(*net.TCPAddr).Port
	require.NoError(t, listener.Close())

	// With round robin, a client that relies on its session soon finds another.
	dir := testutil.Dir(t, map[string]string{"pgbouncer.ini": fmt.Sprintf(`[databases]
pooled = host=127.0.0.1 port=%d dbname=%s user=app password=%s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 5
server_round_robin = 1
`, db.Pool.Config().ConnConfig.Port, db.Name, testutil.Password, port)})
	command := exec.Command("pgbouncer", filepath.Join(dir, "pgbouncer.ini"))
	if os.Geteuid() == 0 {
		command.Args = append(command.Args, "--user=nobody")
	}
	var log strings.Builder
	command.Stderr = &log
	require.NoError(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		if err := command.Wait(); t.Failed() {
			t.Logf("pgbouncer ended with %v:\n%s", err, &log)
		}
	})
	address := fmt.Sprintf("postgres://app@127.0.0.1:%d/pooled?sslmode=disable", port)
	pool := testutil.Open(t, address).Pool
	testutil.Eventually(t, "pgbouncer to start", func() bool { return pool.Ping(t.Context()) == nil })
	return address
}

func TestPgBouncer(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for _, direct := range []bool{false, true} {
		t.Run(fmt.Sprint("slot-db=", direct), func(t *testing.T) {
			db, receiver := testutil.NewDB(t), testutil.NewReceiver(t)
			db.Exec("CREATE TABLE a (id int); CREATE TABLE b (id int); CREATE TABLE c (id int)")
			dir := testutil.Dir(t, map[string]string{"1_a.sql": "-- +goose Up\nSET LOCAL work_mem = '8MB';\nDROP TABLE a;"})
			flags := []string{"--db", pgbouncer(t, db), "--webhook", receiver.URL}
			if direct {
				flags = append(flags, "--slot-db", db.URL)
			}
			shapedrop := func(code int, args ...string) string {
				got := runIn(t, dir, nil, "shapedrop", append(args, flags...)...)
				require.Equal(t, code, got.code, got.output)
				return got.output
			}

			output := shapedrop(0, "up", "--lock-timeout", "5s")
			require.NotContains(t, output, "changes its session")
			if direct {
				require.Contains(t, output, "public.a dropped (migration 1, LSN ")
			} else {
				require.Contains(t, output, "a slot needs a direct one")
				require.Contains(t, output, "public.a dropped (migration 1)")
			}
			require.Len(t, receiver.Purged(), 1)

			db.Exec("SELECT shapedrop.notify('b')")
			require.Contains(t, shapedrop(0, "confirm"), ": 1 marker")

			tail := exec.CommandContext(t.Context(), "shapedrop", append([]string{"tail"}, flags...)...)
			require.NoError(t, tail.Start())
			if direct {
				testutil.Eventually(t, "the slot", func() bool {
					return db.Admin.Value("SELECT count(*) FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid) "+
						"WHERE datname = current_database() AND r.state = 'streaming'") == "1"
				})
			}
			db.Exec("SELECT shapedrop.notify('c')")
			receiver.Await(t, "c", "manual")
			require.NoError(t, tail.Process.Signal(syscall.SIGTERM))
			require.NoError(t, tail.Wait())

			// Nothing of ours stays on the server connections.
			testutil.Eventually(t, "the locks to go", func() bool {
				return db.Value(`SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database
					WHERE locktype = 'advisory' AND datname = current_database()`) == "0"
			})
			pooled := testutil.Open(t, flags[1])
			for range 10 {
				require.Equal(t, "0|t", pooled.Value(`SELECT current_setting('lock_timeout'),
					coalesce(current_setting('shapedrop.quiet', true), '') = ''`))
			}
		})
	}
}

// The statements end before, while and after they are being cancelled.
func TestPgBouncerOutlivesCancelledStatements(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	pooled := testutil.Open(t, pgbouncer(t, testutil.NewDB(t)))
	config := pooled.Pool.Config().ConnConfig
	sql.CancelOnServer(config, time.Minute)

	var clients errgroup.Group
	for client := range 4 {
		clients.Go(func() error {
			conn, err := pgx.ConnectConfig(t.Context(), config)
			if err != nil {
				return err
			}
			defer conn.Close(t.Context())
			for length := client; length < 120; length += 4 {
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Millisecond)
				_, _ = conn.Exec(ctx, fmt.Sprintf("SELECT pg_sleep(%d / 4000.0)", length))
				cancel()
			}
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			if _, err := conn.Exec(ctx, "SELECT pg_sleep(3600)"); err == nil || conn.IsClosed() {
				return fmt.Errorf("the server did not cancel a long statement: %w", err)
			}
			return nil
		})
	}

	require.NoError(t, clients.Wait())
	require.Equal(t, "1", pooled.Value("SELECT 1"))
}

func TestPgBouncerEightUpsAtOnce(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	eightUps(t, db, "--db", pgbouncer(t, db))
}

func TestPgBouncerSessionState(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db, receiver := testutil.NewDB(t), testutil.NewReceiver(t)
	db.Exec("CREATE TABLE a (id int)")
	dir := testutil.Dir(t, map[string]string{
		"1_dump.sql": "-- +goose Up\nSET lock_timeout = '9s';\nSELECT pg_catalog.set_config('search_path', '', false);",
		"2_drop.sql": "-- +goose Up\nDROP TABLE a;",
	})

	got := runIn(t, dir, nil, "shapedrop", "up", "--db", pgbouncer(t, db), "--webhook", receiver.URL)

	require.Zero(t, got.code, got.output)
	require.Contains(t, got.output, "1_dump.sql:2 changes its session, through a pooler")
	require.Contains(t, got.output, "1_dump.sql:3 changes its session, through a pooler")
	require.Len(t, receiver.Purged(), 1)
}

func TestPgBouncerBeforeAPublisherWithASubscriber(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	publisher, subscriber := testutil.NewPair(t)
	const table = "CREATE TABLE a (id int PRIMARY KEY, v int);"
	publisher.Exec(table + "INSERT INTO a VALUES (1, 2); CREATE PUBLICATION main FOR TABLE a")
	subscriber.Exec(table)
	subscriber.Subscribe(publisher, "main", "")
	dir := testutil.Dir(t, map[string]string{"1_a.sql": "-- +goose Up\nALTER TABLE a ALTER v TYPE bigint USING v * 100;"})

	got := runIn(t, dir, nil, "shapedrop", "up", "--db", pgbouncer(t, publisher), "--subscriber", subscriber.Admin.URL, "--repair")

	require.Zero(t, got.code, got.output)
	require.Equal(t, "200|bigint", subscriber.Value("SELECT v, pg_typeof(v)::text FROM a"))
}
