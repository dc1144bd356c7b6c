package subscriber

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/sql"
)

// Hook returns what refuses a migration that would break a subscriber's slot for
// good. With Options.Repair it also carries each migration across as it commits,
// and refuses one that cannot be carried while it can still roll back. The targets
// must be registered in the ledger.
func (g *Group) Hook() migrate.Hook {
	check, repair := &publicationCheck{Group: g}, &commitRepair{Group: g}
	hook := migrate.Hook{Statement: check.statement}
	hook.Before = func(ctx context.Context, _ *pgx.Conn) error {
		if g.options.Repair {
			repair.before(ctx)
		}
		return cmp.Or(ctx.Err(), check.before(ctx))
	}
	hook.Captured = func(ctx context.Context, conn *pgx.Conn, markers []notify.Marker) error {
		if err := check.beforeCommit(ctx, conn); err != nil || !g.options.Repair {
			return err
		}
		return repair.beforeCommit(ctx, conn, markers)
	}
	if g.options.Repair {
		hook.After = repair.after
	}
	return hook
}

func refusal(n *node, err error) error {
	return fmt.Errorf("subscriber %s could not follow this migration, so it was not committed: %w", n.name, err)
}

// inOpenTransaction reports whether conn is in a transaction that can still commit.
func inOpenTransaction(conn *pgx.Conn) bool { return conn.PgConn().TxStatus() == 'T' }

// A migration is what an open transaction has done so far, as its locks show.
type migration struct {
	// db is its own connection, and committed one that does not see its changes yet.
	db, committed sql.DB
	markers       []notify.Marker
	// committedEarly holds the IDs of the markers that a COMMIT in the file has committed.
	committedEarly []string
	// locks holds the modes in which it has locked each relation.
	locks map[uint32][]string
	// transientTable means that it created a relation and dropped it again.
	transientTable bool
	// wroteRows means that it has put a row or a TRUNCATE of a user's table in the stream.
	// goose's table and ours do not count, since they are written last.
	wroteRows bool
	// oldFilenodes holds the storage that each marked or locked relation had before.
	oldFilenodes map[uint32]uint32
}

// A lockedRelation is one that a transaction has a lock on. If it has dropped that, the
// name is empty and Filenode is 0.
type lockedRelation struct {
	pg.Name
	OID, Filenode uint32
	Modes         []string
	Dropped       bool
	// Loggable means that it is a user's permanent table, or is dropped and may have been.
	Loggable bool
	// Inserted is for CREATE TABLE AS, which takes no RowExclusiveLock for its rows.
	Inserted bool
}

// withMigration reads the transaction that is open on conn. It calls f under our own role
// and settings, and then gives the migration back those that its file has set.
func (g *Group) withMigration(ctx context.Context, conn *pgx.Conn, markers []notify.Marker, f func(*migration) error) error {
	return pg.WithRollback(ctx, conn, func(sql.DB) error {
		m := &migration{db: conn, committed: g.publisher, markers: markers, locks: map[uint32][]string{}, oldFilenodes: map[uint32]uint32{}}
		if err := m.read(ctx, g.options); err != nil {
			return fmt.Errorf("see what the migration has done: %w", err)
		}
		return f(m)
	})
}

func (m *migration) read(ctx context.Context, options Options) error {
	rows, _ := m.db.Query(ctx, `
		SELECT coalesce(n.nspname, '')::text, coalesce(c.relname, '')::text, l.relation, coalesce(c.relfilenode, 0), l.modes, c.oid IS NULL,
		       l.relation >= 16384 AND coalesce(c.relkind = 'r' AND c.relpersistence = 'p', true),
		       pg_stat_get_xact_tuples_inserted(l.relation) > 0
		FROM (SELECT relation, array_agg(mode) AS modes FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation' GROUP BY 1) l
		LEFT JOIN pg_class c ON c.oid = l.relation LEFT JOIN pg_namespace n ON n.oid = c.relnamespace`)
	locked, err := pgx.CollectRows(rows, pgx.RowToStructByPos[lockedRelation])
	if err != nil {
		return err
	}
	var oids []uint32
	var ids []string
	for _, l := range locked {
		oids = append(oids, l.OID)
	}
	for _, marker := range m.markers {
		oids, ids = append(oids, marker.RelID), append(ids, marker.ID)
	}
	var oid, filenode uint32
	rows, _ = m.committed.Query(ctx, `SELECT oid, relfilenode FROM pg_catalog.pg_class WHERE oid = ANY ($1::oid[])`, oids)
	if _, err := pgx.ForEachRow(rows, []any{&oid, &filenode}, func() error { m.oldFilenodes[oid] = filenode; return nil }); err != nil {
		return err
	}
	for _, l := range locked {
		m.locks[l.OID] = l.Modes
		// A table that came and went may have had rows, and a TRUNCATE shows only as new storage.
		oldFilenode, existed := m.oldFilenodes[l.OID]
		cameAndWent, newStorage := l.Dropped && !existed, !l.Dropped && existed && l.Filenode != oldFilenode
		m.transientTable = m.transientTable || cameAndWent
		if l.Loggable && l.Schema != ourSchema && !options.isVersionTable(l.Name) {
			m.wroteRows = m.wroteRows || m.written(l.OID) || m.altered(l.OID) && (l.Inserted || cameAndWent || newStorage)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	return m.committed.QueryRow(ctx, `SELECT ARRAY(SELECT id::text FROM shapedrop.markers WHERE id = ANY ($1::uuid[]))`, ids).Scan(&m.committedEarly)
}

func (m *migration) written(oid uint32) bool {
	return slices.Contains(m.locks[oid], "RowExclusiveLock")
}

func (m *migration) altered(oid uint32) bool {
	return slices.Contains(m.locks[oid], "AccessExclusiveLock")
}

// wroteTo reports whether the migration wrote to t or to a table below it.
func (m *migration) wroteTo(t *catalog.Table) bool {
	return t != nil && slices.ContainsFunc(t.Tree(), func(t *catalog.Table) bool { return m.written(t.OID) })
}

// alteredAndWritten returns the published tables that it has both altered and written to.
// It may have written them in a shape that is gone again, which leaves no marker.
func (m *migration) alteredAndWritten(source *catalog.Catalog) []uint32 {
	return slices.DeleteFunc(slices.Collect(maps.Keys(m.locks)), func(oid uint32) bool {
		return !m.altered(oid) || !source.Table(oid).Carried() || !m.wroteTo(source.Table(oid))
	})
}

// inStep returns the IDs of the markers that commit with this transaction, and whose
// tables have kept their storage. A rewrite clears attmissingval, and after that the
// catalog no longer shows what an added column holds in old rows.
func (m *migration) inStep(source *catalog.Catalog) map[string]bool {
	ids := map[string]bool{}
	for _, marker := range m.markers {
		t := source.Table(marker.RelID)
		ids[marker.ID] = t != nil && t.Filenode == m.oldFilenodes[t.OID] && !slices.Contains(m.committedEarly, marker.ID)
	}
	return ids
}

// remadeConstraints returns the published tables that it wrote to, and of which it has
// dropped a constraint or a unique index and made it again. Rows that it wrote in between
// may break the subscriber's.
func (m *migration) remadeConstraints(ctx context.Context, source *catalog.Catalog) ([]pg.Name, error) {
	tables := m.alteredAndWritten(source)
	if len(tables) == 0 {
		return nil, nil
	}
	type rule struct {
		Table, OID uint32
		Name       string
	}
	var rules [2][]rule
	for i, db := range []sql.DB{m.committed, m.db} {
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

// lockWritersOut locks the marked tables that the migration has not. Renaming a schema or
// an enum label takes no table lock, so rows could be written between the fence and the commit.
func (m *migration) lockWritersOut(ctx context.Context, source *catalog.Catalog) error {
	var names []string
	for _, marker := range m.markers {
		t := source.Table(marker.RelID)
		if (marker.Kind == notify.Renamed || marker.Kind == notify.Columns) && t.Carried() && !m.altered(t.OID) {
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
