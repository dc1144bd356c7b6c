package standin

import (
	"errors"
	"maps"
	"time"
)

// tableSet holds, by OID, the name that each table's first shape gave it.
type tableSet map[uint32]name

func (a tableSet) same(b tableSet) bool {
	return maps.EqualFunc(a, b, func(name, name) bool { return true })
}

// tracker counts the shapes on each table, and hands the configurator the set of
// tables whenever that changes. Electric.mu guards it.
type tracker struct {
	handles map[string]uint32
	counts  map[uint32]int
	// prepared has shapes now, submitted was last handed over, and committed is
	// what the configurator has reported as published. A dropped table is never
	// reported, so it stays in committed.
	prepared, submitted, committed tableSet
	// inFlight is submitted, until committed equals it or something fails.
	inFlight tableSet
	waiters  map[uint32][]chan error
	// generated is whether the publication sends generated columns.
	generated  bool
	lastActive time.Time

	// next is the set that the configurator takes next. A later one replaces it.
	next   tableSet
	queued chan struct{}
	busy   bool
}

func newTracker() tracker {
	return tracker{
		handles: map[string]uint32{}, counts: map[uint32]int{}, waiters: map[uint32][]chan error{},
		prepared: tableSet{}, submitted: tableSet{}, committed: tableSet{},
		queued: make(chan struct{}, 1),
	}
}

// add returns a channel that gives nil once the shape's table is published, or
// why it will not be.
func (t *tracker) add(s *shape) <-chan error {
	oid := s.table.oid
	_, submitted := t.submitted[oid]
	_, committed := t.committed[oid]
	t.handles[s.handle] = oid
	if t.counts[oid]++; t.counts[oid] == 1 {
		t.prepared[oid] = s.name
	}
	t.submitIfNeeded()
	result := make(chan error, 1)
	switch {
	case len(s.generated()) > 0 && !t.generated:
		result <- knownError("The publication does not send generated columns")
	case submitted && committed:
		result <- nil
	default:
		t.waiters[oid] = append(t.waiters[oid], result)
	}
	return result
}

func (t *tracker) remove(handle string) {
	if oid, tracked := t.handles[handle]; tracked {
		delete(t.handles, handle)
		if t.counts[oid]--; t.counts[oid] == 0 {
			delete(t.counts, oid)
			delete(t.prepared, oid)
			t.answer(oid, errors.New("the shape went before its table was published"))
		}
	}
	t.submitIfNeeded()
}

func (t *tracker) submitIfNeeded() {
	t.lastActive = time.Now()
	if !t.prepared.same(t.submitted) || t.inFlight == nil && !t.submitted.same(t.committed) {
		t.submit()
	}
}

func (t *tracker) submit() {
	set := maps.Clone(t.prepared)
	t.submitted, t.inFlight, t.next, t.lastActive = set, set, set, time.Now()
	select {
	case t.queued <- struct{}{}:
	default:
	}
}

func (t *tracker) idle() bool { return t.next == nil && !t.busy }

func (t *tracker) configured(oid uint32, n name) {
	t.answer(oid, nil)
	t.committed[oid] = n
	t.progressed()
}

func (t *tracker) dropped(oid uint32) {
	delete(t.committed, oid)
	t.progressed()
}

func (t *tracker) progressed() {
	t.lastActive = time.Now()
	if t.committed.same(t.inFlight) {
		t.inFlight = nil
	}
}

func (t *tracker) failed(oid uint32, err error) {
	t.answer(oid, err)
	t.inFlight, t.lastActive = nil, time.Now()
}

func (t *tracker) failedAll(err error) {
	for oid := range t.waiters {
		t.answer(oid, err)
	}
	t.inFlight, t.lastActive = nil, time.Now()
}

func (t *tracker) answer(oid uint32, err error) {
	for _, waiter := range t.waiters[oid] {
		waiter <- err
	}
	delete(t.waiters, oid)
}
