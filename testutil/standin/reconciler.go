package standin

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// Reconcile runs now what Electric runs every minute: the schema reconciler and
// the publication check. It returns once the shapes that they condemn are gone,
// and the publication has followed.
func (e *Electric) Reconcile() {
	e.t.Helper()
	require.NoError(e.t, e.reconcile())
	e.locked(e.tracker.submit)
	e.awaitIdle()
}

func (e *Electric) awaitIdle() {
	e.t.Helper()
	testutil.Eventually(e.t, "the stand-in's removals and its publication check", func() (idle bool) {
		e.locked(func() { idle = e.removals == 0 && e.tracker.idle() })
		return idle || e.life.Err() != nil
	})
}

// runChecks runs the reconciler every period, and the publication check after a
// period in which no shape came or went. Neither runs while Electric sleeps.
func (e *Electric) runChecks() {
	period := e.options.Period
	e.workers.Go(func() {
		for e.pause(period) {
			if e.awake() {
				_ = e.reconcile() // Electric logs a failure, and tries again next time.
			}
		}
	})
	for wait := period; e.pause(wait); {
		awake := e.awake()
		e.locked(func() {
			if wait = period - time.Since(e.tracker.lastActive); wait <= 0 {
				wait = period
				if awake {
					e.tracker.submit()
				}
			}
		})
	}
}

// reconcile compares the cached tables, and only those, with the catalog.
func (e *Electric) reconcile() error {
	if e.isDeaf() {
		return nil
	}
	stale, err := e.inspector.stale(e.life)
	e.purgeTables(errStopped, stale...)
	for _, oid := range stale {
		e.inspector.evict(oid)
	}
	return err
}
