package restream

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// sweepPages is how many pages one query of a sweep reads.
const sweepPages = 1024

// sweep sends the rows with values out of line that writers have updated during the walk.
// The walk may have missed such a row, if its key moved or it changed just ahead of its
// batch, and the writer's UPDATE sent only the values that are in line.
//
// The rows are those of one snapshot, so none can slip past a second time. While that is
// held, each one's newer versions are kept too, and can be followed. A sweep that is
// interrupted therefore reads the table from its start again, but passes over what it has sent.
func (w *walk) sweep(ctx context.Context) error {
	snapshot, err := w.db.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	if err != nil {
		return err
	}
	defer func() { _ = snapshot.Rollback(ctx) }()
	if _, err := snapshot.Exec(ctx, `SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0; `+
		scanSettings+"; "+pg.SetTimeout("lock_timeout", lockTimeout)+"; SELECT; SAVEPOINT unlocked"); err != nil {
		return err
	}
	ours := map[string]bool{}
	for _, xid := range w.Batches {
		ours[xid] = true
	}
	for page, pages := int64(0), int64(1); page < pages; page += sweepPages {
		w.report("looking for rows that writers have moved")
		var rows []string
		// The batch keeps the table as it is, and the rollback frees the snapshot's lock on it.
		if _, err := w.transact(ctx, func(*batch) (err error) {
			if page == 0 {
				err = snapshot.QueryRow(ctx, "SELECT "+w.table.pages()).Scan(&pages)
			}
			if err == nil {
				rows, err = w.updatedByOthers(ctx, snapshot, page, ours)
			}
			_, undone := snapshot.Exec(ctx, "ROLLBACK TO unlocked")
			return errors.Join(err, undone)
		}); err != nil {
			return err
		}
		if err := w.follow(ctx, rows); err != nil {
			return err
		}
	}
	_, err = w.transact(ctx, func(b *batch) error {
		b.Stage = sent
		return nil
	})
	return err
}

// updatedByOthers returns such rows from sweepPages pages. It sorts out their transactions
// first, since looking at a value out of line may fetch it.
func (w *walk) updatedByOthers(ctx context.Context, snapshot pgx.Tx, page int64, ours map[string]bool) ([]string, error) {
	from := fmt.Sprintf("FROM ONLY %s WHERE ctid >= '(%d,0)' AND ctid < '(%d,0)'", w.table, page, page+sweepPages)
	xids, err := texts(ctx, snapshot, "SELECT xmin "+from+" AND age(xmin) <= age($1::xid8::xid) GROUP BY xmin", w.Horizon)
	if xids = slices.DeleteFunc(xids, func(xid string) bool { return ours[xid] }); len(xids) == 0 {
		return nil, err
	}
	return texts(ctx, snapshot, "SELECT ctid "+from+" AND CASE WHEN xmin = ANY ($1::xid[]) THEN "+outOfLine(w.table.varlenas())+" END", xids)
}

// follow sends the latest version of each row, unless it has been deleted.
func (w *walk) follow(ctx context.Context, rows []string) error {
	for len(rows) > 0 {
		if err := w.keepPace(ctx); err != nil {
			return err
		}
		var taken int
		b, err := w.transact(ctx, func(b *batch) (err error) {
			taken = min(len(rows), w.size)
			// currtid2 returns its argument both for a row that is unchanged and for one that is deleted.
			b.rows, err = texts(ctx, b.tx, `
				SELECT latest FROM pg_catalog.unnest($1::tid[]) was, pg_catalog.currtid2($2::text, was) latest
				WHERE latest <> was OR EXISTS (SELECT FROM ONLY `+w.table.String()+` t WHERE t.ctid = was.was OFFSET 0)`, rows[:taken], w.table.String())
			return err
		})
		if err == nil && b.sentNone() {
			err = w.pause(ctx, lockedRows)
		}
		if err != nil {
			return err
		}
		rows = append(rows[taken:], b.unsent...)
	}
	return nil
}
