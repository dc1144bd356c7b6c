package restream

import (
	"context"
	"errors"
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
	batchTimeout = 60 * time.Millisecond
	// lockTimeout is far below any deadlock_timeout, so it is the batch that gives way.
	lockTimeout = 20 * time.Millisecond
)

var (
	errReshaped = errors.New("the table was rewritten or altered, so its restream has to start over")
	errRenamed  = errors.New("another table has taken its name")
)

// batch is one transaction of a walk.
type batch struct {
	walk *walk
	tx   pgx.Tx
	// record is what the walk's will be once this commits.
	record
	// rows are the ctids to send, and unsent those of them that were locked or gone.
	rows, unsent []string
	// hasty means that it updates the rows without locking them first, which saves a WAL record
	// for each, and gives up at once if one is locked.
	hasty bool
	// began is where the WAL ended at its start, and held how long it held its rows.
	began pg.LSN
	held  time.Duration
}

// scanSettings are those of every transaction that reads the table's rows.
//
// The search_path stays the role's, since functions in the table's constraints and indexes
// may need it. So our SQL qualifies whatever another schema could hold a better match for.
const scanSettings = `SET LOCAL row_security = off; SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0;
	SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_indexscan = on; SET LOCAL enable_tidscan = on`

// writeSettings are a batch's. A commit that waited for the disk or for a standby would keep
// its row locks meanwhile. A crash that loses the commit empties the record too.
func writeSettings() string {
	return "SET TRANSACTION READ WRITE; " + sql.OwnSettingsLocally() + "; " + scanSettings + "; SET LOCAL synchronous_commit = off; " +
		pg.SetTimeout("idle_in_transaction_session_timeout", pg.StallTimeout)
}

// transact runs a batch, for which choose sets the rows and the record. It tries again for
// as long as another's lock is in the way.
func (w *walk) transact(ctx context.Context, choose func(*batch) error) (*batch, error) {
	for {
		b := &batch{walk: w, record: w.record}
		err := pgx.BeginFunc(ctx, w.db, func(tx pgx.Tx) (err error) {
			b.tx = tx
			if err = b.lockTable(ctx); err == nil {
				err = choose(b)
			}
			if err == nil {
				err = b.send(ctx)
			}
			return err
		})
		switch {
		case err == nil:
			w.advance(b.record)
			w.resize(b)
			return b, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case pg.HasCode(err, pg.QueryCanceled) && len(b.rows) > 1:
			w.size = max(len(b.rows)/4, 1)
		case b.hasty && pg.HasCode(err, pg.LockNotAvailable):
			w.contended = true
		case pg.HasCode(err, pg.LockNotAvailable, pg.DeadlockDetected):
			if len(b.rows) > 0 {
				w.size = max(len(b.rows)/2, 1)
			}
			if err := w.pause(ctx, "waiting for a lock on "+w.table.Label); err != nil {
				return nil, err
			}
		case errors.Is(err, errRenamed) || pg.HasCode(err, pg.UndefinedTable, pg.InvalidSchemaName, pg.InsufficientPrivilege):
			// It may have been renamed or dropped, or a right revoked.
			before := w.table.Name
			if err := w.readTable(ctx, w.db); err != nil {
				return nil, err
			}
			if w.table.Name == before {
				return nil, err
			}
		default:
			return nil, refusalIn(err, w.table)
		}
	}
}

// resize moves the size toward what would have taken batchTime, by at most a factor of two.
func (w *walk) resize(b *batch) {
	if len(b.rows) > 0 {
		scale := min(max(float64(batchTime)/float64(b.held), 0.5), 2)
		w.size = min(int(float64(w.size)*scale)+1, largestBatch)
	}
}

// lockTable keeps DDL away until the commit, and reads the table again if there was some since
// the last batch. So a trigger that is created meanwhile is seen before it could fire.
func (b *batch) lockTable(ctx context.Context) error {
	w := b.walk
	if _, err := b.tx.Exec(ctx, writeSettings()+"; "+pg.SetTimeout("lock_timeout", lockTimeout)+
		"; LOCK ONLY "+w.table.String()+" IN ROW EXCLUSIVE MODE"); err != nil {
		return err
	}
	var toasted bool
	var rows string
	err := b.tx.QueryRow(ctx, `
		SELECT pg_catalog.pg_current_wal_insert_lsn()::text, coalesce(pg_catalog.pg_relation_size(nullif(reltoastrelid, 0::oid)), 0) > 0,
		       `+catalogRows+`
		FROM pg_catalog.pg_class c WHERE oid = $1::oid AND oid = $2::text::regclass::oid`,
		pg.KeepPlan(b.tx), w.table.OID, w.table.String()).Scan(&b.began, &toasted, &rows)
	if errors.Is(err, pgx.ErrNoRows) {
		return errRenamed
	} else if err != nil {
		return err
	}
	if rows != w.table.CatalogRows {
		if err := w.readTable(ctx, b.tx); err != nil {
			return err
		}
	}
	if w.Shape == "" {
		w.toasted = toasted
	} else if w.Shape != w.table.Shape {
		return errReshaped
	}
	if len(w.table.Hooks) > 0 {
		_, err = b.tx.Exec(ctx, silenceHooks)
	}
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

// texts returns the one column of a query as text.
func texts(ctx context.Context, db sql.DB, query string, args ...any) (values []string, err error) {
	err = db.QueryRow(ctx, "SELECT ARRAY("+query+")::text[]", args...).Scan(&values)
	return values, err
}

// send updates the rows, writes the record and commits. All of that goes to the server at
// once, so neither a slow line nor a frozen client keeps a row locked.
func (b *batch) send(ctx context.Context) error {
	w := b.walk
	// What is sent after the last stage is neither counted nor recorded.
	counts := w.Stage == walking || w.Stage == sweeping
	if len(b.rows) == 0 && !counts {
		return nil
	}
	// Only the plainest UPDATE is right whichever version of a row it ends up with.
	b.hasty = w.Stage == walking && !w.contended && !w.toasted && !slices.ContainsFunc(w.table.Columns, func(c column) bool { return c.Generated })
	query := "WITH " + w.table.update(w.toasted, b.hasty) + `, totals AS MATERIALIZED (
		SELECT $2::int8 + n AS rows_sent, $3::int8 + (pg_catalog.pg_current_wal_insert_lsn() - $4::pg_lsn)::int8 AS wal_bytes, unsent,
		       CASE WHEN n > 0 AND $5::bool THEN ARRAY[pg_catalog.pg_current_xact_id()::xid] END AS batch FROM outcome)`
	args := []any{`{"` + strings.Join(b.rows, `","`) + `"}`, b.Rows, b.WAL, b.began.String(), w.toasted}
	if len(b.rows) == 0 {
		args[0] = "{}"
	}
	if counts && w.result.Resumable {
		query, args = query+", saved AS ("+saveRecord+")", append(args, w.table.OID, b.ID, b.Stage, b.Reached, b.Skipped)
	}
	all := &pgx.Batch{}
	if b.hasty {
		all.Queue(pg.SetTimeout("lock_timeout", time.Millisecond))
	}
	// One row is given all the time that it takes.
	if len(b.rows) > 1 {
		all.Queue(pg.SetTimeout("statement_timeout", batchTimeout))
	}
	var rows, wal int64
	var xid []string
	all.Queue(query+`SELECT rows_sent, wal_bytes, unsent::text[], batch::text[], pg_catalog.clock_timestamp() - pg_catalog.statement_timestamp() FROM totals`,
		args...).QueryRow(func(row pgx.Row) error { return row.Scan(&rows, &wal, &b.unsent, &xid, &b.held) })
	// The chained transaction is empty, and is there for tx to end.
	all.Queue("COMMIT AND CHAIN")
	if err := b.tx.SendBatch(ctx, all).Close(); err != nil || !counts {
		return err
	}
	b.Rows, b.WAL, b.Batches = rows, wal, append(b.Batches, xid...)
	if b.Stage == walking {
		b.Skipped = append(b.Skipped, b.unsent...)
	}
	return nil
}
