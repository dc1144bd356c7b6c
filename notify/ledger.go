package notify

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/owed"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// Ledger is the record of which target has purged which marker, and on what
// evidence. A target owes every marker that the ledger does not clear it of.
type Ledger struct {
	// DB should be a pool: a Confirmer holds a connection for each target.
	DB sql.DB
}

// State is where one target stands on one marker.
type State string

// The states of the ledger.
const (
	Owed      State = "owed"
	Confirmed State = "confirmed"
	// Waived is for a marker that an operator cleared with no evidence.
	Waived State = "waived"
)

// transact runs queries in a transaction, with JIT off. The planner takes the small,
// unanalysed table of targets for a large one, and would compile for longer than they
// run. It also clears the search_path, where another role could overload an operator.
func (l Ledger) transact(ctx context.Context, queries func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, l.DB, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "SET LOCAL jit = off; SET LOCAL search_path = pg_catalog, pg_temp"); err != nil {
			return err
		}
		return queries(tx)
	})
}

// Register enters a target, unless it is known. A new one owes every marker
// that there is, or with fromNow only those still to come.
func (l Ledger) Register(ctx context.Context, name string, fromNow bool) error {
	query := `INSERT INTO shapedrop.targets (name) VALUES ($1) ON CONFLICT DO NOTHING RETURNING name`
	// Only fromNow reads the marker table. If someone has locked that, the capture that
	// follows is the better one to wait: it says who holds the lock.
	if fromNow {
		query = `WITH entered AS (` + query + `)
			INSERT INTO shapedrop.ledger (marker, target, state)
			SELECT m.id, entered.name, 'waived' FROM entered, shapedrop.markers m`
	}
	_, err := l.DB.Exec(ctx, query, name)
	if err != nil {
		return fmt.Errorf("register target %s: %w", name, err)
	}
	return nil
}

// Forget removes a target with all that it owes, and reports whether it was known.
func (l Ledger) Forget(ctx context.Context, name string) (bool, error) {
	tag, err := l.DB.Exec(ctx, `DELETE FROM shapedrop.targets WHERE name = $1`, name)
	if err != nil {
		return false, fmt.Errorf("forget target %s: %w", name, err)
	}
	return tag.RowsAffected() > 0, nil
}

// Waive clears a target of what it owes on one table, for when someone has seen
// to the copy by hand. It returns how many markers that was. table is "table" or
// "schema.table", as SQL spells it. A bare name that is owed in several schemas
// is refused.
func (l Ledger) Waive(ctx context.Context, target, table string) (int64, error) {
	var waived, schemas int64
	const query = `
		WITH debt AS MATERIALIZED (
			SELECT m.id, m.schema_name FROM shapedrop.markers m, shapedrop.targets t
			WHERE t.name = $1 AND parse_ident($2::text) IN (ARRAY[m.table_name], ARRAY[m.schema_name, m.table_name])
			  AND ` + owed.SQL + `
		), spread AS (
			SELECT count(DISTINCT schema_name) AS schemas FROM debt
		), waived AS (
			INSERT INTO shapedrop.ledger AS l (marker, target, state, note)
			SELECT id, $1, 'waived', 'by ' || session_user FROM debt, spread WHERE schemas = 1
			ON CONFLICT (marker, target) DO UPDATE
			SET state = excluded.state, note = excluded.note, updated_at = excluded.updated_at
			WHERE l.state = 'owed' RETURNING 1
		)
		SELECT (SELECT count(*) FROM waived), schemas FROM spread`
	err := l.transact(ctx, func(tx pgx.Tx) error { return tx.QueryRow(ctx, query, target, table).Scan(&waived, &schemas) })
	if err != nil {
		return 0, fmt.Errorf("waive: %w", explainName(err))
	}
	if schemas > 1 {
		return 0, fmt.Errorf("nothing was waived: a table of that name is owed in %d schemas: write it as schema.table", schemas)
	}
	return waived, nil
}

// explainName adds the next step to parse_ident's refusal of a table's name.
func explainName(err error) error {
	if pg.IsInvalidName(err) {
		return errors.New(`the table's name is not valid: spell it as in SQL, such as orders or sales."Order Lines"`)
	}
	return err
}

// Debt is how many markers one target owes.
type Debt struct {
	Target string `json:"target"`
	Owed   int64  `json:"owed"`
}

// Debts returns the debt of every registered target, by name.
func (l Ledger) Debts(ctx context.Context) (debts []Debt, err error) {
	err = l.transact(ctx, func(tx pgx.Tx) (err error) {
		rows, _ := tx.Query(ctx, `
			SELECT t.name, (SELECT count(*) FROM shapedrop.markers m WHERE `+owed.SQL+`)
			FROM shapedrop.targets t ORDER BY t.name`)
		debts, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Debt])
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("count what is owed: %w", err)
	}
	return debts, nil
}

// Locate records where markers committed, and returns the IDs of those that
// are not visible. A slot can carry a commit before other sessions see it.
func (l Ledger) Locate(ctx context.Context, lsnByID map[string]string) (unseen []string, err error) {
	ids, lsns := make([]string, 0, len(lsnByID)), make([]string, 0, len(lsnByID))
	for id, lsn := range lsnByID {
		ids, lsns = append(ids, id), append(lsns, lsn)
	}
	// Losing an LSN in a crash loses nothing that matters, so it does not wait
	// for the disk. Nor for another process that is recording the same.
	err = l.DB.QueryRow(ctx, `
		WITH seen (id, lsn) AS (SELECT * FROM unnest($1::uuid[], $2::pg_lsn[])),
		located AS (
			UPDATE shapedrop.markers m SET lsn = free.lsn
			FROM (SELECT f.id, seen.lsn FROM seen, LATERAL (
				SELECT id FROM shapedrop.markers WHERE id = seen.id AND lsn IS NULL FOR NO KEY UPDATE SKIP LOCKED) f) free
			WHERE m.id = free.id AND m.id = ANY ($1::uuid[])
		)
		SELECT ARRAY(SELECT id::text FROM seen WHERE (SELECT true FROM shapedrop.markers m WHERE m.id = seen.id) IS NULL)
		FROM set_config('synchronous_commit', 'off', true)`, ids, lsns).Scan(&unseen)
	if err != nil {
		return nil, fmt.Errorf("record commit positions: %w", err)
	}
	return unseen, nil
}

// owed returns the oldest markers that a target owes, starting at seq from.
func (l Ledger) owed(ctx context.Context, target string, from int64, limit int) ([]Marker, error) {
	rows, _ := l.DB.Query(ctx, `
		SELECT `+markerColumns+` FROM shapedrop.markers m, (SELECT $1::text AS name) t
		WHERE m.seq >= $2::bigint AND `+owed.SQL+` ORDER BY m.seq LIMIT $3::int`, target, from, limit)
	markers, err := collectMarkers(rows)
	if err != nil {
		return nil, fmt.Errorf("read what is owed: %w", err)
	}
	return markers, nil
}

// record enters a target's results. It never takes a confirmation back.
func (l Ledger) record(ctx context.Context, target string, markers []Marker, results []Result) error {
	ids, evidence, notes := make([]string, len(markers)), make([]string, len(markers)), make([][]byte, len(markers))
	for i, result := range results {
		ids[i], evidence[i], notes[i] = markers[i].ID, storable(result.Evidence), []byte(storable(result.Note))
	}
	// A note may have characters that the database's encoding lacks.
	_, err := l.DB.Exec(ctx, `
		INSERT INTO shapedrop.ledger AS l (marker, target, state, evidence, note, attempts)
		SELECT id, $1, CASE evidence WHEN '' THEN 'owed' ELSE 'confirmed' END, nullif(evidence, ''),
		       nullif(CASE getdatabaseencoding() WHEN 'UTF8' THEN convert_from(note, 'UTF8') ELSE encode(note, 'escape') END, ''), 1
		FROM unnest($2::uuid[], $3::text[], $4::bytea[]) r (id, evidence, note)
		ON CONFLICT (marker, target) DO UPDATE
		SET state = excluded.state, evidence = excluded.evidence, note = excluded.note,
		    attempts = l.attempts + 1, updated_at = excluded.updated_at
		WHERE l.state = 'owed'`, target, ids, evidence, notes)
	if err != nil {
		return fmt.Errorf("write the ledger: %w", err)
	}
	return nil
}

// storable fits what a target said into a text column.
func storable(text string) string {
	const limit = 4000
	if len(text) > limit {
		text = text[:limit] + "…"
	}
	return strings.ToValidUTF8(strings.ReplaceAll(text, "\x00", ""), "\uFFFD")
}
