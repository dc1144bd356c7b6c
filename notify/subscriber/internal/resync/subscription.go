package resync

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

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
	return j.subscriber.transact(ctx, j.MaxPause, func() error {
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
	return j.subscriber.transact(ctx, j.Timeout, func() error {
		return j.subscriber.run(ctx, "ALTER SUBSCRIPTION "+s.Ident()+" ENABLE")
	})
}
