package resync

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
)

// catchUp waits, holding no table lock, until the subscriber has applied what the
// publisher has committed. Only the subscriber's log says which table a worker is
// stuck on, so we discard a stuck worker's changes to ours and see whether it moves.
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
		return j.subscriber.wrap(err)
	}
	// A worker that was already failing may disable the subscription once more after we enable it.
	discarding, enablings := false, 2
	for {
		stuck, err := j.awaitWorker(ctx, min(restart, max(time.Until(j.deadline), j.MaxPause)))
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
			err = j.enableSubscription(ctx)
		case disabled || time.Now().After(j.deadline):
			if discarding {
				return fmt.Errorf("setting this table's changes aside did not free the worker: %w", err)
			}
			return err
		case stuck && !discarding:
			discarding, err = true, j.freeWorker(ctx)
		default:
			continue
		}
		if err != nil {
			return err
		}
	}
}

// freeWorker adds discard triggers for a stuck worker. First it waits for the worker's next
// try, which shows that it reads from our publisher. Under disable_on_error there is none.
func (j *job) freeWorker(ctx context.Context) error {
	if s := j.plan.subscription; !s.DisableOnError {
		if err := j.link().AwaitRetry(ctx, s); err != nil {
			return err
		}
	}
	return j.addTriggers(ctx)
}

var errNotReady = errors.New("its initial copy has not finished: wait for it, or see the subscriber's log for why it fails")

// awaitWorker waits for the tables' initial copies and then for a fence. If patience
// runs out, stuck tells a worker that fails from one that is only slow.
func (j *job) awaitWorker(ctx context.Context, patience time.Duration) (stuck bool, err error) {
	var first []int32
	start := time.Now()
	err = pg.Poll(ctx, 50*time.Millisecond, func() (bool, error) {
		// The fence also moves the stream, without which no table becomes ready.
		if err := j.link().CatchUp(ctx, patience, j.plan.subscription); err != nil {
			behind, ok := errors.AsType[*link.BehindError](err)
			stuck = ok && behind.Failing
			return false, err
		}
		// A copy is steady if one of the workers that we first saw is still at it.
		var waiting, steady bool
		var copiers []int32
		err := j.subscriber.QueryRow(ctx, `
			SELECT count(*) > 0, coalesce(bool_or(w.pid = ANY ($3::int[])), false), array_remove(array_agg(w.pid), NULL)
			FROM pg_subscription_rel r LEFT JOIN pg_stat_get_subscription($1::oid) w ON w.relid = r.srrelid
			WHERE r.srsubid = $1::oid AND r.srrelid = ANY ($2::oid[]) AND r.srsubstate <> 'r'`,
			j.plan.subscription.OID, j.plan.subscriberOIDs(), first).Scan(&waiting, &steady, &copiers)
		if waiting && time.Since(start) > patience {
			stuck = !steady
			return false, errNotReady
		}
		if len(first) == 0 {
			first = copiers
		}
		return !waiting, j.subscriber.wrap(err)
	})
	return stuck, err
}
