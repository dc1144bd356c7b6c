package resync

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

const (
	cleanupTimeout = 15 * time.Second
	// dropLockTimeout is how long the subscriber's readers may queue behind us.
	dropLockTimeout = 200 * time.Millisecond
)

var errDiscarded = errors.New("some of its changes were set aside, so the worker stops at the next one until a resync of it succeeds")

// cleanUp removes what a run put on the subscriber, also after a failure or a
// cancellation, and returns what to report in place of failure.
func (j *job) cleanUp(ctx context.Context, subscriber *pgx.ConnConfig, failure error) error {
	ctx, cancel := pg.Detached(ctx, cleanupTimeout)
	defer cancel()
	s, err := open(ctx, "subscriber", subscriber)
	if err == nil {
		defer s.Close(ctx)
		err = j.undoSetup(ctx, s)
	}
	switch {
	case err == nil:
		return failure
	case failure == nil:
		j.warn("the disabled trigger %s may be left on the subscriber, until the next resync of this table: %v", pg.Ident(triggerName), err)
		return nil
	case errors.Is(err, errDiscarded):
		return fmt.Errorf("%w; %w", failure, err)
	default:
		return fmt.Errorf("%w; run resync again to tidy the subscriber up, which failed: %w", failure, err)
	}
}

// undoSetup enables the subscription if we disabled it, and drops our triggers.
func (j *job) undoSetup(ctx context.Context, s *session) error {
	exclusively := func(f func(context.Context, *session) error) error {
		return s.transact(ctx, cleanupTimeout, func() error {
			if err := lockOutResyncs(ctx, s); err != nil {
				return err
			}
			return f(ctx, s)
		})
	}
	if err := exclusively(j.resume); err != nil {
		return err
	}
	for {
		err := exclusively(j.dropTriggers)
		if !pg.HasCode(err, pg.LockNotAvailable, pg.DeadlockDetected) || pg.Sleep(ctx, dropLockTimeout) != nil {
			return err
		}
	}
}

func (j *job) dropTriggers(ctx context.Context, s *session) error {
	ours, _, err := j.discardTriggers(ctx, s)
	if err != nil || len(ours) == 0 {
		return err
	}
	// Read them again under the lock, as the worker may be about to commit a discard.
	if err := s.run(ctx, pg.SetTimeout("lock_timeout", dropLockTimeout), j.plan.lockOnSubscriber("ACCESS EXCLUSIVE")); err != nil {
		return err
	}
	if ours, _, err = j.discardTriggers(ctx, s); err != nil {
		return err
	}
	if slices.ContainsFunc(ours, func(trigger discardTrigger) bool { return trigger.Discarded }) {
		return errDiscarded
	}
	for _, trigger := range ours {
		if err := s.run(ctx, "DROP TRIGGER "+pg.Ident(triggerName)+" ON "+trigger.Table, "DROP FUNCTION "+trigger.Function); err != nil {
			return err
		}
	}
	return nil
}
