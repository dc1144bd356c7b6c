package check

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/live"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// errSchemaGone ends the analysis: without our schema nothing can be captured.
var errSchemaGone = errors.New("the schema shapedrop is dropped")

// schemaGone is the key of that hazard.
const schemaGone = "schema"

// observe runs read on a migration's connection, and rolls back all that it did. It
// is pg.WithRollback for a read that writes markers, whatever the file has set.
func observe(ctx context.Context, conn *pgx.Conn, read func(context.Context, *pgx.Conn) error) error {
	begin, undo := "SAVEPOINT shapedrop_observe", "ROLLBACK TO shapedrop_observe; RELEASE shapedrop_observe"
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
	err := read(ctx, conn)
	if pg.ServerError(err) != nil {
		// The server may refuse, as in a read-only transaction. That costs only a line number.
		err = nil
	}
	_, undoErr := conn.Exec(ctx, undo)
	return errors.Join(err, undoErr)
}

// readCatalog brings t.now up to date, unless no finding could depend on it. It
// returns the hazard to shapedrop's own objects, if there is one.
func (t *trace) readCatalog(ctx context.Context, conn *pgx.Conn) ([]effect, error) {
	var hasMarkers, markersPublished, otherPublications bool
	err := conn.QueryRow(ctx, `
		SELECT to_regclass('shapedrop.markers') IS NOT NULL,
		       EXISTS (SELECT FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
		               WHERE p.pubname = 'shapedrop' AND r.prrelid = to_regclass('shapedrop.markers')),
		       EXISTS (SELECT FROM pg_publication WHERE pubname <> 'shapedrop')`).Scan(&hasMarkers, &markersPublished, &otherPublications)
	if err != nil {
		return nil, err
	}
	if t.published = t.published || otherPublications; t.published {
		// Columns are most of the cost, and reach reads those that it needs of a publisher.
		depth := catalog.Keys
		if len(t.subscribers) > 0 {
			depth = catalog.Definitions
		}
		now, err := live.ReadCatalog(ctx, conn, depth, t.historyTable)
		if err != nil {
			return nil, err
		}
		t.now = now
	}
	switch {
	case !hasMarkers:
		return []effect{{key: schemaGone, Finding: newFinding(finding.ShapedropDropped, "the schema shapedrop, or its table of markers, is dropped")}}, nil
	case !markersPublished:
		return []effect{{key: "publication", Finding: newFinding(finding.ShapedropDropped, "the publication shapedrop no longer carries the markers")}}, nil
	}
	return nil, nil
}

func (t *trace) observeHazards(ctx context.Context, conn *pgx.Conn) error {
	own, err := t.readCatalog(ctx, conn)
	if err != nil {
		return err
	}
	found, err := t.findHazards(ctx, conn)
	if err != nil {
		return err
	}
	t.hazards = append(slices.DeleteFunc(found, func(e effect) bool { return t.old[e.key] }), own...)
	t.hazardsBy.record(t.hazards, t.last)
	t.keepStreamed(func(table *catalog.Table, cause *statement) bool { return t.writes(cause.Statement, table) })
	if len(own) > 0 && own[0].key == schemaGone {
		return errSchemaGone
	}
	return nil
}

// observeMarkers records the markers that there would be if the file ended here. It
// captures, so call it only through observe.
func (t *trace) observeMarkers(ctx context.Context, conn *pgx.Conn) error {
	// A table that the transaction created matters only to its ancestors.
	query := `
		SELECT FROM shapedrop.capture_transaction('check', (
			SELECT ARRAY(
				SELECT rel FROM unnest(scope) rel
				WHERE (SELECT true FROM shapedrop.baseline WHERE relid = rel LIMIT 1)
				   OR (SELECT true FROM pg_inherits WHERE inhrelid = rel LIMIT 1))
			FROM shapedrop.transaction_scope() scope WHERE scope IS NOT NULL))`
	if t.partlyCommitted {
		query = `SELECT shapedrop.capture_all('check', recent => true) WHERE pg_current_xact_id_if_assigned() IS NULL;` + query
	}
	if _, err := conn.Exec(ctx, query); err != nil {
		return err
	}
	_, err := t.recordMarkers(ctx, conn)
	return err
}

// recordMarkers takes in the file's markers so far, and returns the last one's seq. It
// reads the table, since SQL of the user's may have written markers too.
func (t *trace) recordMarkers(ctx context.Context, conn *pgx.Conn) (int64, error) {
	rows, _ := conn.Query(ctx, `
		SELECT seq, kind, schema_name, table_name, relid, detail FROM shapedrop.markers WHERE seq > $1::bigint ORDER BY seq`, t.seq)
	t.parts, t.markers = nil, nil
	m := notify.Marker{Seq: t.seq}
	_, err := pgx.ForEachRow(rows, []any{&m.Seq, &m.Kind, &m.Schema, &m.Table, &m.RelID, &m.Detail}, func() error {
		parts, err := splitMarker(m)
		t.parts, t.markers = append(t.parts, parts...), append(t.markers, m)
		m.Detail = nil // The next row would be read into the same bytes.
		return err
	})
	if err != nil {
		return t.seq, err
	}
	// One change may be marked more than once.
	seen := map[string]bool{}
	t.parts = slices.DeleteFunc(t.parts, func(part markerPart) (again bool) {
		again, seen[part.key] = seen[part.key], true
		return again
	})
	var effects []effect
	for _, part := range t.parts {
		// One marker stands for any number of rewrites, but each makes a new relfilenode.
		if oid := part.rewritten(); oid != 0 {
			if err := conn.QueryRow(ctx, "SELECT coalesce(pg_relation_filenode($1::oid)::text, '')", oid).Scan(&part.state); err != nil {
				return t.seq, err
			}
		}
		effects = append(effects, part.effect)
	}
	t.markersBy.record(effects, t.last)
	return m.Seq, nil
}
