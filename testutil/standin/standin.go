// Package standin is a stand-in for Electric's sync service, for tests. It
// follows the source of sync-service 1.7.12, unhelpful parts included: it reads
// a real slot, purges only on what Electric purges on, validates requests
// against a cache that goes stale, and refuses DELETE unless told otherwise.
//
// It leaves out what no purge depends on: subqueries, subsets, server-sent
// events, chunks and storage on disk.
//
//	standin.go    starting it, and what a test can set and inspect
//	http.go       the HTTP API
//	shapes.go     creating and removing shapes
//	stream.go     reading the slot, and what each message does to the shapes
//	inspector.go  its cache of tables
//	checks.go     its periodic checks, and the upkeep of its publication
//	client.go     an application's requests, to it or to a real Electric
package standin

import (
	"cmp"
	"context"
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
	// Period is that of the reconciler and of the publication check. Tests
	// that leave it at 60 s call Reconcile instead.
	Period time.Duration
	// LongPoll is how long a live request is held.
	LongPoll time.Duration
}

// Electric is a running stand-in.
type Electric struct {
	Client
	// Slot and Publication are the names that it uses in Postgres.
	Slot, Publication string

	t       testing.TB
	options Options
	pool    *pgxpool.Pool
	server  *httptest.Server
	life    context.Context //nolint:containedctx // a request can wake the stream, which outlives it
	stop    func()
	workers sync.WaitGroup
	// recheck asks for a publication check. Electric runs one whenever the set of
	// tables with shapes changes.
	recheck chan struct{}

	// work serialises what changes shapes: creation, the stream and the checks.
	work      sync.Mutex
	relations map[uint32]relation

	mu         sync.Mutex
	shapes     map[string]*shape
	inspected  map[name]*table
	lastLSN    uint64
	lastHandle int64
	health     string
	deaf       bool
	stalled    bool
	disconnect func()
	intercept  func(http.ResponseWriter, *http.Request, http.Handler)
	truncated  []string
	published  []string
	polled     int
}

// Start runs a stand-in on db, as the same role, until the test ends.
func Start(t testing.TB, db *testutil.DB, options Options) *Electric {
	t.Helper()
	options.Version = cmp.Or(options.Version, "1.7.12")
	options.Period = cmp.Or(options.Period, time.Minute)
	options.LongPoll = cmp.Or(options.LongPoll, 20*time.Second)
	id := cmp.Or(options.StreamID, "default")
	e := &Electric{
		Slot:        cmp.Or(options.Slot, "electric_slot_"+id),
		Publication: cmp.Or(options.Publication, "electric_publication_"+id),
		t:           t,
		options:     options,
		pool:        testutil.Open(t, db.URL).Pool,
		recheck:     make(chan struct{}, 1),
		relations:   map[uint32]relation{},
		shapes:      map[string]*shape{},
		inspected:   map[name]*table{},
		health:      "active",
	}
	db.Exec("CREATE PUBLICATION " + pgx.Identifier{e.Publication}.Sanitize())
	// Slot names are cluster-wide, so only one test at a time can have this one.
	db.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", e.Slot)

	life, cancel := context.WithCancel(context.Background())
	e.life = life
	e.server = httptest.NewServer(http.HandlerFunc(e.serve))
	e.Client = Client{T: t, URL: e.server.URL, Secret: Secret}
	e.stop = sync.OnceFunc(func() {
		cancel()
		e.server.CloseClientConnections()
		e.server.Close()
		e.workers.Wait()
	})
	t.Cleanup(func() {
		e.stop()
		e.awaitSlotFree()
		db.Exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1", e.Slot)
	})
	require.NoError(t, e.wake())
	e.workers.Go(func() { e.check(life) })
	return e
}

// Stop takes the stand-in down for good. Its slot and publication stay.
func (e *Electric) Stop() { e.stop() }

// Sleep closes the replication connection, as ELECTRIC_REPLICATION_IDLE_TIMEOUT
// does. Health still says active, and the next shape request wakes it.
func (e *Electric) Sleep() {
	e.mu.Lock()
	disconnect := e.disconnect
	e.disconnect = nil
	e.mu.Unlock()
	disconnect()
	e.awaitSlotFree()
}

func (e *Electric) awaitSlotFree() {
	testutil.Eventually(e.t, "the stand-in's slot to be free", func() bool {
		var active bool
		err := e.pool.QueryRow(context.Background(),
			"SELECT active FROM pg_replication_slots WHERE slot_name = $1", e.Slot).Scan(&active)
		return err != nil || !active
	})
}

// SetHealth makes it "active", "starting" or "waiting".
func (e *Electric) SetHealth(status string) { e.locked(func() { e.health = status }) }

// SetDeaf makes it an Electric that purges nothing, while it goes on reading
// and acknowledging its slot.
func (e *Electric) SetDeaf(deaf bool) { e.locked(func() { e.deaf = deaf }) }

// SetStalled stops it from reading its slot, while it goes on serving.
func (e *Electric) SetStalled(stalled bool) { e.locked(func() { e.stalled = stalled }) }

// Intercept puts handle in front of every request, or nothing if it is nil.
func (e *Electric) Intercept(handle func(w http.ResponseWriter, r *http.Request, next http.Handler)) {
	e.locked(func() { e.intercept = handle })
}

// Expire removes the shapes whose filter is where, as ELECTRIC_MAX_SHAPES does
// to those that nobody reads.
func (e *Electric) Expire(where string) {
	e.remove(func(s *shape) bool { return s.where == where })
}

// Reset forgets every shape, as a start on empty storage does.
func (e *Electric) Reset() {
	e.locked(func() { clear(e.inspected) })
	e.remove(func(*shape) bool { return true })
}

// Has reports whether a shape is in the registry, which no request can tell.
func (e *Electric) Has(s *Shape) (found bool) {
	e.locked(func() { found = e.shapes[s.Handle] != nil })
	return found
}

// Filters lists the filter of each shape on "schema.table"; "" is none.
func (e *Electric) Filters(table string) (filters []string) {
	e.locked(func() {
		for _, s := range e.shapes {
			if s.table.name.String() == table {
				filters = append(filters, s.where)
			}
		}
	})
	slices.Sort(filters)
	return filters
}

// Truncated lists, as "schema.table", each TRUNCATE that its slot has carried.
func (e *Electric) Truncated() (tables []string) {
	e.locked(func() { tables = slices.Clone(e.truncated) })
	return tables
}

// Published lists, as "schema.table", each time that a request made it publish
// a table.
func (e *Electric) Published() (tables []string) {
	e.locked(func() { tables = slices.Clone(e.published) })
	return tables
}

// Polled counts the live requests that it has held.
func (e *Electric) Polled() (count int) {
	e.locked(func() { count = e.polled })
	return count
}

func (e *Electric) locked(do func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	do()
}

// before reports whether Options.Version is older than the one given.
func (e *Electric) before(release ...int) bool {
	var version [3]int
	_, _ = fmt.Sscanf(e.options.Version, "%d.%d.%d", &version[0], &version[1], &version[2])
	return slices.Compare(version[:], release) < 0
}
