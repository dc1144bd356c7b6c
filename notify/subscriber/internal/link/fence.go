package link

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
)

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
func (l Link) Fence(ctx context.Context) (pglogrepl.LSN, error) {
	// Only flushed WAL is sent, and a standby's word is not needed for that.
	var fence pglogrepl.LSN
	err := l.Publisher.QueryRow(ctx, `
		SELECT pg_logical_emit_message(true, 'shapedrop', 'fence'::text)::text
		FROM set_config('synchronous_commit', 'local', true)`).Scan(&fence)
	if err != nil {
		return 0, fmt.Errorf("write a fence on the publisher: %w", err)
	}
	return fence, nil
}

// CatchUp waits until each subscription has applied all that the publisher has
// committed so far. See Wait.
func (l Link) CatchUp(ctx context.Context, patience time.Duration, subscriptions ...catalog.Subscription) error {
	fence, err := l.Fence(ctx)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(patience)
	for _, s := range subscriptions {
		if err := l.Wait(ctx, s, fence, time.Until(deadline)); err != nil {
			return err
		}
	}
	return nil
}

// Wait waits until s has applied every transaction that committed before fence.
// It returns a *BehindError once patience has run out, or at once if s is
// disabled. Patience is apart from ctx because ending a query's context closes
// its connection, and the worker's trouble could not be read after that.
func (l Link) Wait(ctx context.Context, s catalog.Subscription, fence pglogrepl.LSN, patience time.Duration) error {
	var pid int32
	failing := false
	for start := time.Now(); ; {
		status, err := l.worker(ctx, s)
		if err != nil {
			return err
		}
		if status.Passed >= fence {
			if ours, err := l.checkSource(ctx, s, status.Passed); ours || err != nil {
				return err
			}
		}
		failing = failing || pid != 0 && status.PID != pid
		pid = status.PID
		if !status.Enabled || time.Since(start) >= patience {
			if status, err = l.Status(ctx, s); err != nil {
				return err
			}
			return &BehindError{Subscription: s, Status: status, Failing: failing || status.PID == 0}
		}
		if err := pause(ctx, start); err != nil {
			return fmt.Errorf("wait for subscription %s: %w", s.Ident(), err)
		}
	}
}

// checkSource refuses a position that the publisher has not reached. A worker that
// reads from another server can also be between our fence and the end of our WAL,
// so its position counts only while the slot is in use.
func (l Link) checkSource(ctx context.Context, s catalog.Subscription, passed pglogrepl.LSN) (ours bool, err error) {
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
