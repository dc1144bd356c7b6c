package standin

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

type shape struct {
	definition
	id, handle string

	// started is closed once there is a snapshot in initial, or a failure.
	started chan struct{}
	start   sync.Once
	initial []message
	failure error
	// stopped is set when it takes no more changes, which is before it leaves the
	// registry. gone is closed after that.
	stopped atomic.Bool
	gone    chan struct{}

	log      changeLog
	consumer consumer
}

var errStopped = errors.New("the shape was stopped before its snapshot began")

// begin ends the wait for the snapshot. Only the first call counts.
func (s *shape) begin(initial []message, failure error) {
	s.start.Do(func() {
		s.initial, s.failure = initial, failure
		close(s.started)
	})
}

func (s *shape) stop(cause error) {
	s.stopped.Store(true)
	s.begin(nil, cause)
}

func (s *shape) removed() bool {
	select {
	case <-s.gone:
		return true
	default:
		return false
	}
}

func (e *Electric) find(d definition) (s *shape) {
	id := d.identity()
	e.locked(func() { s = e.identities[id] })
	return s
}

func (e *Electric) byHandle(handle string) (s *shape) {
	e.locked(func() { s = e.shapes[handle] })
	return s
}

func (e *Electric) matching(match func(*shape) bool) (found []*shape) {
	e.locked(func() {
		for _, s := range e.shapes {
			if match(s) {
				found = append(found, s)
			}
		}
	})
	return found
}

// findOrCreate returns at once. A new shape has its handle and is reached by the
// stream before its table is published or read.
func (e *Electric) findOrCreate(d definition) *shape {
	if s := e.find(d); s != nil {
		return s
	}
	s := &shape{definition: d, id: d.identity(), started: make(chan struct{}), gone: make(chan struct{})}
	for _, q := range d.subqueries {
		s.consumer.views = append(s.consumer.views, &view{subquery: q, source: e.findOrCreate(q.inner)})
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if other := e.identities[s.id]; other != nil {
		return other
	}
	e.lastHandle = max(e.lastHandle+1, time.Now().UnixMicro())
	s.handle = fmt.Sprintf("%d-%d", crc32.ChecksumIEEE([]byte(s.id)), e.lastHandle)
	e.shapes[s.handle], e.identities[s.id] = s, s
	for _, child := range d.table.children {
		e.partitions[child] = d.name
	}
	e.workers.Go(func() { e.initialize(s) })
	return s
}

// purgeTables removes the shapes that are now on these tables, as one batch and
// later, unless SetDeaf forbids it.
func (e *Electric) purgeTables(cause error, oids ...uint32) {
	if !e.isDeaf() {
		e.removeLater(cause, e.matching(func(s *shape) bool { return slices.Contains(oids, s.table.oid) })...)
	}
}

// removeLater gives each batch a delay of its own, so that the removal of one
// shape says nothing about those of another batch.
func (e *Electric) removeLater(cause error, batch ...*shape) {
	if len(batch) == 0 {
		return
	}
	e.locked(func() { e.removals++ })
	e.workers.Go(func() {
		if e.pause(e.options.RemovalDelay + rand.N(e.options.RemovalDelay)) {
			e.remove(batch, cause)
		}
		e.locked(func() { e.removals-- })
	})
}

// remove takes the whole batch out of the registry, then wakes its pollers, and
// only then tells the tracker.
func (e *Electric) remove(batch []*shape, cause error) {
	var removed []*shape
	e.locked(func() {
		for _, s := range batch {
			if e.shapes[s.handle] == s {
				delete(e.shapes, s.handle)
				delete(e.identities, s.id)
				e.forgetPartitions(s)
				removed = append(removed, s)
			}
		}
	})
	for _, s := range removed {
		s.stop(cause)
		close(s.gone)
	}
	for _, s := range removed {
		e.locked(func() { e.tracker.remove(s.handle) })
	}
}

// forgetPartitions forgets the parent of each table that only s had an interest in.
func (e *Electric) forgetPartitions(s *shape) {
	covers := func(s *shape, n name) bool { return s.name == n || slices.Contains(s.table.children, n) }
	maps.DeleteFunc(e.partitions, func(child, _ name) bool {
		return covers(s, child) &&
			!slices.ContainsFunc(slices.Collect(maps.Values(e.shapes)), func(other *shape) bool { return covers(other, child) })
	})
}
