// Package link observes the logical replication between one publisher database
// and one subscriber database. That needs no superuser on either side.
//
//	link.go    which subscriptions read from the publisher, as its slots show
//	worker.go  what a subscription's apply worker is doing
//	fence.go   waiting until the worker has applied all that the publisher has committed
package link

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// Link is a connection or a pool to each end. Neither may be an open transaction: that would
// freeze the statistics views, and keep a fence from committing.
type Link struct {
	Publisher, Subscriber sql.DB
}

// ErrNoSubscription means that the subscriber does not read from the publisher.
var ErrNoSubscription = errors.New("the subscriber has no subscription that reads from a slot of this database: " +
	"check that --db is its direct publisher")

// Subscriptions returns, by name, the subscriptions that read from the publisher, or
// ErrNoSubscription. If only is given, no other slots count.
//
// Only a superuser may read a subscription's connection string, so they are
// matched by slot. Another server may have a slot of the same name; Wait does
// not rely on the match, and never passes for a subscription to another server.
func (l Link) Subscriptions(ctx context.Context, only ...string) ([]catalog.Subscription, error) {
	all, err := catalog.Subscriptions(ctx, l.Subscriber)
	if err != nil {
		return nil, err
	}
	var slots []string
	err = l.Publisher.QueryRow(ctx, `
		SELECT ARRAY(SELECT slot_name::text FROM pg_catalog.pg_replication_slots
		             WHERE database = current_database() AND plugin = 'pgoutput' AND coalesce(slot_name = ANY ($1::text[]), true))`,
		only).Scan(&slots)
	if err != nil {
		return nil, fmt.Errorf("list the publisher's slots: %w", err)
	}
	ours := slices.DeleteFunc(all, func(s catalog.Subscription) bool { return !slices.Contains(slots, s.Slot) })
	if len(ours) == 0 {
		return nil, ErrNoSubscription
	}
	return ours, nil
}

// Slot is what any role can see of a subscription's slot on the publisher.
type Slot struct {
	Active bool
	// Role and Application belong to the connection that is using it, if one is.
	Role, Application string
	// Sent counts the transactions that have been decoded for it.
	Sent int64
}

// Slot reads the slot of s.
func (l Link) Slot(ctx context.Context, s catalog.Subscription) (slot Slot, _ error) {
	err := l.Publisher.QueryRow(ctx, `
		SELECT active, coalesce(usename::text, ''), coalesce(application_name, ''),
		       coalesce((SELECT total_txns FROM pg_catalog.pg_stat_replication_slots WHERE slot_name = $1::text), 0)
		FROM pg_catalog.pg_replication_slots LEFT JOIN pg_catalog.pg_stat_activity ON pid = active_pid
		WHERE slot_name = $1::text`, s.Slot).Scan(&slot.Active, &slot.Role, &slot.Application, &slot.Sent)
	if err != nil {
		return slot, fmt.Errorf("look at slot %q: %w", s.Slot, err)
	}
	return slot, nil
}

// A stuck worker passes no fence, so only a name ties it to our slot, and staging and
// production often use the same names. AwaitRetry and AwaitStop get better evidence.

// AwaitRetry waits until the failing worker of s is seen to use the slot, as it does
// each time that it starts again.
func (l Link) AwaitRetry(ctx context.Context, s catalog.Subscription) error {
	interval, err := l.RetryInterval(ctx)
	if err != nil {
		return err
	}
	sent := int64(math.MaxInt64)
	return l.awaitSlot(ctx, s, 2*interval+10*time.Second, func(slot Slot) bool {
		// A short try may fall between two polls, but shows in the count. A long one
		// may end before it is counted, but is seen while it lasts.
		used := slot.Active || slot.Sent > sent
		sent = slot.Sent
		return used
	}, fmt.Errorf("the worker of subscription %s never reaches slot %q of this database: check that this is its direct "+
		"publisher, and see the subscriber's log for whether it can connect", s.Ident(), s.Slot))
}

// slotReleaseTimeout limits the wait for a walsender to notice that its worker has exited.
const slotReleaseTimeout = 15 * time.Second

// AwaitStop waits until the worker of s, which has just been disabled, has exited, so that
// nothing is applied afterwards, and then until its slot is no longer in use.
func (l Link) AwaitStop(ctx context.Context, s catalog.Subscription, patience time.Duration) error {
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := pg.Poll(waiting, longestPoll, func() (bool, error) {
		status, err := l.worker(waiting, s)
		return status.PID == 0, err
	})
	if err != nil {
		return fmt.Errorf("wait for the worker of subscription %s to exit: %w", s.Ident(), err)
	}
	return l.awaitSlot(ctx, s, min(patience, slotReleaseTimeout), func(slot Slot) bool { return !slot.Active },
		fmt.Errorf("subscription %s is disabled, yet slot %q is still in use: check that it reads from this database", s.Ident(), s.Slot))
}

func (l Link) awaitSlot(ctx context.Context, s catalog.Subscription, patience time.Duration, done func(Slot) bool, timedOut error) error {
	deadline := time.Now().Add(patience)
	return pg.Poll(ctx, 5*time.Millisecond, func() (bool, error) {
		if slot, err := l.Slot(ctx, s); err != nil || done(slot) {
			return true, err
		} else if time.Now().After(deadline) {
			return false, timedOut
		}
		return false, nil
	})
}
