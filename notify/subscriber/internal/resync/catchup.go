package resync

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
)

// catchUp waits, holding no table lock, until the subscriber has applied what the
// publisher has committed. Only the subscriber's log says which table a worker is
// stuck on, so if it is stuck we guard ours and see whether it moves.
func (j *job) catchUp(ctx context.Context) error {
	if j.counts.Approximate {
		return nil
	}
	// A worker that is absent for less than this may just be starting.
	var restart time.Duration
	err := j.subscriber.QueryRow(ctx, `
		SELECT (setting::bigint + 1000) * 1000000 FROM pg_settings WHERE name = 'wal_retrieve_retry_interval'`).
		Scan((*int64)(&restart))
	if err != nil {
		return j.subscriber.blame(err)
	}
	// One enabling may be undone by a worker that was already failing.
	guarded, enablings := false, 2
	for {
		stuck, err := j.follow(ctx, min(restart, max(time.Until(j.deadline), j.MaxPause)))
		var behind *link.BehindError
		disabled := errors.As(err, &behind) && !behind.Status.Enabled
		switch {
		case err == nil || behind == nil && !errors.Is(err, errNotReady):
			return err
		case j.DryRun && (stuck || disabled):
			j.counts.Approximate = true
			j.warn("%v", err)
			return nil
		case disabled && enablings > 0:
			enablings--
			err = j.revive(ctx)
		case disabled || time.Now().After(j.deadline):
			if guarded {
				return fmt.Errorf("setting this table's changes aside did not free the worker: %w", err)
			}
			return err
		case stuck && !guarded:
			guarded, err = true, j.free(ctx)
		default:
			continue
		}
		if err != nil {
			return err
		}
	}
}

// free guards the table of a worker that is stuck, once that is known to read from
// our publisher. One with disable_on_error does not try again.
func (j *job) free(ctx context.Context) error {
	if s := j.plan.subscription; !s.DisableOnError {
		if err := j.link().AwaitRetry(ctx, s); err != nil {
			return err
		}
	}
	return j.guard(ctx)
}

var errNotReady = errors.New("its initial copy has not finished: wait for it, or see the subscriber's log for why it fails")

// follow waits for the tables' initial copies and then for a fence. If patience
// runs out, stuck tells a worker that fails from one that is only slow.
func (j *job) follow(ctx context.Context, patience time.Duration) (stuck bool, err error) {
	var first []int32
	for start := time.Now(); ; {
		// The fence also moves the stream, without which no table becomes ready.
		err := j.link().CatchUp(ctx, patience, j.plan.subscription)
		if behind := (*link.BehindError)(nil); errors.As(err, &behind) {
			return behind.Failing, err
		} else if err != nil {
			return false, err
		}
		var waiting, steady bool
		var copiers []int32
		err = j.subscriber.QueryRow(ctx, `
			SELECT count(*) > 0, coalesce(bool_or(w.pid = ANY ($3::int[])), false), array_remove(array_agg(w.pid), NULL)
			FROM pg_subscription_rel r LEFT JOIN pg_stat_get_subscription($1::oid) w ON w.relid = r.srrelid
			WHERE r.srsubid = $1::oid AND r.srrelid = ANY ($2::oid[]) AND r.srsubstate <> 'r'`,
			j.plan.subscription.OID, j.plan.targetOIDs(), first).Scan(&waiting, &steady, &copiers)
		switch {
		case err != nil:
			return false, j.subscriber.blame(err)
		case !waiting:
			return false, nil
		case time.Since(start) > patience:
			return !steady, errNotReady
		case len(first) == 0:
			first = copiers
		}
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return false, err
		}
	}
}
