package faults

import (
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// stop ends a tail cleanly, once it has had all confirmed.
func (r *rig) stop(tail *testutil.Process) {
	r.t.Helper()
	r.db.Await("SELECT (SELECT count(*) FROM shapedrop.markers) = (SELECT count(*) FROM shapedrop.ledger WHERE state = 'confirmed')")
	require.NoError(r.t, tail.Process.Signal(syscall.SIGTERM))
	tail.Exits(0)
}

// drop drops a table, marks it in the same transaction, and waits for the purge.
func (r *rig) drop(table string) testutil.Received {
	r.t.Helper()
	r.db.Exec("DROP TABLE " + table + "; SELECT shapedrop.capture()")
	return r.receiver.Await(r.t, table, "dropped")
}

func TestTailOutlivesARestart(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newRig(t, testutil.NewCluster(t, nil).NewDB(t), 3)
	tail := r.tail()
	r.drop("t1")

	require.NoError(t, r.db.Cluster.Restart(t.Context()))
	r.db.Pool.Reset()

	r.drop("t2")
	tail.AwaitOutput("tailing the slot", 2)
	r.drop("t3")
	r.db.Await("SELECT bool_and(lsn IS NOT NULL) FROM shapedrop.markers WHERE table_name = 't3'")
	r.stop(tail)
	r.requireWhole()
}

func TestTailOutlivesTheLossOfItsSlot(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newRig(t, testutil.NewCluster(t, map[string]string{"max_slot_wal_keep_size": "16MB"}).NewDB(t), 3)
	tail := r.tail()

	// A temporary slot is dropped by ending its connection.
	r.db.Admin.Exec("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots")
	r.drop("t1")
	tail.AwaitOutput("tailing the slot", 2)

	// It is invalidated by falling behind.
	require.NoError(t, tail.Process.Signal(syscall.SIGSTOP))
	r.db.Exec("DROP TABLE t2; SELECT shapedrop.capture()")
	for range 4 {
		r.db.Admin.Exec("SELECT pg_logical_emit_message(false, 'filler', ''), pg_switch_wal()")
	}
	checkpoint := make(chan error)
	go func() { _, err := r.db.Admin.Pool.Exec(t.Context(), "CHECKPOINT"); checkpoint <- err }()
	r.db.Await("SELECT count(*) = 0 FROM pg_replication_slots WHERE wal_status <> 'lost'")
	require.NoError(t, tail.Process.Signal(syscall.SIGCONT))
	require.NoError(t, <-checkpoint)

	r.receiver.Await(t, "t2", "dropped")
	tail.AwaitOutput("tailing the slot", 3)
	r.drop("t3")
	r.stop(tail)
	r.requireWhole()
}

func TestTailOutlivesACutAndAStall(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newRig(t, testutil.NewDB(t), 2)
	proxy := testutil.NewProxy(t, r.db)
	tail := r.tail("--db", proxy.URL)

	proxy.Cut()
	r.drop("t1")
	tail.AwaitOutput("tailing the slot", 2)

	r.db.Await("SELECT count(*) = 1 FROM shapedrop.ledger WHERE state = 'confirmed'")
	proxy.Stall()
	r.drop("t2")

	r.stop(tail)
	proxy.Cut()
	r.requireWhole()
}

func TestUpCutOffMidMigrationIsFinishedByARerun(t *testing.T) {
	t.Parallel()
	r := newRig(t, testutil.NewDB(t), 2)
	proxy := testutil.NewProxy(t, r.db)
	dir := testutil.Dir(t, map[string]string{
		"1_first.sql":  "-- +goose Up\nDROP TABLE t1;\n",
		"2_second.sql": "-- +goose Up\nDROP TABLE t2;\n" + gate + "\n",
	})
	release := r.db.Begin(gate)
	up := r.start("up", "--dir", dir, "--db", proxy.URL)
	up.AwaitOutput("applied 1_first.sql", 1)
	r.awaitBlocked()

	proxy.Cut()

	up.Exits(1)
	release()
	r.requireHonest()
	r.start("up", "--dir", dir).Exits(0)
	require.Empty(t, r.db.Value("SELECT to_regclass('t2')"))
	r.requireWhole()
}

func TestConfirmOnAStalledLineConfirmsNothing(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newRig(t, testutil.NewDB(t), 1)
	proxy := testutil.NewProxy(t, r.db)
	r.start("install").Exits(0)
	r.db.Exec("DROP TABLE t1")
	r.receiver.Answer(http.StatusAccepted)
	confirm := r.start("confirm", "--db", proxy.URL, "--confirm-timeout", "8s")
	confirm.AwaitOutput("trying again", 1)

	proxy.Stall()

	confirm.Exits(3)
	proxy.Cut()
	r.receiver.Answer(http.StatusOK)
	r.start("confirm").Exits(0)
	r.requireWhole()
}

func TestAPromotedStandbyCarriesOn(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newRig(t, testutil.NewCluster(t, nil).NewDB(t), 4)
	r.start("install").Exits(0)
	standby := r.db.Standby()
	// Both hosts are named, as a client that expects a failover does.
	both := "host=127.0.0.1,127.0.0.1 target_session_attrs=read-write sslmode=disable user=app password=" + testutil.Password +
		" dbname=" + r.db.Name + " port=" + r.db.Value("SHOW port") + "," + standby.Value("SHOW port")
	tail := r.tail("--db", both)
	r.drop("t1")
	// At the failover one marker is owed, and one change is not marked at all.
	r.receiver.Answer(http.StatusServiceUnavailable)
	r.db.Exec("DROP TABLE t2; SELECT shapedrop.capture()")
	r.db.Exec("DROP TABLE t3")
	standby.AwaitReplay(r.db)

	require.NoError(t, r.db.Cluster.Stop())
	standby.Promote()
	r.db = standby
	r.receiver.Answer(http.StatusOK)

	r.receiver.Await(t, "t2", "dropped")
	r.receiver.Await(t, "t3", "dropped")
	tail.AwaitOutput("tailing the slot", 2)
	r.drop("t4")
	r.stop(tail)
	r.requireWhole()
}

func TestAFlappingTargetGetsEverythingInTheEnd(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newRig(t, testutil.NewDB(t), 12)
	tail := r.tail()
	statuses := []int{http.StatusOK, http.StatusBadGateway, http.StatusAccepted, http.StatusFound}
	turn := 0
	for table := range r.oids {
		turn++
		r.receiver.Answer(statuses[turn%len(statuses)])
		r.db.Exec("DROP TABLE " + table + "; SELECT shapedrop.capture()")
		time.Sleep(40 * time.Millisecond)
		r.requireHonest()
	}
	r.stop(tail)
	r.requireWhole()
}
