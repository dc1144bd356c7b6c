package standin

import (
	"context"
	"net/http"
	"slices"

	"github.com/shapedrop/shapedrop/testutil"
)

// Sleep closes the replication connection, as ELECTRIC_REPLICATION_IDLE_TIMEOUT
// does. Health still says active, and the next shape request wakes it.
func (e *Electric) Sleep() {
	e.connecting.Lock()
	defer e.connecting.Unlock()
	if e.disconnect != nil {
		e.disconnect()
		e.disconnect = nil
	}
	e.awaitSlotFree()
	if e.options.Temporary {
		// The slot went with the connection, and a new slot means new shapes.
		e.Reset()
	}
}

func (e *Electric) awaitSlotFree() {
	testutil.Eventually(e.t, "the stand-in's slot to be free", func() bool {
		var active bool
		err := e.pool.QueryRow(context.Background(),
			"SELECT active OR temporary FROM pg_replication_slots WHERE slot_name = $1", e.Slot).Scan(&active)
		return err != nil || !active
	})
}

// SetHealth makes it "active", "starting" or "waiting".
func (e *Electric) SetHealth(status string) { e.locked(func() { e.health = status }) }

// SetDeaf makes it an Electric that no change in Postgres can make remove a
// shape: not through the stream, the reconciler or the publication check. It goes
// on acknowledging its slot and answering requests. DELETE, Expire and Reset
// still work, and a shape whose snapshot fails is still not kept.
func (e *Electric) SetDeaf(deaf bool) { e.locked(func() { e.deaf = deaf }) }

func (e *Electric) isDeaf() (deaf bool) {
	e.locked(func() { deaf = e.deaf })
	return deaf
}

// SetStalled stops it from reading its slot, while it goes on serving.
func (e *Electric) SetStalled(stalled bool) { e.locked(func() { e.stalled = stalled }) }

// Intercept puts handle in front of every request, or nothing if it is nil.
func (e *Electric) Intercept(handle func(w http.ResponseWriter, r *http.Request, next http.Handler)) {
	e.locked(func() { e.intercept = handle })
}

// Expire removes the shapes whose filter is where, as ELECTRIC_MAX_SHAPES does
// to those that nobody reads.
func (e *Electric) Expire(where string) {
	e.remove(e.matching(func(s *shape) bool { return s.where == where }), errStopped)
}

// Reset forgets every shape, as a start on empty storage does.
func (e *Electric) Reset() {
	e.inspector.reset()
	e.remove(e.matching(func(*shape) bool { return true }), errStopped)
}

// Has reports whether a shape is in the registry, which no request can tell.
func (e *Electric) Has(s *Shape) bool { return e.byHandle(s.Handle) != nil }

// Filters lists the filter of each shape on "schema.table"; "" is none.
func (e *Electric) Filters(table string) (filters []string) {
	for _, s := range e.matching(func(s *shape) bool { return s.name.String() == table }) {
		filters = append(filters, s.where)
	}
	slices.Sort(filters)
	return filters
}

// Truncated lists, as "schema.table", each TRUNCATE that its slot has carried.
func (e *Electric) Truncated() (tables []string) {
	e.locked(func() { tables = slices.Clone(e.truncated) })
	return tables
}

// Relations lists, as "schema.table", each Relation message that its slot has
// carried for an OID that did not have that name when the message was read.
// Every decoy is one.
func (e *Electric) Relations() (tables []string) {
	e.locked(func() { tables = slices.Clone(e.decoys) })
	return tables
}

// Published lists, as "schema.table", each time that a request made it add a
// table to its publication. An attempt that failed is not listed.
func (e *Electric) Published() (tables []string) {
	e.locked(func() { tables = slices.Clone(e.published) })
	return tables
}

// Polled counts the live requests that it has held.
func (e *Electric) Polled() (count int) {
	e.locked(func() { count = e.polled })
	return count
}
