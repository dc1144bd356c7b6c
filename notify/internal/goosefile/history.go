package goosefile

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql"
)

// Row is a row of the version table. Old releases of goose recorded a rollback
// as one more row, with Applied false.
type Row struct {
	Version int64
	Applied bool
	At      time.Time
}

// History holds the rows, newest first.
type History []Row

// ReadHistory reads a version table, whose name is quoted already.
func ReadHistory(ctx context.Context, db sql.DB, table string) (History, error) {
	rows, _ := db.Query(ctx, `
		SELECT version_id, is_applied, pg_catalog.to_json(coalesce(tstamp, 'epoch')::timestamptz)
		FROM `+table+` ORDER BY id DESC`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Row])
}

// Latest returns each version's newest row.
func (h History) Latest() map[int64]Row {
	latest := make(map[int64]Row, len(h))
	for _, r := range slices.Backward(h) {
		latest[r.Version] = r
	}
	return latest
}

// Applied lists the versions that are applied, last applied first.
func (h History) Applied() []int64 {
	var applied []int64
	seen := make(map[int64]bool, len(h))
	for _, r := range h {
		if !seen[r.Version] && r.Applied {
			applied = append(applied, r.Version)
		}
		seen[r.Version] = true
	}
	return applied
}
