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
		_, err := tx.Exec(ctx, writeSettings())
		if err == nil && r.result.Resumable {
			_, err = tx.Exec(ctx, `UPDATE shapedrop.restreams SET written_by = pg_current_xact_id(), stage = $1::text,
				position = CASE WHEN id = ANY ($2::uuid[]) THEN $3::pg_lsn END
				WHERE relid IN (SELECT relid FROM shapedrop.restreams WHERE id = ANY ($4::uuid[]) ORDER BY relid FOR UPDATE)`,
				finished, withRows, position.String(), all)
		}
		return err
	}); err != nil {
		return fmt.Errorf("record the end of the restream: %w", err)
	}
	return nil
}

// sendOneMore sends a row, and one that passes each row filter. It reports whether the table has any.
func (w *walk) sendOneMore(ctx context.Context) (found bool, err error) {
	var filters map[uint32]string
	if _, err := w.transact(ctx, func(b *batch) (err error) {
		filters, err = catalog.RowFilters(ctx, b.tx, w.table.Filters)
		return err
	}); err != nil {
		return false, err
	}
	order := ""
	if w.table.Key != nil {
		order = " ORDER BY " + pg.Idents(w.table.Key)
	}
	for _, filter := range append(slices.Collect(maps.Values(filters)), "true") {
		// If a row is locked, one further on is tried.
		for offset := 0; ; {
			b, err := w.transact(ctx, func(b *batch) (err error) {
				// This commit waits for the disk, and so all the batches before it are safe.
				if _, err = b.tx.Exec(ctx, "SET LOCAL synchronous_commit = local"); err == nil {
					b.rows, err = texts(ctx, b.tx, fmt.Sprintf("SELECT ctid FROM ONLY %s WHERE %s%s OFFSET %d LIMIT 1", w.table, filter, order, offset))
				}
				return err
			})
			if err != nil {
				return false, err
			}
			if found = found || len(b.rows) > 0; b.sentNone() {
				offset = 2*offset + 1
				continue
			} else if len(b.rows) > 0 || offset == 0 {
				break
			}
			if offset, err = 0, w.pause(ctx, lockedRows); err != nil {
				return false, err
			}
		}
	}
	return found, nil
}
