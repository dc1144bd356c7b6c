package restream

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// finish gives the walks their position.
//
// It has to lie after the last batch's commit. But some readers acknowledge only the commits
// that they are sent, and on an idle database would never pass it. So once it is read,
// one more row of each table is sent.
func (r *run) finish(ctx context.Context, walks []*walk) error {
	if !slices.ContainsFunc(walks, func(w *walk) bool { return w.Stage != finished }) {
		for _, w := range walks {
			r.result.Position = max(r.result.Position, w.Position)
		}
		return nil
	}
	var position pg.LSN
	if err := r.db.QueryRow(ctx, "SELECT pg_catalog.pg_current_wal_insert_lsn()::text").Scan(&position); err != nil {
		return fmt.Errorf("read the position of the restream: %w", err)
	}
	var all, withRows []string
	for _, w := range walks {
		found, err := w.sendOneMore(ctx)
		if err != nil {
			return fmt.Errorf("restream %s: %w", w.table.Label, err)
		}
		if all = append(all, w.ID); found || w.Rows > 0 {
			withRows, r.result.Position = append(withRows, w.ID), position
		}
	}
	if err := pgx.BeginFunc(ctx, r.db, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, settings()+"; SET LOCAL lock_timeout = 0")
		if err == nil && r.result.Resumable {
			_, err = tx.Exec(ctx, `UPDATE shapedrop.restreams SET written_by = pg_current_xact_id(), stage = $1::text,
				position = CASE WHEN id = ANY ($2::uuid[]) THEN $3::pg_lsn END WHERE id = ANY ($4::uuid[])`, finished, withRows, position.String(), all)
		}
		return err
	}); err != nil {
		return fmt.Errorf("record the end of the restream: %w", err)
	}
	return nil
}

// sendOneMore sends a row, and one that passes each row filter. It reports whether the table has any.
func (w *walk) sendOneMore(ctx context.Context) (found bool, err error) {
	for {
		waiting := false
		err := w.transact(ctx, func(b *batch) error {
			filters, err := catalog.RowFilters(ctx, b.tx, w.table.Filters)
			if err != nil {
				return err
			}
			var rows []string
			waiting = false
			for _, filter := range append(slices.Collect(maps.Values(filters)), "true") {
				var free *string
				var exists bool
				first := "SELECT ctid FROM ONLY " + w.table.String() + " WHERE " + filter
				if w.table.Key != nil {
					first += " ORDER BY " + pg.Idents(w.table.Key)
				}
				if err := b.tx.QueryRow(ctx, "SELECT ("+first+" LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)::text, ("+first+" LIMIT 1) IS NOT NULL").Scan(&free, &exists); err != nil {
					return err
				}
				if free != nil && !slices.Contains(rows, *free) {
					rows = append(rows, *free)
				}
				found, waiting = found || exists, waiting || exists && free == nil
			}
			// This commit waits for the disk, and so do all the batches before it.
			if _, err = b.tx.Exec(ctx, "SET LOCAL synchronous_commit = local"); err == nil {
				_, err = b.send(ctx, rows)
			}
			b.Rows = w.Rows
			return err
		})
		if err != nil || !waiting {
			return found, err
		}
		w.report("waiting for rows that others have locked")
		if err := pg.Sleep(ctx, lockPause); err != nil {
			return found, err
		}
	}
}
