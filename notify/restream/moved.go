package restream

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// sweepPages is how many pages one query of a sweep reads.
const sweepPages = 512

// sweep sends the rows with values out of line that writers have updated during the walk.
// A writer may have moved such a row from ahead of the walk to behind it, and its UPDATE
// sent only the values that are in line.
//
// The rows are those of one snapshot, so none can slip past a second time. While that is
// held, each one's newer versions are kept too, and can be followed. A sweep that is
// interrupted therefore reads the table from its start again, but sends no row twice.
func (w *walk) sweep(ctx context.Context) error {
	snapshot, err := w.db.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	if err != nil {
		return err
	}
	defer func() { _ = snapshot.Rollback(ctx) }()
	if _, err := snapshot.Exec(ctx, `SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0;
		SET LOCAL row_security = off; SET LOCAL enable_seqscan = off; SET LOCAL max_parallel_workers_per_gather = 0; SELECT; `+pg.SetTimeout("lock_timeout", lockTimeout)); err != nil {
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
		if err := w.transact(ctx, func(*batch) error {
			return pg.WithRollback(ctx, snapshot, func(db sql.DB) (err error) {
				if page == 0 {
					err = db.QueryRow(ctx, "SELECT "+pagesOf(w.table)).Scan(&pages)
				}
				if err == nil {
					rows, err = w.updatedByOthers(ctx, db, page, ours)
				}
				return err
			})
		}); err != nil {
			return err
		}
		if err := w.follow(ctx, rows); err != nil {
			return err
		}
	}
	return w.transact(ctx, func(b *batch) error {
		b.Stage = sent
		return nil
	})
}

// updatedByOthers returns such rows from sweepPages pages. It sorts out their transactions
// first, since looking at a value out of line fetches it.
func (w *walk) updatedByOthers(ctx context.Context, db sql.DB, page int64, ours map[string]bool) (rows []string, err error) {
	from := fmt.Sprintf("FROM ONLY %s WHERE ctid >= '(%d,0)' AND ctid < '(%d,0)'", w.table, page, page+sweepPages)
	var xids []string
	if err := db.QueryRow(ctx, "SELECT ARRAY(SELECT xmin "+from+" AND age(xmin) <= age($1::xid8::xid) GROUP BY xmin)::text[]", w.Horizon).Scan(&xids); err != nil {
		return nil, err
	}
	if xids = slices.DeleteFunc(xids, func(xid string) bool { return ours[xid] }); len(xids) == 0 {
		return nil, nil
	}
	large := outOfLine(slices.DeleteFunc(slices.Clone(w.table.Columns), func(c column) bool { return !c.Varlena }))
	err = db.QueryRow(ctx, "SELECT ARRAY(SELECT ctid "+from+" AND CASE WHEN xmin = ANY ($1::xid[]) THEN "+large+" END)::text[]", xids).Scan(&rows)
	return rows, err
}

// follow sends the latest version of each row, unless it has been deleted.
func (w *walk) follow(ctx context.Context, rows []string) error {
	for len(rows) > 0 {
		if err := w.keepPace(ctx); err != nil {
			return err
		}
		var taken int
		var latest, left []string
		if err := w.transact(ctx, func(b *batch) (err error) {
			taken = min(len(rows), w.size/4+1)
			// currtid2 returns its argument both for a row that is unchanged and for one that is deleted.
			if latest, err = b.column(ctx, `SELECT latest FROM unnest($1::tid[]) was, currtid2($2::text, was) latest
				WHERE latest <> was OR EXISTS (SELECT FROM ONLY `+w.table.String()+` t WHERE t.ctid = was.was OFFSET 0)`, rows[:taken], w.table.String()); err == nil {
				left, err = b.send(ctx, latest)
			}
			return err
		}); err != nil {
			return err
		}
		if rows = append(rows[taken:], left...); len(left) > 0 && len(left) == len(latest) {
			w.report("waiting for rows that others have locked")
			if err := pg.Sleep(ctx, lockPause); err != nil {
				return err
			}
		}
	}
	return nil
}
