package catalog

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Live is what check needs to know of the real database.
type Live struct {
	*Catalog
	Cluster Cluster
	Major   int
	// Applied holds the versions that goose has applied.
	Applied map[int64]bool
	// SearchPath is the one that a deploy would have, with "$user" spelled out.
	SearchPath string
	Roles      []string
	Extensions []string
	Slots      []Slot
	Sizes      map[uint32]Size
	// Exempt names the publications whose changes are not marked.
	Exempt []string

	filters []rowFilter
}

// Slot is a logical replication slot.
type Slot struct {
	Name, Plugin string
	// Publications is nil unless something shows which ones the slot reads.
	Publications []string
}

// Size is how big a table is. Rows is negative until it has been analysed.
type Size struct{ Bytes, Rows int64 }

type rowFilter struct {
	Publication, Table uint32
	SQL                string
}

// ReadLive reads the real database in one read-only transaction.
func ReadLive(ctx context.Context, config *pgx.ConnConfig, versionTable string) (*Live, error) {
	live := &Live{}
	return live, readOnly(ctx, config, func(conn *pgx.Conn) error { return live.read(ctx, conn, versionTable) })
}

func (l *Live) read(ctx context.Context, conn *pgx.Conn, versionTable string) error {
	l.Major = Major(conn)
	versions, err := ReadVersions(ctx, conn, versionTable)
	if err != nil {
		return err
	}
	l.Applied = versions.Applied
	if versions.OID == 0 {
		if err := refuseHidden(ctx, conn, versionTable); err != nil {
			return err
		}
	}
	// The query asks where the path came from, which our own setting would hide.
	if _, err := conn.Exec(ctx, "SET LOCAL search_path TO DEFAULT"); err != nil {
		return err
	}
	if err := conn.QueryRow(ctx, searchPathQuery, versions.OID).Scan(&l.SearchPath); err != nil {
		return fmt.Errorf("read the search_path: %w", err)
	}
	if l.Roles, err = readJSON[string](ctx, conn, "SELECT rolname::text FROM pg_roles WHERE rolname !~ '^pg_'"); err != nil {
		return err
	}
	if l.Extensions, err = ReadExtensions(ctx, conn); err != nil {
		return err
	}
	// From here on, the server qualifies the names that it prints.
	if _, err := conn.Exec(ctx, "SET LOCAL search_path = pg_catalog"); err != nil {
		return err
	}
	if l.Catalog, err = Read(ctx, conn); err != nil {
		return err
	}
	if err := l.ReadTables(ctx, conn, versions.OID); err != nil {
		return err
	}
	for _, read := range []func(context.Context, *pgx.Conn) error{
		l.Cluster.read, l.readFilters, l.readSlots, l.readSizes, l.readExempt,
	} {
		if err := read(ctx, conn); err != nil {
			return err
		}
	}
	return nil
}

// refuseHidden keeps a version table that only the deploying role would find from
// passing for none, which would make every migration pending.
func refuseHidden(ctx context.Context, conn *pgx.Conn, name string) error {
	hidden, err := readJSON[string](ctx, conn, `
		SELECT format('%s.%I', relnamespace::regnamespace, relname) FROM pg_class
		WHERE ARRAY[relname::text] = parse_ident($1::text) AND relkind = 'r' AND relpersistence <> 't' ORDER BY 1`, name)
	if err != nil || len(hidden) == 0 {
		return err
	}
	return fmt.Errorf("the role's search_path leads to no version table, but another schema has one: qualify yours, as in --table %s", hidden[0])
}

func (l *Live) readFilters(ctx context.Context, conn *pgx.Conn) (err error) {
	if l.Major < 15 {
		return nil
	}
	l.filters, err = readJSON[rowFilter](ctx, conn, `
		SELECT json_build_object('Publication', prpubid::bigint, 'Table', prrelid::bigint, 'SQL', pg_get_expr(prqual, prrelid))
		FROM pg_publication_rel WHERE prqual IS NOT NULL`)
	if err != nil {
		return fmt.Errorf("read row filters (if a migration holds a lock on one's table, run check again once it ends): %w", err)
	}
	return nil
}

func (l *Live) readSlots(ctx context.Context, conn *pgx.Conn) (err error) {
	l.Slots, err = readJSON[Slot](ctx, conn, `
		SELECT json_build_object('Name', slot_name, 'Plugin', plugin) FROM pg_replication_slots
		WHERE database = current_database() AND NOT (temporary AND slot_name LIKE 'shapedrop\_%')
		ORDER BY slot_name`)
	// Electric names its slot and its publication after the same stream id.
	for i, slot := range l.Slots {
		if id, ok := strings.CutPrefix(slot.Name, "electric_slot_"); ok {
			if _, ok := l.Publication(electricPrefix + id); ok {
				l.Slots[i].Publications = []string{electricPrefix + id}
			}
		}
	}
	return err
}

// readSizes measures the tables, or takes the planner's figures if one is
// locked: measuring waits for that lock.
func (l *Live) readSizes(ctx context.Context, conn *pgx.Conn) error {
	read := func(bytes string) error {
		return conn.QueryRow(ctx, `
			SELECT json_object_agg(oid, json_build_object('Bytes', `+bytes+`, 'Rows', reltuples::bigint))
			FROM pg_class WHERE relkind = 'r' AND relpersistence <> 't' AND oid >= 16384`).Scan(&l.Sizes)
	}
	if done, err := optional(ctx, conn, func() error { return read("pg_table_size(oid)") }); done || err != nil {
		return err
	}
	return read("relpages * current_setting('block_size')::bigint")
}

func (l *Live) readExempt(ctx context.Context, conn *pgx.Conn) error {
	_, err := optional(ctx, conn, func() error {
		return conn.QueryRow(ctx, "SELECT json_agg(name) FROM shapedrop.exempt_publications").Scan(&l.Exempt)
	})
	return err
}

// Size returns t's size, or for a partitioned table the sum of its partitions'.
func (l *Live) Size(t *Table) Size {
	if !t.Partitioned {
		return l.Sizes[t.OID]
	}
	var sum Size
	for _, child := range l.children[t.OID] {
		size := l.Size(child)
		sum.Bytes += size.Bytes
		if sum.Rows < 0 || size.Rows < 0 {
			sum.Rows = -1
		} else {
			sum.Rows += size.Rows
		}
	}
	return sum
}

// Versions is goose's version table. Its OID is 0 if there is none.
type Versions struct {
	OID uint32
	// SQL is its name, fit for a statement.
	SQL     string
	Applied map[int64]bool
}

// ReadVersions reads the version table that name resolves to.
func ReadVersions(ctx context.Context, conn *pgx.Conn, name string) (Versions, error) {
	var v Versions
	err := conn.QueryRow(ctx, `SELECT coalesce(t::oid, 0), coalesce(t::text, '') FROM to_regclass($1::text) t`,
		name).Scan(&v.OID, &v.SQL)
	if err == nil && v.OID != 0 {
		// Old releases of goose recorded a rollback as a later row.
		err = conn.QueryRow(ctx, `
			SELECT json_object_agg(version_id, true)
			FROM (SELECT DISTINCT ON (version_id) version_id, is_applied FROM `+v.SQL+` ORDER BY version_id, id DESC) latest
			WHERE is_applied`).Scan(&v.Applied)
	}
	if err != nil {
		return v, fmt.Errorf("read the version table %s, on which the role needs SELECT: %w", name, err)
	}
	return v, nil
}
