package notify

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/owed"
)

// Entry is a marker, and where each registered target stands on it.
type Entry struct {
	Marker
	Targets []Standing `json:"targets"`
}

// Standing is one line of the ledger.
type Standing struct {
	Target   string `json:"target"`
	State    State  `json:"state"`
	Evidence string `json:"evidence,omitempty"`
	Note     string `json:"note,omitempty"`
	Attempts int    `json:"attempts"`
}

// Filter picks entries. The zero value picks all.
type Filter struct {
	// After and Also pick the markers past a seq, and those with the given seqs.
	After int64
	Also  []int64
	// Owed keeps only what some target owes.
	Owed bool
	// Table keeps one table's markers: "table" or "schema.table", as SQL spells it.
	Table string
	// Last keeps only so many of the newest.
	Last int
}

// History calls visit with each entry that filter picks, oldest first.
func (l Ledger) History(ctx context.Context, filter Filter, visit func(Entry) error) error {
	return l.transact(ctx, func(tx pgx.Tx) error { return history(ctx, tx, filter, visit) })
}

func history(ctx context.Context, tx pgx.Tx, filter Filter, visit func(Entry) error) error {
	rows, _ := tx.Query(ctx, `
		SELECT `+markerColumns+`, (
			SELECT coalesce(json_agg(json_build_object(
				'target', t.name, 'state', coalesce(l.state, 'owed'), 'evidence', l.evidence,
				'note', l.note, 'attempts', coalesce(l.attempts, 0)) ORDER BY t.name), '[]')
			FROM shapedrop.targets t
			LEFT JOIN LATERAL (SELECT * FROM shapedrop.ledger WHERE marker = m.id AND target = t.name LIMIT 1) l ON true)
		FROM (
			SELECT * FROM shapedrop.markers m
			WHERE (m.seq > $1::bigint OR m.seq = ANY ($2::bigint[]))
			  AND (NOT $3::boolean OR EXISTS (SELECT FROM shapedrop.targets t WHERE `+owed.SQL+`))
			  AND (parse_ident(nullif($4::text, '')) IN (ARRAY[m.table_name], ARRAY[m.schema_name, m.table_name])) IS NOT FALSE
			ORDER BY m.seq DESC LIMIT nullif($5::int, 0)
		) m ORDER BY m.seq`, filter.After, filter.Also, filter.Owed, filter.Table, filter.Last)
	defer rows.Close()
	for rows.Next() {
		var entry Entry
		if err := rows.Scan(append(entry.fields(), &entry.Targets)...); err != nil {
			return fmt.Errorf("read the markers: %w", err)
		}
		if err := visit(entry); err != nil {
			return err
		}
	}
	if err := rows.Err(); err != nil {
		return fmt.Errorf("read the markers: %w", explainName(err))
	}
	return nil
}

// Latest returns the seq of the newest marker, or 0.
func (l Ledger) Latest(ctx context.Context) (seq int64, err error) {
	if err := l.DB.QueryRow(ctx, `SELECT coalesce(max(seq), 0) FROM shapedrop.markers`).Scan(&seq); err != nil {
		return 0, fmt.Errorf("read the markers: %w", err)
	}
	return seq, nil
}

// Unlocated returns the IDs of the markers past a seq that have no LSN.
func (l Ledger) Unlocated(ctx context.Context, after int64) ([]string, error) {
	rows, _ := l.DB.Query(ctx, `SELECT id::text FROM shapedrop.markers WHERE seq > $1::bigint AND lsn IS NULL`, after)
	ids, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return nil, fmt.Errorf("read the markers: %w", err)
	}
	return ids, nil
}

// Prune deletes the markers older than age, with their ledger lines, except
// those that a registered target still owes. It returns how many of each.
func (l Ledger) Prune(ctx context.Context, age time.Duration) (pruned, kept int64, err error) {
	err = l.transact(ctx, func(tx pgx.Tx) error {
		// A target that registers meanwhile would owe what is being deleted.
		if _, err := tx.Exec(ctx, `SET TRANSACTION ISOLATION LEVEL READ COMMITTED; LOCK shapedrop.targets IN SHARE MODE`); err != nil {
			return err
		}
		return tx.QueryRow(ctx, `
			WITH old AS MATERIALIZED (
				SELECT m.id, EXISTS (SELECT FROM shapedrop.targets t WHERE `+owed.SQL+`) AS owed
				FROM shapedrop.markers m WHERE m.created_at < now() - make_interval(secs => $1::float8)
			), pruned AS (
				DELETE FROM shapedrop.markers WHERE id IN (SELECT id FROM old WHERE NOT owed) RETURNING 1
			)
			SELECT (SELECT count(*) FROM pruned), (SELECT count(*) FROM old WHERE owed)`, age.Seconds()).Scan(&pruned, &kept)
	})
	if err != nil {
		return 0, 0, fmt.Errorf("prune: %w", err)
	}
	return pruned, kept, nil
}
