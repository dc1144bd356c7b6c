package restream

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// table is a relation as a restream has to know it.
type table struct {
	pg.Name
	OID uint32
	// Label and SchemaLabel have quotes only where SQL needs them.
	Label, SchemaLabel string
	// Kind is pg_class.relkind.
	Kind     string
	Logged   bool
	Estimate int64
	// Shape changes when a restream has to start over.
	Shape string
	// CatalogRows changes when any of the rest may have.
	CatalogRows string
	// Key is nil if no index suits, and the table is walked by its pages.
	Key     []string
	Columns []column
	// CustomTypes means that some column's type is not built in. An enum or a composite can be
	// altered with no lock on the table, and no change to Shape.
	CustomTypes bool
	Hooks       []hook
	// Unproven are the OIDs of its NOT VALID checks.
	Unproven []uint32

	SchemaUsable, Writable, RowSecurity bool
	// Identified means that an update names its row. Carried means that some change
	// of the table is sent to somebody, and Updates that updates are.
	Identified, Carried, Updates bool
	// Ancestors includes the table itself.
	Ancestors []uint32
	// Filters are the rows of pg_publication_rel that send only some of its rows.
	Filters []uint32
}

type column struct {
	Name   string
	Number int
	// Sources are the numbers of the columns that a generated one is computed from.
	Sources []int
	// Fixed is GENERATED ALWAYS AS IDENTITY. Unique means that it is part of a unique key.
	Varlena, Generated, Fixed, Unique bool
}

// hook is a trigger or a rule that an UPDATE can fire. Enabled is pg_trigger.tgenabled.
type hook struct{ Kind, Name, Enabled string }

// tree is a table, and those of it and its descendants that are not partitioned.
type tree struct {
	// root is nil if there is no such relation.
	root   *table
	leaves []*table
}

//go:embed tables.sql
var tablesQuery string

// catalogRows is SQL for table.CatalogRows, given its row c of pg_class.
const catalogRows = `ROW(c.xmin,
	ARRAY(SELECT xmin FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
	ARRAY(SELECT xmin FROM pg_catalog.pg_index WHERE indrelid = c.oid ORDER BY indexrelid),
	ARRAY(SELECT xmin FROM pg_catalog.pg_trigger WHERE tgrelid = c.oid ORDER BY oid),
	ARRAY(SELECT xmin FROM pg_catalog.pg_rewrite WHERE ev_class = c.oid ORDER BY oid),
	ARRAY(SELECT xmin FROM pg_catalog.pg_publication ORDER BY oid),
	ARRAY(SELECT xmin FROM pg_catalog.pg_publication_rel
	      WHERE prrelid = ANY (ARRAY(SELECT c.oid UNION ALL SELECT pg_catalog.pg_partition_ancestors(c.oid)::oid)) ORDER BY oid))::text`

func readTree(ctx context.Context, db sql.DB, root uint32) (found tree, err error) {
	err = pg.WithRollback(ctx, db, func(db sql.DB) error {
		var below []uint32
		if err := db.QueryRow(ctx, `
			WITH RECURSIVE below (oid) AS (SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = oid)
			SELECT array_agg(oid) FROM below`, root).Scan(&below); err != nil {
			return err
		}
		tables, err := readTables(ctx, db, below...)
		for _, t := range tables {
			if t.OID == root {
				found.root = t
			}
			if t.Kind != "p" {
				found.leaves = append(found.leaves, t)
			}
		}
		return err
	})
	if err != nil {
		return tree{}, fmt.Errorf("look at the table to restream: %w", err)
	}
	return found, nil
}

// readTables must run under pg.FixedSettings.
func readTables(ctx context.Context, db sql.DB, oids ...uint32) ([]*table, error) {
	rows, _ := db.Query(ctx, strings.Replace(tablesQuery, "$2", catalogRows, 1), oids)
	tables, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (*table, error) {
		t := &table{}
		return t, row.Scan(&t.OID, &t.Schema, &t.Table, &t.Label, &t.SchemaLabel, &t.Kind, &t.Logged, &t.Estimate, &t.CatalogRows, &t.Shape,
			&t.Key, &t.Columns, &t.CustomTypes, &t.SchemaUsable, &t.Writable, &t.RowSecurity, &t.Unproven, &t.Hooks)
	})
	if err != nil {
		return nil, err
	}
	var unfiltered bool
	if err := db.QueryRow(ctx, `
		WITH RECURSIVE above (oid) AS (SELECT unnest($1::oid[]) UNION SELECT inhparent FROM pg_inherits JOIN above ON inhrelid = oid)
		SELECT array_agg(oid), EXISTS (
			-- pgoutput sends only what a publication carries. Any other plugin is taken to send every table.
			SELECT FROM pg_replication_slots WHERE database = current_database() AND plugin <> 'pgoutput' AND wal_status IS DISTINCT FROM 'lost')
		FROM above`, oids).Scan(&oids, &unfiltered); err != nil {
		return nil, err
	}
	known, err := catalog.Read(ctx, db, catalog.Keys, oids...)
	if err != nil {
		return nil, err
	}
	for _, t := range tables {
		if model := known.Table(t.OID); model != nil {
			t.Carried, t.Updates = unfiltered, unfiltered
			t.takeFrom(known, model)
		}
	}
	return tables, nil
}

// takeFrom fills in what package catalog knows.
func (t *table) takeFrom(known *catalog.Catalog, model *catalog.Table) {
	t.Identified = model.Identity == "f" || model.IdentityColumns() != nil
	for above := []*catalog.Table{model}; len(above) > 0; above = append(above[1:], known.Parents(above[0])...) {
		t.Ancestors = append(t.Ancestors, above[0].OID)
	}
	for _, p := range known.Publications {
		if as := p.SentAs(model); as != nil {
			t.Carried, t.Updates = true, t.Updates || p.Update
			if p.Update && p.Filters(as) {
				t.Filters = append(t.Filters, p.Members[as.OID].OID)
			}
		}
	}
}

// sent returns the leaves that somebody may hold a copy of.
func (t tree) sent() []*table {
	return slices.DeleteFunc(slices.Clone(t.leaves), func(leaf *table) bool { return !leaf.Carried })
}

func (t tree) leftOut() (warnings []string) {
	for _, leaf := range t.leaves {
		if !leaf.Carried {
			warnings = append(warnings, leaf.Label+" is left out, since no publication carries it")
		}
	}
	return warnings
}
