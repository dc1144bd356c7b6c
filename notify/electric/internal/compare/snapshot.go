package compare

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// settings end with Electric's own display settings, where those are not ours. The
// timeouts are lifted here because a pooler keeps none of a session's settings.
const settings = pg.FixedSettings + `; SET LOCAL shapedrop.quiet = on; SET LOCAL row_security = off;
	SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL transform_null_equals = off;
	SET LOCAL DateStyle = 'ISO, DMY'; SET LOCAL IntervalStyle = iso_8601; SET LOCAL extra_float_digits = 1`

// Snapshot is a table at one moment, and as much of a shape's log as leads up to
// that moment. Its transaction never commits, so it leaves nothing behind.
type Snapshot struct {
	Moment

	tx      pgx.Tx
	catalog *catalog.Catalog
	columns []catalog.Column
	key     []string
	// gone names what the definition needs and the database no longer has. The shape
	// should then not be served at all.
	gone string

	loaded int64
	// served holds the columns of the log's first row.
	served []string
}

// Begin takes a snapshot, which must be later than the shape's own. It waits for the
// table's lock for up to timeout, unless that is 0. Close the Snapshot when done.
func Begin(ctx context.Context, db *pgxpool.Pool, d Definition, timeout time.Duration) (*Snapshot, error) {
	tx, err := db.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadWrite})
	if err != nil {
		return nil, err
	}
	s := &Snapshot{tx: tx}
	if err := s.take(ctx, d, timeout); err != nil {
		s.Close(ctx)
		return nil, fmt.Errorf("read the table: %w", err)
	}
	return s, nil
}

// Close ends the transaction.
func (s *Snapshot) Close(ctx context.Context) {
	ctx, cancel := pg.Detached(ctx, pg.StallTimeout)
	defer cancel()
	_ = s.tx.Rollback(ctx)
}

func (s *Snapshot) take(ctx context.Context, d Definition, timeout time.Duration) error {
	lockTimeout := "SET LOCAL lock_timeout = 0"
	if timeout > 0 {
		lockTimeout = pg.SetTimeout("lock_timeout", timeout)
	}
	if _, err := s.tx.Exec(ctx, settings+"; "+lockTimeout); err != nil {
		return err
	}
	// The lock comes first, since a table that is rewritten after a snapshot looks empty to it.
	if err := s.runUnlessGone(ctx, "LOCK "+d.table.String()+" IN ACCESS SHARE MODE"); err != nil {
		return err
	}
	// Our own transaction's id is given out last, so it is above all that committed before End.
	var oid uint32
	err := s.tx.QueryRow(ctx, `
		SELECT coalesce(to_regclass($1)::oid, 0), pg_snapshot_xmax(s)::text::bigint, ARRAY(SELECT pg_snapshot_xip(s)::text::bigint),
		       pg_current_wal_insert_lsn()::text, pg_current_xact_id()::text::bigint
		FROM pg_current_snapshot() s`, d.table.String()).Scan(&oid, &s.xmax, &s.running, &s.End, &s.nextXID)
	if err != nil {
		return err
	}
	if s.catalog, err = catalog.Read(ctx, s.tx, catalog.Definitions, oid); err != nil {
		return err
	}
	if table := s.catalog.Table(oid); table == nil {
		s.gone = "its table is gone"
	} else if err := s.selectRows(ctx, table, d); err != nil {
		return err
	}
	// The filter is the user's SQL. It has been parsed, and runs only after this.
	_, err = s.tx.Exec(ctx, `SET LOCAL search_path = pg_catalog, pg_temp;
		CREATE TEMP TABLE shapedrop_log (place bigint, key text COLLATE "C", operation text, value jsonb);
		SET TRANSACTION READ ONLY`)
	return err
}

// selectRows creates the view of what the shape should hold. As a view, the filter
// finds its names in schema public, as Electric does, and our own query need not.
func (s *Snapshot) selectRows(ctx context.Context, table *catalog.Table, d Definition) error {
	names := d.columns
	for _, column := range table.Columns {
		if d.columns == nil {
			names = append(names, column.Name)
		}
		if slices.Contains(names, column.Name) {
			s.columns = append(s.columns, column)
		}
	}
	// The table may have been given another key since the shape was made.
	if len(without(table.Key, names)) == 0 {
		s.key = table.Key
	}
	if _, err := s.tx.Exec(ctx, "SET LOCAL search_path = pg_catalog, public, pg_temp"); err != nil {
		return err
	}
	return s.runUnlessGone(ctx, fmt.Sprintf("CREATE TEMP VIEW shapedrop_rows AS SELECT %s FROM %s WHERE (%s\n)",
		pg.Idents(slices.Compact(slices.Sorted(slices.Values(names)))), d.table, d.filter))
}

// runUnlessGone runs one statement, and sets s.gone if that names something that does not exist.
func (s *Snapshot) runUnlessGone(ctx context.Context, statement string) error {
	err := pgx.BeginFunc(ctx, s.tx, func(tx pgx.Tx) error {
		// Unlike Exec, this refuses a second statement.
		return tx.Conn().PgConn().ExecParams(ctx, statement, nil, nil, nil, nil).Read().Err
	})
	if pg.HasCode(err, pg.UndefinedTable, pg.InvalidSchemaName, pg.UndefinedColumn) {
		s.gone = pg.ServerError(err).Message
		return nil
	}
	return err
}
