package resync

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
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
	restart, err := j.link().RetryInterval(ctx)
	if err != nil {
		return err
	}
	// A worker that is absent for less than this may just be starting.
	restart += time.Second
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
			j.plan.subscription.OID, j.plan.onSubscriber.oids(), first).Scan(&waiting, &steady, &copiers)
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

// suspendedNote ends the comment on a subscription that we disabled. It is how a
// rerun tells our doing from an operator's.
const suspendedNote = "\nDisabled by shapedrop resync: run it again."

// suspend disables a subscription that has disable_on_error. A worker held past
// wal_sender_timeout loses its connection, and that error would disable the
// subscription at some moment after we are gone.
func (j *job) suspend(ctx context.Context) error {
	s := j.plan.subscription
	if !s.DisableOnError {
		return nil
	}
	j.needsCleanup = true
	return j.subscriber.transact(ctx, j.MaxPause, func(ctx context.Context) error {
		comment, err := j.comment(ctx, j.subscriber)
		if err != nil {
			return err
		}
		return j.subscriber.run(ctx, "ALTER SUBSCRIPTION "+s.Ident()+" DISABLE",
			"COMMENT ON SUBSCRIPTION "+s.Ident()+" IS "+pg.Literal(comment+suspendedNote))
	})
}

// awaitSuspension waits for the worker to exit after suspend. It is a step of its own so
// that the publisher's writers need not wait too.
func (j *job) awaitSuspension(ctx context.Context) error {
	s := j.plan.subscription
	if j.DryRun || !s.DisableOnError {
		return nil
	}
	deadline := time.Now().Add(j.Timeout)
	return pg.Poll(ctx, 10*time.Millisecond, func() (bool, error) {
		status, err := j.link().Status(ctx, s)
		if err == nil && status.PID != 0 && time.Now().After(deadline) {
			err = fmt.Errorf("the worker of subscription %s, process %d, did not stop: run resync again", s.Ident(), status.PID)
		}
		return status.PID == 0, err
	})
}

// resume undoes a suspension, if there is one, in the open transaction of db.
func (j *job) resume(ctx context.Context, db *session) error {
	comment, err := j.comment(ctx, db)
	comment, suspended := strings.CutSuffix(comment, suspendedNote)
	if err != nil || !suspended {
		return err
	}
	name := j.plan.subscription.Ident()
	return db.run(ctx, "ALTER SUBSCRIPTION "+name+" ENABLE", "COMMENT ON SUBSCRIPTION "+name+" IS "+pg.Literal(comment))
}

func (j *job) comment(ctx context.Context, db *session) (string, error) {
	// Subscriptions are a shared catalog, but their comments are not.
	var comment string
	err := db.QueryRow(ctx, `SELECT coalesce(obj_description($1::oid, 'pg_subscription'), '')`, j.plan.subscription.OID).Scan(&comment)
	return comment, db.wrap(err)
}

// enableSubscription adds discard triggers and enables a disabled subscription. Somebody
// may have disabled it for a reason, so it does that only under Options.Enable, or if the
// trigger of an interrupted resync is what stopped it.
func (j *job) enableSubscription(ctx context.Context) error {
	s := j.plan.subscription
	ours, _, err := j.discardTriggers(ctx, j.subscriber)
	if err != nil {
		return err
	}
	interrupted := s.DisableOnError && slices.ContainsFunc(ours, func(trigger discardTrigger) bool { return trigger.Enabled })
	if !j.Enable && !interrupted {
		return fmt.Errorf("subscription %[1]s is disabled: run ALTER SUBSCRIPTION %[1]s ENABLE on the subscriber, "+
			"or resync with --enable if an error on this table disabled it", s.Ident())
	}
	if !s.Owned {
		return fmt.Errorf("subscription %s is disabled: to enable it, connect to the subscriber as its owner", s.Ident())
	}
	if err := j.addTriggers(ctx); err != nil {
		return err
	}
	return j.subscriber.transact(ctx, j.Timeout, j.subscriber.do("ALTER SUBSCRIPTION "+s.Ident()+" ENABLE"))
}
