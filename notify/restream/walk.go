package restream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

const (
	// mostSkipped bounds the record. With that many rows to come back to, the walk waits for them.
	mostSkipped = 10_000
	lockedRows  = "waiting for rows that others have locked"
)

// walk sends the rows of one table that stores rows.
//
// Rows are picked by key, and from then on known by their ctid. One that is no longer
// there was deleted or updated by a writer since the restream began, and that writer
// has sent it. moved.go deals with what such an update leaves out.
type walk struct {
	*run
	// record is as of the last commit. Its Shape is empty until the walk has begun.
	record
	table *table
	// toasted means that the table had values out of line. Any later one was sent by its writer.
	toasted bool
	// contended means that a batch has met a locked row.
	contended bool
	// size is the rows of the next batch.
	size int
}

// inTurn walks the table once nobody else is doing so.
func (w *walk) inTurn(ctx context.Context) error {
	lock, err := pg.Acquire(ctx, w.db, pg.LockKey(fmt.Sprint("shapedrop restream ", w.table.OID)), func(holder string) {
		w.report("waiting for the restream by " + holder)
	})
	if err != nil {
		return err
	}
	defer lock.Release()
	lost := lock.While(ctx, func(ctx context.Context) {
		for err = errReshaped; errors.Is(err, errReshaped); {
			err = w.fromRecord(ctx)
		}
	})
	return cmp.Or(lost, err)
}

func (w *walk) report(stage string) { w.Progress(stage, w.sent, w.total) }

// pause waits before another try at something that is locked.
func (w *walk) pause(ctx context.Context, stage string) error {
	w.report(stage)
	return pg.Sleep(ctx, 50*time.Millisecond)
}

func (w *walk) fromRecord(ctx context.Context) error {
	w.advance(record{})
	committed, err := w.committed(ctx, w.db, w.table)
	if err == nil && w.table.CustomTypes {
		err = w.awaitWriters(ctx)
	}
	if err != nil {
		return err
	}
	if _, err := w.transact(ctx, func(b *batch) (err error) {
		b.record, err = w.begin(ctx, b.tx, committed)
		return err
	}); err != nil {
		return err
	}
	for w.Stage == walking {
		if err := w.step(ctx); err != nil {
			return err
		}
	}
	if w.Stage == sweeping {
		return w.sweep(ctx)
	}
	return nil
}

// awaitWriters waits for the open transactions that have written to the table. ALTER TYPE does
// not, and their rows are decoded with the labels and fields of the time that they were written.
func (w *walk) awaitWriters(ctx context.Context) error {
	var xids []string
	return pg.Poll(ctx, 250*time.Millisecond, func() (done bool, err error) {
		xids, err = texts(ctx, w.db, `
			WITH locks AS MATERIALIZED (SELECT * FROM pg_catalog.pg_locks WHERE granted)
			SELECT own.transactionid FROM locks own JOIN locks held USING (virtualtransaction)
			WHERE own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock' AND coalesce(own.transactionid = ANY ($2::xid[]), true)
			  AND held.relation = $1::oid AND held.mode = 'RowExclusiveLock'
			  AND held.database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())`, w.table.OID, xids)
		if len(xids) > 0 {
			w.report("waiting for transaction " + xids[0] + ", which has written to " + w.table.Label)
		}
		return len(xids) == 0, err
	})
}

// advance takes on a record that has committed.
func (w *walk) advance(to record) {
	w.sent, w.written, w.record = w.sent+to.Rows-w.Rows, w.written+to.WAL-w.WAL, to
}

// step sends the next rows, or at the end those that were skipped.
func (w *walk) step(ctx context.Context) error {
	if err := w.keepPace(ctx); err != nil {
		return err
	}
	var more bool
	b, err := w.transact(ctx, func(b *batch) (err error) {
		if more = len(b.Skipped) < mostSkipped; more {
			if more, err = b.pick(ctx); more || err != nil {
				return err
			}
		}
		if len(b.Skipped) == 0 {
			if b.Stage, b.Reached = sent, nil; w.toasted {
				b.Stage = sweeping
			}
			return nil
		}
		n := min(len(b.Skipped), w.size)
		b.rows, err = texts(ctx, b.tx, "SELECT ctid FROM ONLY "+w.table.String()+" WHERE ctid = ANY ($1::tid[])", b.Skipped[:n])
		b.Skipped = b.Skipped[n:]
		return err
	})
	if err != nil {
		return err
	}
	if !more && b.sentNone() {
		return w.pause(ctx, lockedRows)
	}
	w.report("sending")
	return nil
}

func (b *batch) sentNone() bool { return len(b.rows) > 0 && len(b.unsent) == len(b.rows) }
