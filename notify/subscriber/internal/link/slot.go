package link

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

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
// production often use the same names. AwaitRetry and AwaitIdle get better evidence.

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

// AwaitIdle waits until the slot of s, which has just been disabled, is no longer in use.
func (l Link) AwaitIdle(ctx context.Context, s catalog.Subscription, patience time.Duration) error {
	return l.awaitSlot(ctx, s, patience, func(slot Slot) bool { return !slot.Active },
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
