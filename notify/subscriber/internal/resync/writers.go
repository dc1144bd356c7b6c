package resync

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
)

// withPartitions is SQL for the tables in $1 and their partitions.
const withPartitions = `(SELECT unnest($1::oid[]) UNION SELECT relid FROM unnest($1::oid[]) t, pg_partition_tree(t))`

// refuseOtherWriters refuses a table that holds rows from anywhere but this
// publisher, since they would be deleted as differences.
func (j *job) refuseOtherWriters(ctx context.Context) error {
	others, err := j.otherSubscriptions(ctx)
	if err != nil {
		return err
	}
	if len(others) > 0 {
		return fmt.Errorf("it has other writers: subscription %s also feeds it, and its rows would be deleted", others[0].Ident())
	}
	return inOrder(ctx, j.refuseTwoWay, j.subscriber.call(j.refuseLocalWriters))
}

// otherSubscriptions returns the subscriptions that write to our copies, apart from ours.
func (j *job) otherSubscriptions(ctx context.Context) ([]catalog.Subscription, error) {
	feeding, err := subscriptionsTo(ctx, j.subscriber, j.plan.onSubscriber.oids())
	return slices.DeleteFunc(feeding, func(s catalog.Subscription) bool { return s.OID == j.plan.subscription.OID }), err
}

// subscriptionsTo returns the subscriptions that write to tables, their partitions or
// their ancestors.
func subscriptionsTo(ctx context.Context, s *session, tables []uint32) ([]catalog.Subscription, error) {
	var oids []uint32
	err := s.QueryRow(ctx, `
		SELECT ARRAY(SELECT srsubid FROM pg_subscription_rel
		             WHERE srrelid IN `+withPartitions+`
		                OR srrelid IN (SELECT relid FROM unnest($1::oid[]) t, pg_partition_ancestors(t)))`, tables).Scan(&oids)
	if err != nil {
		return nil, s.wrap(err)
	}
	all, err := catalog.Subscriptions(ctx, s)
	return slices.DeleteFunc(all, func(sub catalog.Subscription) bool { return !slices.Contains(oids, sub.OID) }), err
}

// refuseTwoWay refuses a table that the publisher in turn subscribes to from our subscriber.
func (j *job) refuseTwoWay(ctx context.Context) error {
	feeding, err := subscriptionsTo(ctx, j.publisher, j.plan.onPublisher.oids())
	if err != nil {
		return err
	}
	for _, s := range feeding {
		var confirmed, end pg.LSN
		err := j.subscriber.QueryRow(ctx, `
			SELECT coalesce(confirmed_flush_lsn, '0/0')::text FROM pg_replication_slots
			WHERE database = current_database() AND slot_name = $1::text`, s.Slot).Scan(&confirmed)
		if errors.Is(err, pgx.ErrNoRows) {
			continue
		}
		if err != nil {
			return j.subscriber.wrap(err)
		}
		// A chain may use one slot name at every hop. A worker whose position
		// is outside this slot's range reads from some other server.
		status, err := link.Link{Subscriber: j.publisher}.Status(ctx, s)
		if err != nil {
			return err
		}
		if err := j.subscriber.QueryRow(ctx, `SELECT pg_current_wal_insert_lsn()::text`).Scan(&end); err != nil {
			return j.subscriber.wrap(err)
		}
		if status.Passed == 0 || confirmed <= status.Passed && status.Passed <= end {
			return fmt.Errorf("it has other writers: it also replicates back to the publisher, through subscription %s", s.Ident())
		}
	}
	return nil
}

// writer is a transaction that holds or awaits a write lock.
type writer struct {
	Transaction string
	// PID is 0 for a prepared transaction.
	PID int32
	// Worker means that it applies a subscription's changes.
	Worker bool
}

func (w writer) String() string {
	if w.PID == 0 {
		return "a prepared transaction"
	}
	return fmt.Sprintf("process %d", w.PID)
}

func writers(ctx context.Context, s *session, tables []uint32) ([]writer, error) {
	return collect[writer](ctx, s, `
		SELECT virtualtransaction, coalesce(pid, 0), EXISTS (SELECT FROM pg_stat_get_subscription(NULL) w WHERE w.pid = l.pid)
		FROM pg_locks l
		WHERE locktype = 'relation' AND mode = 'RowExclusiveLock' AND relation IN `+withPartitions+`
		  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`, tables)
}

// refuseLocalWriters looks for a session that is writing on the subscriber. Once
// we have locked the table, even one that seldom writes shows up, waiting for that lock.
func (j *job) refuseLocalWriters(ctx context.Context, s *session) error {
	first, err := writers(ctx, s, j.plan.onSubscriber.oids())
	first = slices.DeleteFunc(first, func(w writer) bool { return w.Worker || w.PID == 0 })
	if err != nil || len(first) == 0 {
		return err
	}
	// Ask twice: a worker that exits between pg_locks and pg_stat_get_subscription looks like
	// a user.
	second, err := writers(ctx, s, j.plan.onSubscriber.oids())
	for _, w := range first {
		if slices.Contains(second, w) {
			return fmt.Errorf("it has other writers: %s is writing to it on the subscriber, and its rows would be deleted: stop it first", w)
		}
	}
	return err
}

// awaitOpenWrites lets the publisher's open write transactions end. A lock
// request would wait for them too, but with every new writer queued behind it.
func (j *job) awaitOpenWrites(ctx context.Context) error {
	open, err := writers(ctx, j.publisher, j.plan.onPublisher.oids())
	for err == nil && len(open) > 0 {
		if time.Now().After(j.deadline) {
			return fmt.Errorf("%s keeps a write to it open on the publisher: end that transaction, or raise the timeout", open[0])
		}
		if err := pg.Sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
		var now []writer
		now, err = writers(ctx, j.publisher, j.plan.onPublisher.oids())
		open = slices.DeleteFunc(open, func(w writer) bool { return !slices.Contains(now, w) })
	}
	return err
}
