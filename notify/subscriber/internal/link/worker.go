package link

import (
	"context"
	"fmt"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Status is what a subscription's apply worker is doing.
type Status struct {
	Enabled bool
	// PID is 0 while no worker runs. A stuck worker exits, and is started again
	// every wal_retrieve_retry_interval.
	PID int32
	// Passed is a position on the publisher. Every transaction that committed
	// before it is applied. It is 0 while no worker runs.
	Passed pg.LSN
	// ApplyErrors counts its failures since the statistics were reset, from Postgres 15.
	ApplyErrors int64
	// BlockedBy are the subscriber's processes whose locks the worker waits for.
	BlockedBy []int32
}

// The worker reports a message's position before it applies the message. But transactions
// arrive in commit order, so any position at or past X shows that the commits before X are
// applied. Parallel apply workers, from Postgres 16, have a leader_pid and are left out.
const workerQuery = `
	SELECT s.subenabled, coalesce(w.pid, 0), coalesce(greatest(w.received_lsn, w.latest_end_lsn), '0/0')::text
	FROM pg_catalog.pg_subscription s
	LEFT JOIN pg_catalog.pg_stat_get_subscription($1::oid) w
	       ON w.relid IS NULL AND to_jsonb(w) ->> 'leader_pid' IS NULL
	WHERE s.oid = $1::oid`

// worker reads the part of a Status that is cheap enough to poll.
func (l Link) worker(ctx context.Context, s catalog.Subscription) (Status, error) {
	var status Status
	if err := l.Subscriber.QueryRow(ctx, workerQuery, s.OID).Scan(&status.Enabled, &status.PID, &status.Passed); err != nil {
		return status, fmt.Errorf("look at the worker of subscription %s: %w", s.Ident(), err)
	}
	return status, nil
}

// Status reads the state of the worker of s.
func (l Link) Status(ctx context.Context, s catalog.Subscription) (Status, error) {
	status, err := l.worker(ctx, s)
	if err != nil {
		return status, err
	}
	var counted bool
	err = l.Subscriber.QueryRow(ctx, `
		SELECT pg_blocking_pids($1::int), to_regclass('pg_catalog.pg_stat_subscription_stats') IS NOT NULL`,
		status.PID).Scan(&status.BlockedBy, &counted)
	if err == nil && counted {
		err = l.Subscriber.QueryRow(ctx, `SELECT apply_error_count FROM pg_catalog.pg_stat_subscription_stats WHERE subid = $1::oid`,
			s.OID).Scan(&status.ApplyErrors)
	}
	if err != nil {
		return status, fmt.Errorf("look at the worker of subscription %s: %w", s.Ident(), err)
	}
	return status, nil
}

// Trouble says what keeps the worker of s from applying changes, and the next
// step. It is empty if the worker is running freely.
func (status Status) Trouble(s catalog.Subscription) string {
	switch {
	case !status.Enabled:
		return fmt.Sprintf("it is disabled: run ALTER SUBSCRIPTION %s ENABLE on the subscriber", s.Ident())
	case len(status.BlockedBy) > 0:
		return fmt.Sprintf("its worker is waiting for a lock held by process %d on the subscriber: end that transaction",
			status.BlockedBy[0])
	case status.PID != 0 && status.Passed != 0:
		return ""
	case status.ApplyErrors > 0:
		return fmt.Sprintf("its worker is not running and has failed %d times: the subscriber's log has the error",
			status.ApplyErrors)
	default:
		return "its worker is not running: the subscriber's log says why"
	}
}

// RetryInterval returns the subscriber's wal_retrieve_retry_interval, which is how
// long it may take to start a worker again.
func (l Link) RetryInterval(ctx context.Context) (interval time.Duration, _ error) {
	err := l.Subscriber.QueryRow(ctx, `SELECT setting::bigint * 1000000 FROM pg_catalog.pg_settings
		WHERE name = 'wal_retrieve_retry_interval'`).Scan((*int64)(&interval))
	if err != nil {
		return 0, fmt.Errorf("read the subscriber's settings: %w", err)
	}
	return interval, nil
}
