package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

const longestPoll = 100 * time.Millisecond

// BehindError means that a subscription did not pass a fence.
type BehindError struct {
	Subscription catalog.Subscription
	// Status is the worker's when the wait ended.
	Status Status
	// Failing means that the worker was seen to fail, or never seen to run.
	Failing bool
}

func (e *BehindError) Error() string {
	trouble := e.Status.Trouble(e.Subscription)
	switch {
	case trouble != "":
	case e.Failing:
		trouble = "its worker keeps failing: the subscriber's log has the error"
	default:
		trouble = fmt.Sprintf("its worker has only reached %s: let it catch up, and check that --db is its direct publisher",
			e.Status.Passed)
	}
	return fmt.Sprintf("subscription %s is behind: %s", e.Subscription.Ident(), trouble)
}

// Fence commits a message on the publisher and returns its position, which is
// past every transaction that has committed so far. Subscribers ignore it.
func (l Link) Fence(ctx context.Context) (pg.LSN, error) {
	// Only flushed WAL is sent. A local commit flushes it without waiting for a standby.
	var fence pg.LSN
	err := l.Publisher.QueryRow(ctx, `
		SELECT pg_logical_emit_message(true, 'shapedrop', 'fence'::text)::text
		FROM set_config('synchronous_commit', 'local', true)`).Scan(&fence)
	if err != nil {
		return 0, fmt.Errorf("write a fence on the publisher: %w", err)
	}
	return fence, nil
}

// CatchUp writes a fence, and waits for s to pass it. See Wait.
func (l Link) CatchUp(ctx context.Context, patience time.Duration, s catalog.Subscription) error {
	fence, err := l.Fence(ctx)
	if err != nil {
		return err
	}
	return l.Wait(ctx, s, fence, patience)
}

// Wait waits until s has applied every transaction that committed before fence.
// It returns a *BehindError once patience has run out, or at once if s is
// disabled. The limit is not ctx's deadline, because that would close the
// connection over which the worker's trouble is then read.
func (l Link) Wait(ctx context.Context, s catalog.Subscription, fence pg.LSN, patience time.Duration) error {
	var pid int32
	restarted, deadline := false, time.Now().Add(patience)
	err := pg.Poll(ctx, longestPoll, func() (bool, error) {
		status, err := l.worker(ctx, s)
		if err != nil {
			return false, err
		}
		if status.Passed >= fence {
			if ours, err := l.checkSource(ctx, s, status.Passed); ours || err != nil {
				return true, err
			}
		}
		restarted, pid = restarted || pid != 0 && status.PID != pid, status.PID
		if status.Enabled && time.Now().Before(deadline) {
			return false, nil
		}
		if status, err = l.Status(ctx, s); err != nil {
			return false, err
		}
		return false, &BehindError{Subscription: s, Status: status, Failing: restarted || status.PID == 0}
	})
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("wait for subscription %s: %w", s.Ident(), err)
	}
	return err
}

// Drain is CatchUp for several subscriptions, except that it gives up early on a worker
// that has got as far as it can, with a *BehindError that is Failing. It returns the fence.
func (l Link) Drain(ctx context.Context, patience time.Duration, subscriptions ...catalog.Subscription) (pg.LSN, error) {
	deadline := time.Now().Add(patience)
	fence, err := l.Fence(ctx)
	if err != nil {
		return 0, err
	}
	for _, s := range subscriptions {
		if err := l.waitUnlessFailing(ctx, s, fence, deadline); err != nil {
			return 0, err
		}
	}
	return fence, nil
}

func (l Link) waitUnlessFailing(ctx context.Context, s catalog.Subscription, fence pg.LSN, deadline time.Time) error {
	var previous Status
	var retry time.Duration
	for alive := time.Now(); ; {
		err := l.Wait(ctx, s, fence, min(200*time.Millisecond, time.Until(deadline)))
		behind, ok := errors.AsType[*BehindError](err)
		if !ok || !behind.Status.Enabled {
			return err
		}
		if retry == 0 {
			previous = behind.Status
			if retry, err = l.RetryInterval(ctx); err != nil {
				return err
			}
		}
		// Postgres 14 does not count a worker's errors. But a failing worker exits at once,
		// so it also counts as failing if no PID is seen twice in a row for two retries.
		if behind.Status.PID != 0 && behind.Status.PID == previous.PID {
			alive = time.Now()
		}
		previous.PID = behind.Status.PID
		behind.Failing = behind.Status.ApplyErrors > previous.ApplyErrors || time.Since(alive) > 2*retry+3*time.Second
		if behind.Failing || time.Now().After(deadline) {
			return behind
		}
	}
}

// checkSource reports whether a worker's position is one on this publisher. It cannot be if
// the publisher has not reached it. A worker that reads from another server may also happen to
// lie between our fence and the end of our WAL, so the slot must be in use too.
func (l Link) checkSource(ctx context.Context, s catalog.Subscription, passed pg.LSN) (ours bool, err error) {
	var reached bool
	err = l.Publisher.QueryRow(ctx, `
		SELECT $1::pg_lsn <= pg_current_wal_insert_lsn(),
		       EXISTS (SELECT FROM pg_catalog.pg_replication_slots WHERE slot_name = $2::text AND active)`,
		passed.String(), s.Slot).Scan(&reached, &ours)
	if err != nil {
		return false, fmt.Errorf("read the publisher's position: %w", err)
	}
	if !reached {
		return false, fmt.Errorf("subscription %s reads from another server: %w", s.Ident(), ErrNoSubscription)
	}
	return ours, nil
}
