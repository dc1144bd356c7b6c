package notify

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql"
)

// markerColumns are those of a row m, in the order of Marker.fields. The time
// goes through JSON so that the session's DateStyle plays no part.
const markerColumns = `m.id::text, m.seq, m.kind, m.schema_name, m.table_name, m.relid, m.lsn::text,
	m.detail::text, m.source, m.migration, pg_catalog.to_json(m.created_at)`

func (m *Marker) fields() []any {
	return []any{&m.ID, &m.Seq, &m.Kind, &m.Schema, &m.Table, &m.RelID, &m.LSN,
		(*[]byte)(&m.Detail), &m.Source, &m.Migration, &m.CreatedAt}
}

func collectMarkers(rows pgx.Rows) ([]Marker, error) {
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (Marker, error) {
		var m Marker
		err := row.Scan(m.fields()...)
		return m, err
	})
}

// Capture is sql.Capture, returning the markers themselves.
func Capture(ctx context.Context, db sql.DB, options sql.CaptureOptions) ([]Marker, error) {
	seqs, err := sql.Capture(ctx, db, options)
	if err != nil || len(seqs) == 0 {
		return nil, err
	}
	rows, _ := db.Query(ctx, `SELECT `+markerColumns+` FROM shapedrop.markers m WHERE seq = ANY ($1::bigint[]) ORDER BY seq`, seqs)
	markers, err := collectMarkers(rows)
	if err != nil {
		return nil, fmt.Errorf("read the markers: %w", err)
	}
	return markers, nil
}

// CaptureTransaction marks what the transaction open on conn has changed, in
// that transaction, at a cost that does not grow with the schema. It works under
// any role and waits for nobody, so it can leave a change for a later Capture.
// It lifts statement_timeout for the rest of the transaction.
func CaptureTransaction(ctx context.Context, conn *pgx.Conn, source string) (markers []Marker, err error) {
	var batch pgx.Batch
	batch.Queue(`SET LOCAL statement_timeout = 0`)
	batch.Queue(`SELECT `+markerColumns+` FROM shapedrop.capture_transaction($1::text) m`, source).
		Query(func(rows pgx.Rows) (err error) {
			markers, err = collectMarkers(rows)
			return err
		})
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		return nil, fmt.Errorf("capture: %w", err)
	}
	return markers, nil
}
