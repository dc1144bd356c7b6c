//go:build linux

package realzero

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/testutil"
)

// Password is every Zero's admin password.
const Password = "s3cret-of-zero"

// Options say how a Zero is set up.
type Options struct {
	// Triggers has it connect as the superuser, and so install its event triggers. app is
	// then granted what its DDL and shapedrop need, unless NoGrants is set.
	Triggers, NoGrants bool
	// Publications are ZERO_APP_PUBLICATIONS. With none, Zero publishes schema public.
	Publications []string
	// App is ZERO_APP_ID.
	App string
	// ChangeDB is ZERO_CHANGE_DB, if that is not the upstream.
	ChangeDB *testutil.DB
}

// Zero is a zero-cache under a supervisor, which starts it again whenever it exits.
type Zero struct {
	URL string

	t            testing.TB
	db, changes  *testutil.DB
	shard        string
	node, script string
	dir          string
	env          []string
	starts       atomic.Int32
	stop         func()
}

// ports counts the Zeros. Nothing else in the namespace listens below the ephemeral ports.
var ports atomic.Int32

// NewDB is testutil.NewDB, but skips the test on a Postgres that is too old for Zero.
func NewDB(t testing.TB) *testutil.DB {
	t.Helper()
	db := testutil.NewDB(t)
	if db.Version() < 15 {
		t.Skip("Zero needs Postgres 15")
	}
	return db
}

// Start runs Zero on db until the test ends, and waits for its replica. Call Isolate first.
func Start(t testing.TB, db *testutil.DB, options Options) *Zero {
	t.Helper()
	z := Launch(t, db, options)
	z.CatchUp()
	if options.Triggers && !options.NoGrants {
		db.Admin.Exec(fmt.Sprintf(`GRANT USAGE ON SCHEMA %[1]s TO app; GRANT SELECT, UPDATE ON %[1]s."publishedSchema" TO app;
			GRANT SELECT ON %[1]s."shardConfig", %[1]s.replicas, %[1]s."versionHistory" TO app`, z.shard))
		z.changes.Admin.Exec(fmt.Sprintf(`GRANT USAGE ON SCHEMA %[1]s TO app;
			GRANT SELECT ON %[1]s."replicationState", %[1]s."replicationConfig", %[1]s.backfilling TO app`, z.cdc()))
	}
	return z
}

// Launch is Start without the waiting and the grants, for a Zero that may not come up.
func Launch(t testing.TB, db *testutil.DB, options Options) *Zero {
	t.Helper()
	if err := checkIsolated(); err != nil {
		t.Fatal(err)
	}
	port, app := strconv.Itoa(4840+10*int(ports.Add(1))), cmp.Or(options.App, "zero")
	z := &Zero{
		URL: "http://127.0.0.1:" + port, t: t, db: db, changes: cmp.Or(options.ChangeDB, db), shard: app + "_0",
		node: program(t, "zero-node"), script: program(t, "zero-cache"), dir: t.TempDir(),
	}
	upstream, changes := db, z.changes
	if options.Triggers {
		upstream, changes = db.Admin, z.changes.Admin
	}
	// Zero starts five processes, and each would compile all of its code again.
	cache, _ := os.UserCacheDir()
	z.env = []string{
		"DO_NOT_TRACK=1", "ZERO_ENABLE_TELEMETRY=false", "NODE_COMPILE_CACHE=" + filepath.Join(cache, "shapedrop-tests", "node"),
		"ZERO_UPSTREAM_DB=" + upstream.URL, "ZERO_CHANGE_DB=" + changes.URL, "ZERO_REPLICA_FILE=" + z.replica(),
		"ZERO_APP_ID=" + app, "ZERO_PORT=" + port, "ZERO_ADMIN_PASSWORD=" + Password, "ZERO_TASK_ID=" + app,
		"ZERO_QUERY_URL=http://127.0.0.1:1/", "ZERO_MUTATE_URL=http://127.0.0.1:1/",
		"ZERO_NUM_SYNC_WORKERS=1", "ZERO_CHANGE_STREAMER_STARTUP_DELAY_MS=0",
		// It would wait for a second lag report, ten seconds later, before it listens.
		"ZERO_REPLICATION_LAG_REPORT_INTERVAL_MS=0",
	}
	if options.Publications != nil {
		z.env = append(z.env, "ZERO_APP_PUBLICATIONS="+strings.Join(options.Publications, ","))
	}
	z.Resume()
	t.Cleanup(func() {
		if z.Stop(); t.Failed() {
			log := z.Log()
			t.Logf("the end of Zero's log:\n%s", log[max(0, len(log)-3000):])
		}
	})
	return z
}

func program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		t.Fatalf("%v: run .ci/run install, and put its bin folder on PATH", err)
	}
	return path
}

// Resume starts a Zero that was stopped, and does not wait for it.
func (z *Zero) Resume() {
	z.t.Helper()
	log, err := os.OpenFile(filepath.Join(z.dir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		z.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	z.stop = func() { cancel(); <-done }
	go func() {
		defer close(done)
		for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
			zero := exec.CommandContext(ctx, z.node, z.script)
			zero.Dir, zero.Env, zero.Stdout, zero.Stderr = z.dir, z.env, log, log
			// Its workers leave its process group, but they end with their PID namespace.
			zero.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL}
			z.starts.Add(1)
			fmt.Fprintln(log, "zero-cache ended:", zero.Run())
		}
		_ = log.Close()
	}()
}

// Stop kills Zero, and keeps it down.
func (z *Zero) Stop() { z.stop() }

// Starts counts how often it has been started.
func (z *Zero) Starts() int { return int(z.starts.Load()) }

// Log returns all that it has written.
func (z *Zero) Log() string {
	log, _ := os.ReadFile(filepath.Join(z.dir, "log"))
	return string(log)
}

func (z *Zero) cdc() string { return pgx.Identifier{z.shard + "/cdc"}.Sanitize() }

// CatchUp waits until the replica has applied all that has committed, and no
// backfill is left. It goes by the replica's own tables, which shapedrop cannot read.
func (z *Zero) CatchUp() {
	z.t.Helper()
	fence, _ := strconv.ParseUint(z.db.Value(`SELECT pg_logical_emit_message(true, 'test', '') - '0/0'`), 10, 64)
	testutil.Eventually(z.t, "Zero's replica to catch up", func() bool {
		conn, err := net.Dial("tcp", strings.TrimPrefix(z.URL, "http://"))
		if err != nil {
			return false
		}
		conn.Close()
		rows, err := z.query(`SELECT stateVersion FROM "_zero.replicationState"
			WHERE NOT EXISTS (SELECT 1 FROM "_zero.column_metadata" WHERE backfill IS NOT NULL)`)
		if err != nil || len(rows) == 0 {
			time.Sleep(200 * time.Millisecond)
			return false
		}
		major, _, _ := strings.Cut(rows[0]["stateVersion"].(string), ".")
		reached, _ := strconv.ParseUint(major[1:], 36, 64)
		return reached >= fence && z.db.Admin.Value(`
			SELECT count(*) > 0 FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid
			WHERE starts_with(slot_name, $1) AND state = 'streaming'`, z.shard) == "t"
	})
}
