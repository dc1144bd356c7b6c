package restream

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// The stages of a restream, in order.
const (
	walking  = "walking"
	sweeping = "sweeping"
	sent     = "sent"
	finished = "finished"
)

// record is a row of shapedrop.restreams, whose definition explains the fields.
type record struct {
	ID, Shape, Horizon, Stage string
	Markers, Goal, Reached    []string
	Skipped, Batches          []string
	Rows, WAL                 int64
	Position                  pg.LSN
}

// hasRecords reports whether the role has a privilege on shapedrop.restreams, and can read
// the markers. A standby cannot read an unlogged table.
func hasRecords(ctx context.Context, db sql.DB, privilege string) (ok bool, err error) {
	err = db.QueryRow(ctx, `
		SELECT count(*) = 2 AND NOT pg_catalog.pg_is_in_recovery()
		FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
		WHERE n.nspname = 'shapedrop' AND c.relname IN ('restreams', 'markers') AND pg_catalog.has_schema_privilege(n.oid, 'USAGE')
		  AND pg_catalog.has_table_privilege(c.oid, 'SELECT') AND pg_catalog.has_table_privilege(c.oid, $1::text)`, privilege).Scan(&ok)
	if err != nil {
		return false, fmt.Errorf("look for the record of restreams: %w", err)
	}
	return ok, nil
}

// readRecord returns nil unless there is a record that still applies to t.
func readRecord(ctx context.Context, db sql.DB, t *table) (*record, error) {
	r := &record{Shape: t.Shape}
	err := db.QueryRow(ctx, `
		SELECT id::text, horizon::text, stage, markers::text[], goal, reached, skipped::text[], batches::text[], rows_sent, wal_bytes,
		       coalesce(position, '0/0')::text
		FROM shapedrop.restreams WHERE relid = $1::oid AND shape = $2::text AND xmin = written_by::xid`, t.OID, t.Shape).Scan(
		&r.ID, &r.Horizon, &r.Stage, &r.Markers, &r.Goal, &r.Reached, &r.Skipped, &r.Batches, &r.Rows, &r.WAL, &r.Position)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the record of restreams: %w", err)
	}
	return r, nil
}

func (r *record) covers(markers []string) bool {
	return !slices.ContainsFunc(markers, func(id string) bool { return !slices.Contains(r.Markers, id) })
}

// committed returns the markers that a restream of t which began now would come after.
func (r *run) committed(ctx context.Context, db sql.DB, t *table) (markers []string, _ error) {
	if !r.result.Resumable {
		return nil, nil
	}
	if err := db.QueryRow(ctx, `SELECT ARRAY(SELECT id FROM shapedrop.markers WHERE relid = ANY ($1::oid[]) OR id = ANY ($2::uuid[]))::text[]`,
		t.Ancestors, r.Markers).Scan(&markers); err != nil {
		return nil, fmt.Errorf("read the table's markers: %w", err)
	}
	return markers, nil
}

// earlier returns t's record, if it has one, and whether the run can go on from it.
func (r *run) earlier(ctx context.Context, db sql.DB, t *table, committed []string) (found record, resumes bool, err error) {
	if !r.result.Resumable {
		return record{}, false, nil
	}
	old, err := readRecord(ctx, db, t)
	switch {
	case old == nil:
		return record{}, false, err
	case r.Markers != nil:
		return *old, old.covers(r.Markers), nil
	case t.CustomTypes:
		// If the table is ignored, no marker would show that a type has changed since.
		rules, err := sql.IgnoreRules(ctx, db)
		if err != nil || slices.ContainsFunc(rules, func(rule sql.IgnoreRule) bool { return rule.Covers(t.Schema, t.Table) }) {
			return *old, false, err
		}
	}
	return *old, old.Stage != finished && old.covers(committed), nil
}

// begin takes up the table's record, or starts a new one. tx has the table locked.
func (w *walk) begin(ctx context.Context, tx pgx.Tx, committed []string) (record, error) {
	old, resumes, err := w.earlier(ctx, tx, w.table, committed)
	if err != nil {
		return record{}, err
	} else if resumes {
		w.result.Resumed = true
		return old, nil
	}
	// Whoever relies on the old one can rely on the new one.
	markers := append(old.Markers, committed...)
	slices.Sort(markers)
	r := record{Shape: w.table.Shape, Stage: walking, Markers: slices.Compact(markers)}
	err = tx.QueryRow(ctx, `SELECT gen_random_uuid()::text, pg_snapshot_xmin(pg_current_snapshot())::text, `+w.table.greatestKey()).Scan(
		&r.ID, &r.Horizon, &r.Goal)
	if err != nil || !w.result.Resumable {
		return r, err
	}
	if _, err := tx.Exec(ctx, `DELETE FROM shapedrop.restreams r
		WHERE relid = $1::oid OR NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = r.relid OFFSET 0)`, w.table.OID); err != nil {
		return r, err
	}
	_, err = tx.Exec(ctx, `
		INSERT INTO shapedrop.restreams (relid, id, shape, written_by, markers, horizon, stage, goal, rows_sent, wal_bytes)
		VALUES ($1::oid, $2::uuid, $3::text, pg_current_xact_id(), coalesce($4::uuid[], '{}'), $5::xid8, $6::text, $7::text[], 0, 0)`,
		w.table.OID, r.ID, r.Shape, r.Markers, r.Horizon, r.Stage, r.Goal)
	return r, err
}

// saveRecord is the part of a batch's statement that writes the record. See [batch.send].
const saveRecord = `
	UPDATE shapedrop.restreams r SET written_by = pg_catalog.pg_current_xact_id(), stage = $8::text, reached = $9::text[],
	       goal = CASE $8::text WHEN '` + walking + `' THEN goal END,
	       skipped = CASE $8::text WHEN '` + walking + `' THEN pg_catalog.array_cat($10::tid[], unsent) END,
	       batches = CASE WHEN $8::text <> '` + sent + `' THEN pg_catalog.array_cat(batches, batch) END,
	       rows_sent = totals.rows_sent, wal_bytes = totals.wal_bytes
	FROM totals WHERE relid = $6::oid AND id = $7::uuid`
