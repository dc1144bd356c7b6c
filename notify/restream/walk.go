package restream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

const (
	// mostSkipped bounds the record. With that many rows to come back to, the walk waits for them.
	mostSkipped = 10_000
	// lockPause is the wait before trying a locked row or table again.
	lockPause = 50 * time.Millisecond
	// bytesPerRow is the bytes of values that count as one more row of a batch.
	bytesPerRow = 512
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
	// catalogRows stands for the catalog as it was when table was read.
	catalogRows string
	// toasted means that the table had values out of line. Any later one was sent by its writer.
	toasted bool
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

func (w *walk) fromRecord(ctx context.Context) error {
	w.advance(record{})
	if err := w.transact(ctx, func(b *batch) (err error) {
		b.record, err = w.begin(ctx, b.tx)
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

// advance takes on a record that has committed.
func (w *walk) advance(to record) {
	w.sent, w.written, w.record = w.sent+to.Rows-w.Rows, w.written+to.WAL-w.WAL, to
}

// step sends the next rows, or at the end those that were skipped.
func (w *walk) step(ctx context.Context) error {
	if err := w.keepPace(ctx); err != nil {
		return err
	}
	stuck := false
	err := w.transact(ctx, func(b *batch) (err error) {
		var rows []string
		more := len(b.Skipped) < mostSkipped
		if more {
			if rows, more, err = b.pick(ctx); err != nil {
				return err
			}
		}
		if !more {
			n := min(len(b.Skipped), w.size)
			if rows, err = b.column(ctx, "SELECT ctid FROM ONLY "+w.table.String()+" WHERE ctid = ANY ($1::tid[])", b.Skipped[:n]); err != nil {
				return err
			}
			if b.Skipped = b.Skipped[n:]; n == 0 {
				if b.Stage, b.Reached = sent, nil; w.toasted {
					b.Stage = sweeping
				}
			}
		}
		left, err := b.send(ctx, rows)
		b.Skipped, stuck = slices.Concat(b.Skipped, left), !more && len(left) > 0 && len(left) == len(rows)
		return err
	})
	if err == nil && stuck {
		w.report("waiting for rows that others have locked")
		return pg.Sleep(ctx, lockPause)
	}
	w.report("sending")
	return err
}

// pick returns the ctids of the next rows, and moves on past them. more is false at the table's end.
func (b *batch) pick(ctx context.Context) (rows []string, more bool, err error) {
	t, size := b.walk.table, b.walk.size
	key, where, end := pg.Idents(t.Key), "true", ""
	if t.Key == nil {
		// No index returns rows in the order of their pages, so only a few pages are sorted at a time.
		from, page := "(0,0)", int64(0)
		if b.Reached != nil {
			from = b.Reached[0]
			page, _ = strconv.ParseInt(from[1:strings.IndexByte(from, ',')], 10, 64)
		}
		if page >= b.Pages {
			return nil, false, nil
		}
		end = fmt.Sprintf("(%d,0)", min(page+int64(size)/32+1, b.Pages))
		key, where = "ctid", "ctid > "+pg.Literal(from)+" AND ctid < "+pg.Literal(end)
	} else if b.Reached != nil {
		where = "(" + key + ") > (" + list(b.Reached, pg.Literal) + ")"
	}
	query := fmt.Sprintf("SELECT ctid FROM ONLY %s WHERE %s ORDER BY %s LIMIT %d", t, where, key, size)
	if b.walk.toasted {
		// A batch takes rows until their bytes fill it, and always one.
		query = fmt.Sprintf(`SELECT tid FROM (
			SELECT ctid AS tid, sum(%s) OVER (ORDER BY %s ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
			FROM ONLY %s WHERE %s ORDER BY %[2]s LIMIT %[5]d) next WHERE coalesce(before, 0) < %d`, t.bytes(), key, t, where, size, size*bytesPerRow)
	}
	// The last key is read in the same statement, while its row is sure to be there.
	last := "ctid::text"
	if t.Key != nil {
		last = list(t.Key, func(name string) string { return "format('%s', t." + pg.Ident(name) + ")" })
	}
	var joined string
	var reached []string
	if err := b.tx.QueryRow(ctx, fmt.Sprintf(`
		WITH picked AS MATERIALIZED (SELECT ARRAY(%s) AS tids)
		SELECT array_to_string(tids, ' '), (SELECT ARRAY[%s] FROM ONLY %s t WHERE ctid = picked.tids[cardinality(picked.tids)]) FROM picked`,
		query, last, t)).Scan(&joined, &reached); err != nil {
		return nil, false, err
	}
	switch rows = strings.Fields(joined); {
	case len(rows) > 0:
		b.Reached = reached
	case end != "":
		b.Reached = []string{end}
	default:
		return nil, false, nil
	}
	return rows, true, nil
}

// bytes returns SQL for the stored size of a row's values of variable length, which fetches none of them.
func (t *table) bytes() string {
	sum := "0::int8"
	for _, c := range t.Columns {
		if c.Varlena {
			sum += " + coalesce(pg_column_size(" + pg.Ident(c.Name) + "), 0)"
		}
	}
	return sum
}

// list spells each item, with commas between.
func list[T any](items []T, spell func(T) string) string {
	spelled := make([]string, len(items))
	for i, item := range items {
		spelled[i] = spell(item)
	}
	return strings.Join(spelled, ", ")
}
