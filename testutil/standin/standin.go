// Package standin is a stand-in for Electric's sync service, for tests. It
// follows sync-service 1.7.12, unhelpful parts included: it reads a real slot,
// removes shapes late and only for Electric's reasons, validates requests
// against a cache that goes stale, and can lose a write or crash. The tests
// named TestContract hold it to that, and also run against a real Electric:
// see [Either].
//
// It leaves out:
//   - subsets, server-sent events, ETags, admission limits and storage on disk
//   - Electric's parser of filters: Postgres evaluates them, and accepts more
//   - restarts: it makes no new slot after giving one up, and a waiting
//     instance never takes over
//   - moves under OR, NOT or several subqueries, where it removes the shape instead
//
// Its files:
//
//	standin.go       starting and stopping it
//	controls.go      what a test can set and inspect
//	waiting.go       a second instance, queued on the advisory lock
//	http.go          routes, error replies and DELETE
//	definition.go    validating a request's table, columns and filter
//	get.go           answering a request for a shape
//	registry.go      creating and removing shapes
//	snapshot.go      a new shape's first rows
//	log.go           a shape's messages and their offsets
//	subquery.go      shapes that depend on other shapes
//	stream.go        reading and acknowledging the slot
//	collector.go     which shapes each message of the slot reaches
//	consumer.go      what a transaction does to one shape
//	crash.go         what follows a crash
//	inspector.go     the cache of tables
//	reconciler.go    the periodic checks
//	tracker.go       which tables the publication should hold
//	configurator.go  making the publication hold them
//	sql.go           identifiers, literals and error codes
//	client.go        an application's requests, to it or to a real Electric
//	replay.go        the rows that a log leaves a client with
//	either.go        choosing between it and a real Electric
package standin

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// Secret is every stand-in's ELECTRIC_SECRET. It needs escaping in a URL, so that a
// test can look for both spellings in output.
const Secret = "hush/of electric+1"

// Options are Electric's settings. The zero value is a stock 1.7.12.
type Options struct {
	// StreamID is ELECTRIC_REPLICATION_STREAM_ID.
	StreamID string
	// Slot and Publication override the names that StreamID gives.
	Slot, Publication string
	// Version is announced, and decides which known faults are present.
	Version string
	// AllowDelete is ELECTRIC_ENABLE_INTEGRATION_TESTING.
	AllowDelete bool
	// Manual is ELECTRIC_MANUAL_TABLE_PUBLISHING.
	Manual bool
	// Temporary gives it a temporary slot with a random name. StreamID still
	// names the publication.
	Temporary bool
	// Period is that of the reconciler and of the publication check. Tests
	// that leave it at 60 s call Reconcile instead.
	Period time.Duration
	// LongPoll is how long a live request is held.
	LongPoll time.Duration
	// RemovalDelay is how long a shape is still served once Electric has decided
	// to remove it: at least this, and at most twice this. The default is 5 ms.
	// The moves of a subquery lag by as much.
	RemovalDelay time.Duration
	// FlushPeriod is how long a write to a shape's log holds the slot back. The
	// default is Electric's 1 s.
	FlushPeriod time.Duration
	// Chunk is the most rows or changes in one response. The default is 1000.
	Chunk int
}

func (o Options) withDefaults() Options {
	id := cmp.Or(o.StreamID, "default")
	if o.Temporary {
		var random [16]byte
		_, _ = rand.Read(random[:])
		o.Slot = fmt.Sprintf("electric_slot_%x", random)
	}
	o.Slot = cmp.Or(o.Slot, "electric_slot_"+id)
	o.Publication = cmp.Or(o.Publication, "electric_publication_"+id)
	o.Version = cmp.Or(o.Version, "1.7.12")
	o.Period = cmp.Or(o.Period, time.Minute)
	o.LongPoll = cmp.Or(o.LongPoll, 20*time.Second)
	o.RemovalDelay = cmp.Or(o.RemovalDelay, 5*time.Millisecond)
	o.FlushPeriod = cmp.Or(o.FlushPeriod, time.Second)
	o.Chunk = cmp.Or(o.Chunk, 1000)
	return o
}

// Electric is a running stand-in.
type Electric struct {
	Client
	// Slot and Publication are the names that it uses in Postgres.
	Slot, Publication string

	t       testing.TB
	options Options
	// Snapshots have a pool of their own, so that those waiting for a table's
	// lock cannot starve the stream.
	pool, snapshots *pgxpool.Pool
	postgres        int // the server's major version
	inspector       *inspector
	life            context.Context //nolint:containedctx // requests start work that outlives them
	stop            func()
	workers         sync.WaitGroup

	// connecting guards disconnect, which is nil while it sleeps.
	connecting sync.Mutex
	disconnect func()
	collector  collector

	// mu guards the rest. It is never held across a query or a wait.
	mu         sync.Mutex
	shapes     map[string]*shape // by handle
	identities map[string]*shape
	partitions map[name]name // each to its parent
	tracker    tracker
	removals   int // decided, and not yet done
	lastLSN    uint64
	lastHandle int64
	health     string
	deaf       bool
	stalled    bool
	crash      error
	restarts   []time.Time // of the inspector
	intercept  func(http.ResponseWriter, *http.Request, http.Handler)
	truncated  []string
	published  []string
	decoys     []string
	polled     int
}

// Start runs a stand-in on db, as the same role, until the test ends. If the
// publication exists already, that role needs only REPLICATION and SELECT.
func Start(t testing.TB, db *testutil.DB, options Options) *Electric {
	t.Helper()
	e := newElectric(t, db.URL, options.withDefaults())
	e.postgres = db.Version()
	if db.Value("SELECT count(*) FROM pg_publication WHERE pubname = $1", e.Publication) == "0" {
		create := "CREATE PUBLICATION " + pgx.Identifier{e.Publication}.Sanitize()
		if e.postgres >= 18 {
			create += " WITH (publish_generated_columns = stored)"
		}
		db.Exec(create)
	}
	if !options.Temporary {
		// Slot names are cluster-wide, so only one test at a time can have this one.
		db.Exec(`SELECT pg_create_logical_replication_slot($1::text, 'pgoutput') WHERE NOT EXISTS (
			SELECT FROM pg_replication_slots WHERE slot_name = $1::text AND database = current_database())`, e.Slot)
	}
	t.Cleanup(func() {
		e.stop()
		e.awaitSlotFree()
		db.Exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1 AND NOT temporary", e.Slot)
	})
	require.NoError(t, e.wake())
	e.workers.Go(e.runConfigurator)
	e.workers.Go(e.runChecks)
	// Electric begins with a check, which empties a publication that it may edit.
	e.locked(e.tracker.submit)
	e.awaitIdle()
	return e
}

// newElectric serves HTTP, and does nothing in Postgres yet.
func newElectric(t testing.TB, url string, options Options) *Electric {
	life, cancel := context.WithCancel(context.Background())
	e := &Electric{
		Slot:        options.Slot,
		Publication: options.Publication,
		t:           t,
		options:     options,
		pool:        testutil.Open(t, url).Pool,
		snapshots:   testutil.Open(t, url).Pool,
		life:        life,
		collector:   newCollector(),
		shapes:      map[string]*shape{},
		identities:  map[string]*shape{},
		partitions:  map[name]name{},
		tracker:     newTracker(),
		health:      "active",
	}
	e.inspector = newInspector(e.pool, e.inspectorCrashed)
	server := httptest.NewServer(http.HandlerFunc(e.serve))
	e.Client = Client{T: t, URL: server.URL, Secret: Secret}
	e.stop = sync.OnceFunc(func() {
		cancel()
		server.CloseClientConnections()
		server.Close()
		e.workers.Wait()
	})
	t.Cleanup(func() { e.stop() })
	return e
}

// Stop takes the stand-in down for good. Its slot, unless temporary, and its
// publication stay.
func (e *Electric) Stop() { e.stop() }

func (e *Electric) locked(do func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	do()
}

// pause waits, and reports false if the stand-in was stopped meanwhile.
func (e *Electric) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-e.life.Done():
		return false
	}
}

// before reports whether Options.Version is older than the one given.
func (e *Electric) before(release ...int) bool {
	var version [3]int
	_, _ = fmt.Sscanf(e.options.Version, "%d.%d.%d", &version[0], &version[1], &version[2])
	return slices.Compare(version[:], release) < 0
}
