package resync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
)

const (
	// firstPause is the limit on the first try. Each further try doubles it.
	firstPause = 80 * time.Millisecond
	// ddlLockTimeout is the wait for a lock that blocks no reader or writer. It has to
	// outlast deadlock_timeout, after which autovacuum gives way.
	ddlLockTimeout = 5 * time.Second

	takeSnapshot = "SELECT 1"
)

// takeSnapshots brings j.snapshot and j.work to the same point of the table's history. It
// gives up on a try, and tries again, rather than pause writers for long.
//
//	run                      publisher's writers  subscriber's table    see
//	resync                   paused               locked, EXCLUSIVE     snapshotWithPause
//	dry run                  paused               read from a snapshot  snapshotWithPause
//	dry run, cannot lock     go on                read from a snapshot  snapshotWithoutPause
//	dry run, worker stopped  go on                read as it stands     Counts.Approximate
func (j *job) takeSnapshots(ctx context.Context) error {
	for limit := min(firstPause, j.MaxPause); ; limit = min(2*limit, j.MaxPause) {
		if err := j.catchUp(ctx); err != nil {
			return err
		}
		if j.counts.Approximate {
			return j.lockOutDDL(ctx)
		}
		pauses := j.pauses()
		if pauses {
			if err := j.awaitOpenWrites(ctx); err != nil {
				return err
			}
		}
		err := j.lockOutDDL(ctx)
		if err == nil && pauses {
			err = j.snapshotWithPause(ctx, limit)
		} else if err == nil {
			err = j.snapshotWithoutPause(ctx)
		}
		if err == nil {
			return j.awaitSuspension(ctx)
		}
		var behind *link.BehindError
		if !errors.As(err, &behind) && !pg.HasCode(err, pg.LockNotAvailable, pg.QueryCanceled, pg.DeadlockDetected) {
			return err
		}
		if err := j.releaseLocks(ctx); err != nil {
			return fmt.Errorf("a connection was lost, and no row was changed: run resync again: %w", err)
		}
		if time.Now().After(j.deadline) && pauses == j.pauses() {
			return fmt.Errorf("could not line the subscriber up within a pause of %s: try at a quieter time, "+
				"or allow a longer pause: %w", limit, err)
		}
		if err := pg.Sleep(ctx, limit); err != nil {
			return err
		}
	}
}

// pauses reports whether the writers are to be paused. A dry run does not pause them
// if it cannot lock the table, or if the apply worker has stopped.
func (j *job) pauses() bool {
	return !j.DryRun || !j.counts.Approximate && j.unpausable() == nil
}

// unpausable returns why the writers cannot be paused, or nil.
func (j *job) unpausable() error { return cmp.Or(j.plan.unlockable(), j.lockedOut) }

// lockOutDDL begins the transactions, and takes the locks that keep out DDL and vacuum
// but no writer. Either could otherwise make us wait during the pause. It then reads
// the plan again, since that can no longer change.
func (j *job) lockOutDDL(ctx context.Context) error {
	patience := pg.SetTimeout("lock_timeout", min(ddlLockTimeout, j.Timeout))
	if err := j.snapshot.begin(ctx, readSnapshot, j.Timeout); err != nil {
		return err
	}
	if err := j.locker.begin(ctx, readCommitted, j.Timeout); err != nil {
		return err
	}
	// A dry run needs only a snapshot of the subscriber, and lets the worker go on.
	lockMode := "ACCESS SHARE"
	var err error
	switch {
	case !j.DryRun:
		lockMode, err = "SHARE UPDATE EXCLUSIVE", j.work.run(ctx, "SAVEPOINT before_locks")
	case j.countsByHash():
		err = j.work.begin(ctx, readSnapshot, j.Timeout)
	default:
		err = j.work.begin(ctx, "ISOLATION LEVEL REPEATABLE READ, READ WRITE", j.Timeout)
	}
	if err != nil {
		return err
	}
	if err := j.work.run(ctx, patience, j.plan.lockOnSubscriber(lockMode)); err != nil {
		return err
	}
	if err := j.snapshot.run(ctx, patience, j.plan.lockOnPublisher("ACCESS SHARE")); err != nil {
		return err
	}
	pauses := j.pauses()
	if pauses {
		if err := j.locker.run(ctx, patience, j.plan.lockOnPublisher("SHARE UPDATE EXCLUSIVE")); err != nil {
			if pg.HasCode(err, pg.LockNotAvailable) {
				j.lockedOut = errors.New("a vacuum, an index build or a schema change holds a lock that this needs: try again once it is over")
			}
			return err
		}
	}
	current, err := j.readPlan(ctx)
	if err != nil {
		return err
	}
	if !current.sameTables(j.plan) {
		return errors.New("it was replaced or repartitioned meanwhile: run resync again")
	}
	j.plan = current
	switch {
	case !pauses:
		return j.locker.run(ctx, "ROLLBACK")
	case j.DryRun:
		return nil
	default:
		return j.actAsReplica(ctx)
	}
}

// snapshotWithPause pauses the table's writers, for at most limit, and takes both
// snapshots meanwhile.
func (j *job) snapshotWithPause(ctx context.Context, limit time.Duration) error {
	// Writers should not wait for a subscriber that lags, so first see that it keeps up.
	if err := j.link().CatchUp(ctx, limit, j.plan.subscription); err != nil {
		return err
	}
	start := time.Now()
	err := j.whilePaused(ctx, start.Add(limit))
	if err != nil {
		_ = j.locker.run(ctx, "ROLLBACK") // the lock is also gone if this fails
	} else if err = j.locker.run(ctx, "COMMIT"); err != nil {
		// Only a commit shows that the lock was held all along.
		err = fmt.Errorf("the lock may have lapsed, so no row was changed: run resync again: %w", err)
	}
	j.counts.Pause = max(j.counts.Pause, time.Since(start))
	return err
}

// whilePaused is the part of the pause that can fail. The caller ends the pause.
func (j *job) whilePaused(ctx context.Context, deadline time.Time) error {
	// A statement timeout, because lock_timeout starts afresh for each partition.
	lock := func(s *session, statement string) error {
		return s.run(ctx, pg.SetTimeout("statement_timeout", time.Until(deadline)), statement, "SET LOCAL statement_timeout = 0")
	}
	// Should we hang, the server lets the writers go.
	err := j.locker.run(ctx, pg.SetTimeout("idle_in_transaction_session_timeout", time.Until(deadline)+2*time.Second))
	if err != nil {
		return err
	}
	if err := lock(j.locker, j.plan.lockOnPublisher("SHARE")); err != nil {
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
	if err := lock(j.work, j.plan.lockOnSubscriber("EXCLUSIVE")); err != nil {
		return err
	}
	return j.suspend(ctx)
}

// snapshotWithoutPause is for a dry run that may read the table but cannot lock it. It
// takes the subscriber's snapshot between two of the publisher's. See refuseChangedTable.
func (j *job) snapshotWithoutPause(ctx context.Context) error {
	if err := j.snapshot.run(ctx, takeSnapshot); err != nil {
		return err
	}
	// The wait is short, since the worker may be queued behind DDL that waits for our lock.
	if err := j.link().CatchUp(ctx, min(ddlLockTimeout, j.Timeout), j.plan.subscription); err != nil {
		return err
	}
	if err := j.work.run(ctx, takeSnapshot); err != nil {
		return err
	}
	if err := j.locker.begin(ctx, readSnapshot, j.Timeout); err != nil {
		return err
	}
	// This transaction sits idle for as long as the hashing takes, but holds no lock.
	return j.locker.run(ctx, "SET LOCAL idle_in_transaction_session_timeout = 0", takeSnapshot)
}

// releaseLocks gives up the locks of a failed try.
func (j *job) releaseLocks(ctx context.Context) error {
	undo := "ROLLBACK TO before_locks"
	if j.DryRun {
		undo = "ROLLBACK"
	}
	return errors.Join(j.locker.run(ctx, "ROLLBACK"), j.snapshot.run(ctx, "ROLLBACK"), j.work.run(ctx, undo))
}
