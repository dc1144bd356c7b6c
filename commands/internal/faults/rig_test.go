package faults

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// rig is a database with tables t1 to tN, and a webhook that can be made to hang.
type rig struct {
	t        *testing.T
	db       *testutil.DB
	receiver *testutil.Receiver
	webhook  string
	// While hang is set, requests get no answer and purge nothing. hung counts them.
	hang atomic.Bool
	hung atomic.Int32
	// delay is how long each request takes, before it purges and again after.
	delay atomic.Int64
	// oids holds what each table was at the start.
	oids map[string]string
}

func newRig(t *testing.T, db *testutil.DB, tables int) *rig {
	r := &rig{t: t, db: db, receiver: testutil.NewReceiver(t), oids: map[string]string{}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if r.hang.Load() {
			_, _ = io.Copy(io.Discard, request.Body)
			r.hung.Add(1)
			<-request.Context().Done()
			return
		}
		time.Sleep(time.Duration(r.delay.Load()))
		r.receiver.ServeHTTP(w, request)
		time.Sleep(time.Duration(r.delay.Load()))
	}))
	t.Cleanup(server.Close)
	r.webhook = server.URL
	for i := 1; i <= tables; i++ {
		name := fmt.Sprint("t", i)
		db.Exec("CREATE TABLE " + name + " (id int PRIMARY KEY)")
		r.oids[name] = db.Value("SELECT $1::text::regclass::oid", name)
	}
	return r
}

func (r *rig) start(args ...string) *testutil.Process {
	return testutil.Start(r.t, slices.Concat(args[:1], []string{"--db", r.db.URL, "--webhook", "cache=" + r.webhook}, args[1:])...)
}

// tail starts one, and waits until it has its slot.
func (r *rig) tail(args ...string) *testutil.Process {
	tail := r.start(append([]string{"tail"}, args...)...)
	tail.AwaitOutput("tailing the slot", 1)
	return tail
}

// requireHonest holds at any moment: what the ledger confirms was purged.
func (r *rig) requireHonest() {
	r.t.Helper()
	if r.db.Value("SELECT to_regclass('shapedrop.ledger')") == "" {
		return
	}
	for _, id := range r.db.Rows("SELECT marker FROM shapedrop.ledger WHERE state = 'confirmed'") {
		require.True(r.t, slices.ContainsFunc(r.receiver.Purged(), func(m testutil.Received) bool { return m.ID == id }),
			"marker %s is confirmed, but was never purged", id)
	}
}

// requireWhole holds after a rerun: exactly the tables that are gone were
// purged, nothing is owed, and nothing of ours is left on the server.
func (r *rig) requireWhole() {
	r.t.Helper()
	r.requireHonest()
	for name, oid := range r.oids {
		gone := r.db.Value("SELECT count(*) FROM pg_class WHERE oid = $1::oid", oid) == "0"
		purged := slices.ContainsFunc(r.receiver.Purged(), func(m testutil.Received) bool {
			return m.Kind == "dropped" && m.Table == name && fmt.Sprint(m.RelID) == oid
		})
		require.Equal(r.t, gone, purged, "table %s: gone, purged", name)
	}
	require.Empty(r.t, r.db.Rows(`SELECT table_name FROM shapedrop.markers
		WHERE id NOT IN (SELECT marker FROM shapedrop.ledger WHERE state = 'confirmed')`), "still owed")
	r.db.Await("SELECT count(*) = 0 FROM pg_replication_slots WHERE database = current_database()")
	r.db.Await(`SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'shapedrop'`)
	require.Empty(r.t, r.db.Rows(`SELECT objid FROM pg_locks JOIN pg_database d ON d.oid = database
		WHERE locktype = 'advisory' AND datname = current_database()`))
}

// awaitBlocked waits until a backend of the program's is waiting for a lock.
func (r *rig) awaitBlocked() {
	r.db.Await(`SELECT count(*) > 0 FROM pg_stat_activity
		WHERE datname = current_database() AND application_name = 'shapedrop' AND wait_event_type = 'Lock'`)
}
