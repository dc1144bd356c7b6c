package resync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
)

const (
	// firstPause is the limit on the first try. Each further try doubles it.
	firstPause = 80 * time.Millisecond
	// quietPatience is the wait for a lock that holds up nobody's rows. It has
	// to outlast deadlock_timeout, after which autovacuum gives way.
	quietPatience = 5 * time.Second

	takeSnapshot = "SELECT 1"
)

// align leaves the snapshot and work transactions at the same point of the
// table's history. It gives up on a try rather than hold writers for long.
func (j *job) align(ctx context.Context) error {
	for limit := min(firstPause, j.MaxPause); ; limit = min(2*limit, j.MaxPause) {
		if err := j.catchUp(ctx); err != nil {
			return err
		}
		if j.counts.Approximate {
			return j.reserve(ctx)
		}
		pauses := j.pauses()
		if pauses {
			if err := j.outwaitWriters(ctx); err != nil {
				return err
			}
		}
		err := j.reserve(ctx)
		if err == nil && pauses {
			err = j.meet(ctx, limit)
		} else if err == nil {
			err = j.bracket(ctx)
		}
		if err == nil {
			return j.awaitSuspension(ctx)
		}
		var behind *link.BehindError
		if !errors.As(err, &behind) && !hasCode(err, lockNotAvailable, queryCanceled, deadlockDetected) {
			return err
		}
		if err := j.release(ctx); err != nil {
			return fmt.Errorf("a connection was lost, and no row was changed: run resync again: %w", err)
		}
		if time.Now().After(j.deadline) && pauses == j.pauses() {
			return fmt.Errorf("could not line the subscriber up within a pause of %s: try at a quieter time, "+
				"or allow a longer pause: %w", limit, err)
		}
		if err := sleep(ctx, limit); err != nil {
			return err
		}
	}
}

// pauses reports whether the writers are to be paused. A dry run does without if
// it cannot, or if the subscriber would not pass a fence anyway.
func (j *job) pauses() bool {
	return !j.DryRun || !j.counts.Approximate && j.unpausable() == nil
}

// unpausable returns why the writers cannot be paused, or nil.
func (j *job) unpausable() error { return cmp.Or(j.plan.unlockable(), j.lockedOut) }

// reserve takes the locks that stop no writer, and reads the plan again now that
// it cannot change. They keep out DDL and vacuum, which could otherwise make us
// wait while writers wait for us.
func (j *job) reserve(ctx context.Context) error {
	patience := setTimeout("lock_timeout", min(quietPatience, j.Timeout))
	if err := j.snapshot.begin(ctx, "ISOLATION LEVEL REPEATABLE READ, READ ONLY", j.Timeout); err != nil {
		return err
	}
	if err := j.gate.begin(ctx, "ISOLATION LEVEL READ COMMITTED, READ WRITE", j.Timeout); err != nil {
		return err
	}
	// A dry run needs only a snapshot of the subscriber, and lets the worker go on.
	targetMode := "ACCESS SHARE"
	var err error
	switch {
	case !j.DryRun:
		targetMode, err = "SHARE UPDATE EXCLUSIVE", j.work.run(ctx, "SAVEPOINT align")
	case j.tallies():
		err = j.work.begin(ctx, "ISOLATION LEVEL REPEATABLE READ, READ ONLY", j.Timeout)
	default:
		err = j.work.begin(ctx, "ISOLATION LEVEL REPEATABLE READ, READ WRITE", j.Timeout)
	}
	if err != nil {
		return err
	}
	if err := j.work.run(ctx, patience, j.plan.lockTargets(targetMode)); err != nil {
		return err
	}
	if err := j.snapshot.run(ctx, patience, j.plan.lockSources("ACCESS SHARE")); err != nil {
		return err
	}
	pauses := j.pauses()
	if pauses {
		if err := j.gate.run(ctx, patience, j.plan.lockSources("SHARE UPDATE EXCLUSIVE")); err != nil {
			if hasCode(err, lockNotAvailable) {
				j.lockedOut = errors.New("a vacuum, an index build or a schema change holds a lock that this needs: try again once it is over")
			}
			return err
		}
	}
	current, err := j.inspect(ctx)
	if err != nil {
		return err
	}
	if !current.sameTables(j.plan) {
		return errors.New("it was replaced or repartitioned meanwhile: run resync again")
	}
	j.plan = current
	switch {
	case !pauses:
		return j.gate.run(ctx, "ROLLBACK")
	case j.DryRun:
		return nil
	default:
		return j.actAsReplica(ctx)
	}
}

// meet pauses the table's writers, for at most limit, and pins both sides.
func (j *job) meet(ctx context.Context, limit time.Duration) error {
	// A rehearsal, so that writers never wait for a subscriber that lags.
	if err := j.link().CatchUp(ctx, limit, j.plan.subscription); err != nil {
		return err
	}
	start := time.Now()
	err := j.pin(ctx, start.Add(limit))
	if err != nil {
		_ = j.gate.run(ctx, "ROLLBACK") // the lock is also gone if this fails
	} else if err = j.gate.run(ctx, "COMMIT"); err != nil {
		// Only a commit shows that the lock was held all along.
		err = fmt.Errorf("the lock may have lapsed, so no row was changed: run resync again: %w", err)
	}
	j.counts.Pause = max(j.counts.Pause, time.Since(start))
	return err
}

func (j *job) pin(ctx context.Context, deadline time.Time) error {
	// A statement timeout, because lock_timeout starts afresh for each partition.
	lock := func(s *session, statement string) error {
		return s.run(ctx, setTimeout("statement_timeout", time.Until(deadline)), statement, "SET LOCAL statement_timeout = 0")
	}
	// Should we hang, the server lets the writers go.
	err := j.gate.run(ctx, setTimeout("idle_in_transaction_session_timeout", time.Until(deadline)+2*time.Second))
	if err != nil {
		return err
	}
	if err := lock(j.gate, j.plan.lockSources("SHARE")); err != nil {
		return err
	}
	fence, err := j.link().Fence(ctx)
	if err != nil {
		return err
	}
	if err := j.snapshot.run(ctx, takeSnapshot); err != nil {
		return err
	}
	if err := j.link().Wait(ctx, j.plan.subscription, fence, time.Until(deadline)); err != nil {
		return err
	}
	if j.DryRun {
		return j.work.run(ctx, takeSnapshot)
	}
	if err := lock(j.work, j.plan.lockTargets("EXCLUSIVE")); err != nil {
		return err
	}
	return j.suspend(ctx)
}

// release gives up the locks of a failed try.
func (j *job) release(ctx context.Context) error {
	undo := "ROLLBACK TO align"
	if j.DryRun {
		undo = "ROLLBACK"
	}
	return errors.Join(j.gate.run(ctx, "ROLLBACK"), j.snapshot.run(ctx, "ROLLBACK"), j.work.run(ctx, undo))
}
