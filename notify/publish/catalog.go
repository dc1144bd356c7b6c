package publish

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

//go:embed tables.sql
var tablesQuery string

// catalog is the database's tables, by OID.
type catalog map[uint32]*table

type table struct {
	oid uint32
	// name is qualified and quoted, and bare is neither.
	schema, name, bare string
	storage            uint32
	logged, keyed      bool
	// owned is false for a table that no role of ours could list.
	owned bool
	// parent is the table that this is a partition of, or 0.
	parent uint32
	// listings are in the publications that we keep up.
	listings []listing
}

// listing is a table's entry in a publication.
type listing struct {
	publication string
	limits
}

// limits keep some of a table's data from subscribers, so they have to follow it.
type limits struct {
	Columns []string `json:"columns,omitempty"`
	Filter  string   `json:"filter,omitempty"`
}

func (l limits) none() bool { return len(l.Columns) == 0 && l.Filter == "" }

// clause is what follows the table's name in ADD TABLE.
func (l limits) clause() string {
	var clause string
	if len(l.Columns) > 0 {
		quoted := make([]string, len(l.Columns))
		for i, column := range l.Columns {
			quoted[i] = ident(column)
		}
		clause = " (" + strings.Join(quoted, ", ") + ")"
	}
	if l.Filter != "" {
		clause += " WHERE (" + l.Filter + ")"
	}
	return clause
}

func (u *upkeep) read(ctx context.Context, conn *pgx.Conn) (catalog, error) {
	tables := catalog{}
	var t table
	rows, _ := conn.Query(ctx, tablesQuery)
	_, err := pgx.ForEachRow(rows, []any{&t.oid, &t.schema, &t.name, &t.bare, &t.storage, &t.logged, &t.keyed, &t.owned, &t.parent}, func() error {
		tables[t.oid] = new(t)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list the tables for publication upkeep: %w", err)
	}

	selection := `NULL::text[], ''`
	if !strings.HasPrefix(conn.PgConn().ParameterStatus("server_version"), "14") {
		selection = `
			CASE WHEN r.prattrs IS NOT NULL THEN
				ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = r.prrelid AND attnum = ANY (r.prattrs) ORDER BY attnum)
			END, coalesce(pg_get_expr(r.prqual, r.prrelid), '')`
	}
	var oid uint32
	var l listing
	rows, _ = conn.Query(ctx, `
		SELECT r.prrelid, p.pubname::text, `+selection+`
		FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
		WHERE p.pubname = ANY ($1::text[])`, u.publications())
	_, err = pgx.ForEachRow(rows, []any{&oid, &l.publication, &l.Columns, &l.Filter}, func() error {
		if t := tables[oid]; t != nil {
			t.listings = append(t.listings, l)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list the publications' tables: %w", err)
	}
	return tables, nil
}

func (t *table) listedIn(publication string) (listing, bool) {
	if at := slices.IndexFunc(t.listings, func(l listing) bool { return l.publication == publication }); at >= 0 {
		return t.listings[at], true
	}
	return listing{}, false
}

// listedAbove returns the topmost listed table that t is a partition of, or nil.
func (c catalog) listedAbove(t *table) *table {
	var listed *table
	for above := c[t.parent]; above != nil; above = c[above.parent] {
		if len(above.listings) > 0 {
			listed = above
		}
	}
	return listed
}

// root returns the top of the partition tree that t is in.
func (c catalog) root(t *table) *table {
	for c[t.parent] != nil {
		t = c[t.parent]
	}
	return t
}
