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
func (j *job) unpausable() error { return cmp.Or(j.plan.unlockable, j.lockedOut) }

// lockOutDDL begins the transactions, and takes the locks that keep out DDL and vacuum
// but no writer. Either could otherwise make us wait during the pause. It then reads
// the plan again, since that can no longer change.
func (j *job) lockOutDDL(ctx context.Context) error {
	patience := pg.SetTimeout("lock_timeout", min(ddlLockTimeout, j.Timeout))
	beginWork, workLock := j.work.do("SAVEPOINT before_locks"), "SHARE UPDATE EXCLUSIVE"
	if j.DryRun {
		// A dry run needs only a snapshot of the subscriber, and lets the worker go on.
		beginWork, workLock = j.work.begin("ISOLATION LEVEL REPEATABLE READ, READ WRITE", j.Timeout), "ACCESS SHARE"
	}
	if j.countsByHash() {
		beginWork = j.work.begin(readSnapshot, j.Timeout)
	}
	err := inOrder(ctx, j.snapshot.begin(readSnapshot, j.Timeout), j.locker.begin(readCommitted, j.Timeout), beginWork,
		j.work.do(patience, j.plan.onSubscriber.lock(workLock)),
		j.snapshot.do(patience, j.plan.onPublisher.lock("ACCESS SHARE")))
	if err != nil {
		return err
	}
	if !j.pauses() {
		return inOrder(ctx, j.readPlan, j.locker.do("ROLLBACK"))
	}
	if err := j.locker.run(ctx, patience, j.plan.onPublisher.lock("SHARE UPDATE EXCLUSIVE")); err != nil {
		if pg.HasCode(err, pg.LockNotAvailable) {
			j.lockedOut = errors.New("a vacuum, an index build or a schema change holds a lock that this needs: try again once it is over")
		}
		return err
	}
	if err := j.readPlan(ctx); err != nil || j.DryRun {
		return err
	}
	return j.actAsReplica(ctx)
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
	idle := pg.SetTimeout("idle_in_transaction_session_timeout", time.Until(deadline)+2*time.Second)
	if err := lock(j.locker, idle+"; "+j.plan.onPublisher.lock("SHARE")); err != nil {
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
	if err := lock(j.work, j.plan.onSubscriber.lock("EXCLUSIVE")); err != nil {
		return err
	}
	return j.suspend(ctx)
}

// snapshotWithoutPause is for a dry run that may read the table but cannot lock it. It
// takes the subscriber's snapshot between two of the publisher's. See refuseChangedTable.
func (j *job) snapshotWithoutPause(ctx context.Context) error {
	return inOrder(ctx, j.snapshot.do(takeSnapshot),
		// The wait is short, since the worker may be queued behind DDL that waits for our lock.
		func(ctx context.Context) error {
			return j.link().CatchUp(ctx, min(ddlLockTimeout, j.Timeout), j.plan.subscription)
		},
		j.work.do(takeSnapshot), j.locker.begin(readSnapshot, j.Timeout),
		// This transaction sits idle for as long as the hashing takes, but holds no lock.
		j.locker.do("SET LOCAL idle_in_transaction_session_timeout = 0", takeSnapshot))
}

// releaseLocks gives up the locks of a failed try.
func (j *job) releaseLocks(ctx context.Context) error {
	undo := "ROLLBACK TO before_locks"
	if j.DryRun {
		undo = "ROLLBACK"
	}
	return errors.Join(j.locker.run(ctx, "ROLLBACK"), j.snapshot.run(ctx, "ROLLBACK"), j.work.run(ctx, undo))
}
