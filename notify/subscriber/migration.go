package subscriber

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// A migration is what a transaction that is about to commit has done.
type migration struct {
	db      sql.DB
	markers []notify.Marker
	// leaked holds the IDs of the markers that a COMMIT in the file has committed.
	leaked []string
	// written and altered hold the tables that its locks show it to have written
	// to and altered. scratch means that it created something and dropped it.
	written, altered []uint32
	scratch          bool
	// filenodes holds the storage that each marked or dropped table had before.
	filenodes map[uint32]uint32
}

// readMigration asks the migration's own connection, and committed, which does
// not see its changes yet.
func readMigration(ctx context.Context, conn *pgx.Conn, committed sql.DB, markers []notify.Marker) (*migration, error) {
	m := &migration{db: conn, markers: markers, filenodes: map[uint32]uint32{}}
	var gone []uint32
	err := conn.QueryRow(ctx, `
		SELECT coalesce(array_agg(l.relation) FILTER (WHERE l.mode = 'RowExclusiveLock'), '{}'),
		       coalesce(array_agg(l.relation) FILTER (WHERE l.mode = 'AccessExclusiveLock'), '{}'),
		       coalesce(array_agg(l.relation) FILTER (WHERE c.oid IS NULL), '{}')
		FROM pg_locks l LEFT JOIN pg_class c ON c.oid = l.relation
		WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation'`).Scan(&m.written, &m.altered, &gone)
	if err != nil {
		return nil, fmt.Errorf("see what the migration wrote to: %w", err)
	}
	marked, ids := make([]uint32, len(markers)), make([]string, len(markers))
	for i, marker := range markers {
		marked[i], ids[i] = marker.RelID, marker.ID
	}
	if len(ids) > 0 {
		err = committed.QueryRow(ctx, `SELECT ARRAY(SELECT id::text FROM shapedrop.markers WHERE id = ANY ($1::uuid[]))`, ids).Scan(&m.leaked)
		if err != nil {
			return nil, fmt.Errorf("see what the migration has committed: %w", err)
		}
	}
	var oid, filenode uint32
	rows, _ := committed.Query(ctx, `SELECT oid, relfilenode FROM pg_catalog.pg_class WHERE oid = ANY ($1::oid[])`,
		slices.Concat(marked, gone))
	_, err = pgx.ForEachRow(rows, []any{&oid, &filenode}, func() error { m.filenodes[oid] = filenode; return nil })
	if err != nil {
		return nil, fmt.Errorf("see what the migration rewrote: %w", err)
	}
	// CREATE TABLE AS takes no lock for its rows, so any table that came and went counts.
	m.scratch = slices.ContainsFunc(gone, func(oid uint32) bool { _, existed := m.filenodes[oid]; return !existed })
	return m, nil
}

// wroteTo reports whether the migration wrote to t or to a table below it.
func (m *migration) wroteTo(t *catalog.Table) bool {
	return t != nil && slices.ContainsFunc(t.Tree(), func(t *catalog.Table) bool { return slices.Contains(m.written, t.OID) })
}

// wroteInPassing reports whether it may have written rows in a shape that came
// and went, which leaves no marker.
func (m *migration) wroteInPassing(source *catalog.Catalog) bool {
	return m.scratch || slices.ContainsFunc(m.altered, func(oid uint32) bool {
		return source.Table(oid).Carried() && m.wroteTo(source.Table(oid))
	})
}

// inStep returns the IDs of the markers that commit with this transaction, and whose
// tables have kept their storage. A rewrite forgets what an added column holds in
// old rows, even where it changes nothing.
func (m *migration) inStep(source *catalog.Catalog) map[string]bool {
	ids := map[string]bool{}
	for _, marker := range m.markers {
		t := source.Table(marker.RelID)
		ids[marker.ID] = t != nil && t.Filenode == m.filenodes[t.OID] && !slices.Contains(m.leaked, marker.ID)
	}
	return ids
}

// unconstrained returns the published tables that it wrote to, and of which it has
// dropped a constraint or a unique index and made it again. Rows in between may have
// broken the subscriber's.
func (m *migration) unconstrained(ctx context.Context, committed sql.DB, source *catalog.Catalog) ([]pg.Name, error) {
	tables := slices.DeleteFunc(slices.Clone(m.altered), func(oid uint32) bool {
		return !source.Table(oid).Carried() || !m.wroteTo(source.Table(oid))
	})
	if len(tables) == 0 {
		return nil, nil
	}
	type rule struct {
		Table, OID uint32
		Name       string
	}
	var rules [2][]rule
	for i, db := range []sql.DB{committed, m.db} {
		rows, _ := db.Query(ctx, `
			SELECT conrelid, oid, conname::text FROM pg_catalog.pg_constraint WHERE conrelid = ANY ($1::oid[]) AND contype IN ('c', 'x')
			UNION ALL SELECT indrelid, indexrelid, relname::text FROM pg_catalog.pg_index JOIN pg_catalog.pg_class c ON c.oid = indexrelid
			          WHERE indrelid = ANY ($1::oid[]) AND indisunique`, tables)
		var err error
		if rules[i], err = pgx.CollectRows(rows, pgx.RowToStructByPos[rule]); err != nil {
			return nil, fmt.Errorf("see which constraints the migration made again: %w", err)
		}
	}
	var names []pg.Name
	for _, now := range rules[1] {
		if slices.ContainsFunc(rules[0], func(was rule) bool { return was.Table == now.Table && was.Name == now.Name && was.OID != now.OID }) {
			for _, carrier := range source.Table(now.Table).Carriers() {
				names = append(names, carrier.Name)
			}
		}
	}
	return names, nil
}

// lock keeps writers out of the marked tables. Renaming a schema or an enum label
// does not, and their rows would slip in between the fence and the commit.
func (m *migration) lock(ctx context.Context, source *catalog.Catalog) error {
	var names []string
	for _, marker := range m.markers {
		t := source.Table(marker.RelID)
		if (marker.Kind == notify.Renamed || marker.Kind == notify.Columns) && t.Carried() && !slices.Contains(m.altered, t.OID) {
			names = append(names, t.String())
		}
	}
	if len(names) == 0 {
		return nil
	}
	if _, err := m.db.Exec(ctx, "LOCK "+strings.Join(names, ", ")+" IN SHARE MODE"); err != nil {
		return fmt.Errorf("pause the writers of the tables that subscribers have to change: %w", err)
	}
	return nil
}
