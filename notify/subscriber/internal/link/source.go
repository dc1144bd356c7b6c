package link

import (
	"context"
	"fmt"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
)

// AwaitRetry waits for a sign that the failing worker of s reads from this
// publisher. It passes no fence, so all else that ties it to the slot is a name,
// and staging and production often share those. But each of its tries uses the slot.
func (l Link) AwaitRetry(ctx context.Context, s catalog.Subscription) error {
	var interval time.Duration
	err := l.Subscriber.QueryRow(ctx, `SELECT setting::bigint * 1000000 FROM pg_catalog.pg_settings
		WHERE name = 'wal_retrieve_retry_interval'`).Scan((*int64)(&interval))
	if err != nil {
		return fmt.Errorf("read the subscriber's settings: %w", err)
	}
	first := int64(-1)
	for deadline := time.Now().Add(2*interval + 10*time.Second); time.Now().Before(deadline); {
		// A short try may fall between two looks, but is counted. A long one may
		// end before it is counted, but is seen.
		var active bool
		var sent int64
		err := l.Publisher.QueryRow(ctx, `
			SELECT active, coalesce((SELECT total_txns FROM pg_catalog.pg_stat_replication_slots WHERE slot_name = $1::text), 0)
			FROM pg_catalog.pg_replication_slots WHERE slot_name = $1::text`, s.Slot).Scan(&active, &sent)
		switch {
		case err != nil:
			return fmt.Errorf("look at slot %q: %w", s.Slot, err)
		case active || first >= 0 && sent > first:
			return nil
		}
		first = sent
		select {
		case <-ctx.Done():
			return fmt.Errorf("wait for the worker of subscription %s to try again: %w", s.Ident(), ctx.Err())
		case <-time.After(5 * time.Millisecond):
		}
	}
	return fmt.Errorf("the worker of subscription %s never reaches slot %q of this database: check that this is its direct "+
		"publisher, and see the subscriber's log for whether it can connect", s.Ident(), s.Slot)
}
