package resync

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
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
	j.touched = true
	return j.subscriber.transact(ctx, j.MaxPause, func() error {
		comment, err := j.comment(ctx, j.subscriber)
		if err != nil {
			return err
		}
		return j.subscriber.run(ctx, "ALTER SUBSCRIPTION "+s.Ident()+" DISABLE",
			"COMMENT ON SUBSCRIPTION "+s.Ident()+" IS "+literal(comment+suspendedNote))
	})
}

// awaitSuspension waits for a suspended worker to exit, which is not worth
// keeping the publisher's writers waiting for.
func (j *job) awaitSuspension(ctx context.Context) error {
	s := j.plan.subscription
	if j.DryRun || !s.DisableOnError {
		return nil
	}
	for deadline := time.Now().Add(j.Timeout); ; {
		status, err := j.link().Status(ctx, s)
		if err != nil || status.PID == 0 {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("the worker of subscription %s, process %d, did not stop: run resync again", s.Ident(), status.PID)
		}
		if err := sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
}

// resume undoes a suspension, if there is one, in the open transaction of db.
func (j *job) resume(ctx context.Context, db *session) error {
	comment, err := j.comment(ctx, db)
	comment, suspended := strings.CutSuffix(comment, suspendedNote)
	if err != nil || !suspended {
		return err
	}
	name := j.plan.subscription.Ident()
	return db.run(ctx, "ALTER SUBSCRIPTION "+name+" ENABLE", "COMMENT ON SUBSCRIPTION "+name+" IS "+literal(comment))
}

func (j *job) comment(ctx context.Context, db *session) (string, error) {
	// Subscriptions are a shared catalog, but their comments are not.
	var comment string
	err := db.QueryRow(ctx, `SELECT coalesce(obj_description($1::oid, 'pg_subscription'), '')`, j.plan.subscription.OID).Scan(&comment)
	if err != nil {
		return "", db.blame(err)
	}
	return comment, nil
}

// revive enables a disabled subscription, behind a guard, if we were told to or
// if the guard of an interrupted resync is what stopped it. Otherwise somebody
// may have disabled it for a reason.
func (j *job) revive(ctx context.Context) error {
	s := j.plan.subscription
	ours, _, err := j.guards(ctx, j.subscriber)
	if err != nil {
		return err
	}
	interrupted := s.DisableOnError && slices.ContainsFunc(ours, func(g guard) bool { return g.Armed })
	if !j.Enable && !interrupted {
		return fmt.Errorf("subscription %[1]s is disabled: run ALTER SUBSCRIPTION %[1]s ENABLE on the subscriber, "+
			"or resync with --enable if an error on this table disabled it", s.Ident())
	}
	if !s.Owned {
		return fmt.Errorf("subscription %s is disabled: to enable it, connect to the subscriber as its owner", s.Ident())
	}
	if err := j.guard(ctx); err != nil {
		return err
	}
	return j.subscriber.transact(ctx, j.Timeout, func() error {
		return j.subscriber.run(ctx, "ALTER SUBSCRIPTION "+s.Ident()+" ENABLE")
	})
}
