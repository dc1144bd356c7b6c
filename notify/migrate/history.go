package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql"
)

var errNoHistory = errors.New("has no applied version, not even 0")

// row is a row of the version table. Old releases of goose recorded a rollback
// as one more row, with applied false.
type row struct {
	Version int64
	Applied bool
	At      time.Time
}

// history holds the rows, newest first.
type history []row

func (v *versions) read(ctx context.Context, db sql.DB) (history, error) {
	if !v.exists {
		return nil, nil
	}
	rows, _ := db.Query(ctx, `
		SELECT version_id, is_applied, pg_catalog.to_json(coalesce(tstamp, 'epoch')::timestamptz)
		FROM `+v.Tablename()+` ORDER BY id DESC`)
	h, err := pgx.CollectRows(rows, pgx.RowToStructByPos[row])
	if err != nil {
		return nil, fmt.Errorf("read the version table %s: %w", v.Tablename(), err)
	}
	// Starting from the first migration could wreck a database that has had them all.
	if len(history(h).applied()) == 0 {
		return nil, fmt.Errorf("the version table %s %w: restore its rows, or drop it to start from the first migration",
			v.Tablename(), errNoHistory)
	}
	v.rows = slices.Clone(h)
	return h, nil
}

// latest returns each version's newest row.
func (h history) latest() map[int64]row {
	latest := make(map[int64]row, len(h))
	for _, r := range slices.Backward(h) {
		latest[r.Version] = r
	}
	return latest
}

// applied lists the versions that are applied, last applied first.
func (h history) applied() []int64 {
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
