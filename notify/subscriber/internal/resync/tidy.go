package resync

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	tidyTimeout = 15 * time.Second
	// dropPatience is how long the subscriber's readers may queue behind us.
	dropPatience = 200 * time.Millisecond
)

var errDiscarded = errors.New("some of its changes were set aside, so the worker stops at the next one until a resync of it succeeds")

// tidy removes what a run put on the subscriber, also after a failure or a
// cancellation, and returns what to report in place of failure.
func (j *job) tidy(ctx context.Context, subscriber *pgx.ConnConfig, failure error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
	defer cancel()
	s, err := open(ctx, "subscriber", subscriber)
	if err == nil {
		defer s.Close(ctx)
		err = j.restore(ctx, s)
	}
	switch {
	case err == nil:
		return failure
	case failure == nil:
		j.warn("the disabled trigger %s may be left on the subscriber, until the next resync of this table: %v", ident(guardTrigger), err)
		return nil
	case errors.Is(err, errDiscarded):
		return fmt.Errorf("%w; %w", failure, err)
	default:
		return fmt.Errorf("%w; run resync again to tidy the subscriber up, which failed: %w", failure, err)
	}
}

func (j *job) restore(ctx context.Context, s *session) error {
	inTurn := func(f func(context.Context, *session) error) error {
		return s.transact(ctx, tidyTimeout, func() error {
			if err := takeTurn(ctx, s); err != nil {
				return err
			}
			return f(ctx, s)
		})
	}
	if err := inTurn(j.resume); err != nil {
		return err
	}
	for {
		err := inTurn(j.dropGuards)
		if !hasCode(err, lockNotAvailable, deadlockDetected) || sleep(ctx, dropPatience) != nil {
			return err
		}
	}
}

func (j *job) dropGuards(ctx context.Context, s *session) error {
	ours, _, err := j.guards(ctx, s)
	if err != nil || len(ours) == 0 {
		return err
	}
	// Look again under the lock, as the worker may be about to commit a discard.
	if err := s.run(ctx, setTimeout("lock_timeout", dropPatience), j.plan.lockTargets("ACCESS EXCLUSIVE")); err != nil {
		return err
	}
	if ours, _, err = j.guards(ctx, s); err != nil {
		return err
	}
	if slices.ContainsFunc(ours, func(g guard) bool { return g.Discarded }) {
		return errDiscarded
	}
	for _, g := range ours {
		if err := s.run(ctx, "DROP TRIGGER "+ident(guardTrigger)+" ON "+g.Table, "DROP FUNCTION "+g.Function); err != nil {
			return err
		}
	}
	return nil
}
