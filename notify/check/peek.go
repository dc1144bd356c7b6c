package check

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify"
)

// peek runs look on a migration's connection, as the role that we logged in as
// and with plain settings, and then undoes all that it did.
func peek(ctx context.Context, conn *pgx.Conn, look func() error) error {
	begin, undo := "SAVEPOINT shapedrop_peek", "ROLLBACK TO shapedrop_peek; RELEASE shapedrop_peek"
	switch conn.PgConn().TxStatus() {
	case 'E':
		return nil
	case 'I':
		begin, undo = "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE", "ROLLBACK"
	}
	if _, err := conn.Exec(ctx, begin+`; SET LOCAL statement_timeout = 0; SET LOCAL search_path = pg_catalog;
		SET LOCAL SESSION AUTHORIZATION DEFAULT; SET LOCAL role TO DEFAULT`); err != nil {
		return err
	}
	err := look()
	if _, refused := errors.AsType[*pgconn.PgError](err); refused {
		// As in a read-only transaction. The look was only to find a line.
		err = nil
	}
	_, undoErr := conn.Exec(ctx, undo)
	return errors.Join(err, undoErr)
}

// rehearseCapture returns the markers after seq that there would be if the file
// ended here. strayed says that some of it has committed. Call it within peek.
func rehearseCapture(ctx context.Context, conn *pgx.Conn, seq int64, strayed bool) ([]notify.Marker, error) {
	// A table that the transaction created matters only to its ancestors.
	query := `
		SELECT FROM shapedrop.capture_transaction('check', (
			SELECT ARRAY(
				SELECT rel FROM unnest(scope) rel
				WHERE (SELECT true FROM shapedrop.baseline WHERE relid = rel LIMIT 1)
				   OR (SELECT true FROM pg_inherits WHERE inhrelid = rel LIMIT 1))
			FROM shapedrop.transaction_scope() scope WHERE scope IS NOT NULL))`
	if strayed {
		query = `SELECT shapedrop.capture_all('check', recent => true) WHERE pg_current_xact_id_if_assigned() IS NULL;` + query
	}
	if _, err := conn.Exec(ctx, query); err != nil {
		return nil, err
	}
	return readMarkers(ctx, conn, seq)
}

func readMarkers(ctx context.Context, conn *pgx.Conn, after int64) ([]notify.Marker, error) {
	rows, _ := conn.Query(ctx, `
		SELECT seq, kind, schema_name, table_name, relid, detail FROM shapedrop.markers WHERE seq > $1::bigint ORDER BY seq`, after)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (m notify.Marker, err error) {
		err = row.Scan(&m.Seq, &m.Kind, &m.Schema, &m.Table, &m.RelID, &m.Detail)
		return m, err
	})
}
