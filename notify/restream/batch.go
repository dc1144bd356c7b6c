package restream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

const (
	firstBatch, largestBatch = 100, 10_000
	// A batch is sized to hold its rows for about batchTime. One that meets far
	// slower rows is cancelled at batchTimeout, and tried again smaller.
	batchTime    = 20 * time.Millisecond
	batchTimeout = 250 * time.Millisecond
	// lockTimeout is far below any deadlock_timeout, so it is the batch that gives way.
	lockTimeout = 20 * time.Millisecond
)

// errReshaped means that the table has changed so that its restream has to start over.
var errReshaped = errors.New("the table was rewritten or altered during the restream: run it again")

// batch is one transaction of a walk.
type batch struct {
	walk *walk
	tx   pgx.Tx
	// record is what the walk's will be once this commits.
	record
	// rows is how many it tried to lock, at lockedAt. xids holds its transaction, if that has to be kept.
	rows     int
	lockedAt time.Time
	xids     []string
}

// settings are those of a batch. The search_path stays the role's, since functions in the
// table's constraints and indexes may need it. A commit that waited for the disk or a
// standby would keep its row locks meanwhile; a crash loses the record along with it.
func settings() string {
	return sql.OwnSettingsLocally() + `; SET TRANSACTION READ WRITE; SET LOCAL synchronous_commit = off; SET LOCAL row_security = off;
		SET LOCAL jit = off; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL max_parallel_workers_per_gather = 0; ` +
		pg.SetTimeout("lock_timeout", lockTimeout) + "; " + pg.SetTimeout("idle_in_transaction_session_timeout", pg.StallTimeout)
}

// transact runs work in a batch, and commits the record with it. It tries again for as
// long as another's lock is in the way.
func (w *walk) transact(ctx context.Context, work func(*batch) error) error {
	for {
		b := &batch{walk: w, record: w.record}
		err := pgx.BeginFunc(ctx, w.db, func(tx pgx.Tx) (err error) {
			b.tx = tx
			if err = b.lockTable(ctx); err == nil {
				err = work(b)
			}
			if err == nil && w.result.Resumable && (w.Stage == walking || w.Stage == sweeping) {
				err = b.save(ctx, tx, w.table, b.xids)
			}
			return err
		})
		switch {
		case err == nil:
			b.Batches = append(b.Batches, b.xids...)
			w.advance(b.record)
			if b.rows > 0 {
				fitting := int(int64(b.rows) * int64(batchTime) / int64(time.Since(b.lockedAt)+1))
				w.resize(fitting, time.Since(b.lockedAt) > batchTime)
			}
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case pg.HasCode(err, pg.QueryCanceled) && b.rows > 1:
			w.size = max(b.rows/8, 1)
		case pg.HasCode(err, pg.LockNotAvailable, pg.DeadlockDetected):
			if b.rows > 0 {
				w.size = max(b.rows/2, 1)
			}
			w.report("waiting for a lock on " + w.table.Label)
			if err := pg.Sleep(ctx, lockPause); err != nil {
				return err
			}
		case errors.Is(err, errRenamed) || pg.HasCode(err, pg.UndefinedTable, pg.InvalidSchemaName, pg.InsufficientPrivilege):
			// It was renamed or dropped, or a right was revoked. If none of those, the error is the answer.
			before := w.table.Name
			if err := w.readTable(ctx, w.db); err != nil {
				return err
			} else if w.table.Name != before {
				continue
			}
			return err
		default:
			return refusalIn(err, w.table)
		}
	}
}

// resize sets the next batch's size, given the rows that would have fitted the last one's time.
func (w *walk) resize(fitting int, slow bool) {
	if slow {
		w.size = max(w.size/4, min(fitting, w.size*3/4), 1)
	} else {
		w.size = min(max(min(fitting, w.size*2), w.size+w.size/8+1), largestBatch)
	}
}

var errRenamed = errors.New("another table has taken its name")

// lockTable keeps DDL away until the commit, and reads the table again if there was some since
// the last batch. So a trigger that is created meanwhile is seen before it could fire.
func (b *batch) lockTable(ctx context.Context) error {
	w := b.walk
	if _, err := b.tx.Exec(ctx, settings()+"; LOCK ONLY "+w.table.String()+" IN ROW EXCLUSIVE MODE"); err != nil {
		return err
	}
	var named, toasted bool
	var rows string
	if err := b.tx.QueryRow(ctx, `
		SELECT oid = $2::text::regclass, coalesce(pg_relation_size(nullif(reltoastrelid, 0)), 0) > 0, concat_ws(' ', xmin, ctid,
			ARRAY(SELECT xmin FROM pg_catalog.pg_attribute WHERE attrelid = $1::oid AND attnum > 0),
			ARRAY(SELECT xmin FROM pg_catalog.pg_index WHERE indrelid = $1::oid),
			ARRAY(SELECT xmin FROM pg_catalog.pg_trigger WHERE tgrelid = $1::oid),
			ARRAY(SELECT xmin FROM pg_catalog.pg_rewrite WHERE ev_class = $1::oid),
			ARRAY(SELECT xmin FROM pg_catalog.pg_publication_rel WHERE prrelid = ANY ($3::oid[])),
			ARRAY(SELECT xmin FROM pg_catalog.pg_publication))
		FROM pg_catalog.pg_class WHERE oid = $1::oid`, w.table.OID, w.table.String(), w.table.Ancestors).Scan(&named, &toasted, &rows); errors.Is(err, pgx.ErrNoRows) || err == nil && !named {
		return errRenamed
	} else if err != nil {
		return err
	}
	if rows != w.catalogRows {
		if err := w.readTable(ctx, b.tx); err != nil {
			return err
		}
		w.catalogRows = rows
	}
	if w.Shape == "" {
		w.toasted = toasted
	} else if w.Shape != w.table.Shape {
		return errReshaped
	}
	if len(w.table.Hooks) == 0 {
		return nil
	}
	_, err := b.tx.Exec(ctx, silenceHooks)
	return err
}

// readTable reads the table again, and returns any *Refusal.
func (w *walk) readTable(ctx context.Context, db sql.DB) error {
	var found tree
	err := pg.WithRollback(ctx, db, func(db sql.DB) (err error) {
		found.leaves, err = readTables(ctx, db, w.table.OID)
		return err
	})
	if err != nil {
		return err
	}
	if len(found.leaves) > 0 {
		w.table, found.root = found.leaves[0], found.leaves[0]
	}
	return found.refusal(ctx, db)
}

// column returns the one column of a query as text.
func (b *batch) column(ctx context.Context, query string, args ...any) (values []string, err error) {
	err = b.tx.QueryRow(ctx, "SELECT ARRAY("+query+")::text[]", args...).Scan(&values)
	return values, err
}

// send updates the rows with those ctids, and returns those that were locked or gone.
func (b *batch) send(ctx context.Context, rows []string) (left []string, err error) {
	if len(rows) == 0 {
		return nil, nil
	}
	t := b.walk.table
	// One row is given all the time that it takes.
	timeout := "0"
	if len(rows) > 1 {
		timeout = fmt.Sprint(batchTimeout.Milliseconds())
	}
	var before, after pg.LSN
	if err := b.tx.QueryRow(ctx, "SELECT pg_current_wal_insert_lsn()::text, set_config('statement_timeout', $1::text, true)", timeout).Scan(&before, nil); err != nil {
		return nil, err
	}
	b.rows, b.lockedAt = len(rows), time.Now()
	var count int64
	var changed bool
	var xid string
	if err := b.tx.QueryRow(ctx, t.update(b.walk.toasted), `{"`+strings.Join(rows, `","`)+`"}`).Scan(&count, &left, &changed, &xid, &after); err != nil {
		return nil, err
	}
	if changed {
		return nil, &Refusal{"a generated column of " + t.Label + " holds a value that its expression no longer gives, and an UPDATE would change it",
			"update those rows yourself, or put back the function that the expression calls"}
	}
	if b.Rows, b.WAL = b.Rows+count, b.WAL+int64(after-before); b.walk.toasted && count > 0 {
		b.xids = []string{xid}
	}
	return left, nil
}

// update returns the statement of send. It locks first, with SKIP LOCKED, so that it
// never waits for one row while it holds others.
//
// Setting a unique column can take the lock of FOR UPDATE, which foreign keys' checks
// wait for. So only the rare rows that hold such a column out of line have it set.
func (t *table) update(toasted bool) string {
	var plain, unique, generated []column
	for _, c := range t.Columns {
		switch {
		case toasted && c.Varlena && c.Unique:
			unique = append(unique, c)
		case toasted && c.Varlena:
			plain = append(plain, c)
		}
		if c.Generated {
			generated = append(generated, c)
		}
	}
	// Postgres computes generated columns again, so they are compared.
	computed := "NULL::text"
	if generated != nil {
		computed = "md5(ROW(" + list(generated, column.ident) + ")::text)"
	}
	update := func(rows string, columns []column) string {
		return fmt.Sprintf("UPDATE ONLY %s t SET %s WHERE ctid = ANY (ARRAY(SELECT tid FROM locked WHERE %s)) RETURNING %s AS computed",
			t, t.assignments(columns), rows, computed)
	}
	updates := "sent AS (" + update("true", plain) + ")"
	if unique != nil {
		updates = "most AS (" + update("NOT wide", plain) + "), rest AS (" + update("wide", slices.Concat(plain, unique)) +
			"), sent AS (TABLE most UNION ALL TABLE rest)"
	}
	return fmt.Sprintf(`
		WITH locked AS MATERIALIZED (
			SELECT ctid AS tid, %s AS wide, %s AS computed FROM ONLY %s WHERE ctid = ANY ($1::tid[]) FOR NO KEY UPDATE SKIP LOCKED
		), %s
		SELECT n, CASE WHEN n < cardinality($1::tid[]) THEN ARRAY(SELECT unnest($1::tid[]) EXCEPT SELECT tid FROM locked)::text[] END,
		       %t AND EXISTS (SELECT computed FROM sent EXCEPT ALL SELECT computed FROM locked),
		       pg_current_xact_id()::xid::text, pg_current_wal_insert_lsn()::text
		FROM (SELECT count(*) AS n FROM sent) counted`, outOfLine(unique), computed, t, updates, generated != nil)
}

func (c column) ident() string { return pg.Ident(c.Name) }

// assignments returns a SET list that changes nothing, and has the given columns stored anew.
//
// An UPDATE that keeps the pointer to a value out of line does not send the value. A whole
// row has no such pointers: forming one fetches the stored bytes, still compressed. OFFSET 0
// keeps the planner from seeing through that.
func (t *table) assignments(anew []column) string {
	var set []string
	var copied []column
	for _, c := range anew {
		if c.Generated {
			set = append(set, c.ident()+" = DEFAULT")
		} else {
			copied = append(copied, c)
		}
	}
	if copied != nil {
		set = append(set, fmt.Sprintf("(%s) = (SELECT %s FROM (SELECT coalesce(t.*) AS whole OFFSET 0) flat)",
			list(copied, column.ident), list(copied, func(c column) string { return "(flat.whole)." + c.ident() })))
	}
	if set != nil {
		return strings.Join(set, ", ")
	}
	// Any column will do, and some do better.
	merit := func(c column) int { return slices.Index([]bool{c.Fixed, c.Unique, c.Generated, true}, true) }
	c := slices.MaxFunc(t.Columns, func(a, b column) int { return merit(a) - merit(b) })
	if c.Generated {
		return c.ident() + " = DEFAULT"
	}
	return c.ident() + " = t." + c.ident()
}

// outOfLine returns SQL that is true if the row stores one of the columns out of line. The size
// of such a value leaves out its header, so a row of it is larger than that and the row's 24 bytes.
func outOfLine(columns []column) string {
	tests := []string{"false"}
	for _, c := range columns {
		tests = append(tests, fmt.Sprintf("pg_column_size(ROW(%s)) > 24 + pg_column_size(%[1]s)", c.ident()))
	}
	return "(" + strings.Join(tests, " OR ") + ") IS TRUE"
}
