package catalog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql"
)

// The view pg_publication_tables gives these answers too, but from Postgres 16 it
// waits for an exclusive lock on any published table. A test holds the two together.

// Publication is one row of pg_publication, with what it lists.
type Publication struct {
	OID       uint32 `json:"oid"`
	Name      string `json:"name"`
	AllTables bool   `json:"all_tables"`
	// ViaRoot is publish_via_partition_root, and Generated publish_generated_columns.
	ViaRoot   bool `json:"via_root"`
	Generated bool `json:"generated"`
	Operations
	Schemas []string `json:"schemas"`
	// Members are the tables that it lists by name, by OID.
	Members map[uint32]Member `json:"members"`
}

// Operations says which kinds of change are published.
type Operations struct{ Insert, Update, Delete, Truncate bool }

// Member is one row of pg_publication_rel.
type Member struct {
	// OID is the row's own. A table that leaves and comes back has a new one.
	OID uint32 `json:"oid"`
	// ColumnList and FilterColumns hold column numbers. The list is nil for all.
	ColumnList    []int `json:"column_list"`
	Filtered      bool  `json:"filtered"`
	FilterColumns []int `json:"filter_columns"`
}

// Publication returns the publication of that name, or nil.
func (c *Catalog) Publication(name string) *Publication {
	if i := slices.IndexFunc(c.Publications, func(p *Publication) bool { return p.Name == name }); i >= 0 {
		return c.Publications[i]
	}
	return nil
}

// SentAs returns the table under whose name p sends the changes of t: t itself or a
// partitioned table above it. It returns nil if p sends none.
func (p *Publication) SentAs(t *Table) *Table {
	if t.Unlogged {
		return nil
	}
	return p.subscribedAs(t)
}

// subscribedAs is SentAs, except for an unlogged partition of a published table. A
// subscription takes that one in and copies it once, although no change follows.
func (p *Publication) subscribedAs(t *Table) *Table {
	var top *Table
	for _, above := range t.Lineage() {
		_, listed := p.Members[above.OID]
		if listed || !above.Unlogged && (p.AllTables && (p.ViaRoot || above == t) || slices.Contains(p.Schemas, above.Schema)) {
			top = above
		}
	}
	if top != nil && !p.ViaRoot {
		return t
	}
	return top
}

// Lists reports whether a subscription to p takes t in under its own name.
func (p *Publication) Lists(t *Table) bool {
	return p.subscribedAs(t) == t && (p.ViaRoot || !t.Partitioned)
}

// Sends returns the names of the columns that p sends of a table that it Lists.
func (p *Publication) Sends(t *Table) (names []string) {
	if list := p.Members[t.OID].ColumnList; list != nil {
		return t.ColumnNames(list)
	}
	for _, column := range t.Columns {
		if !column.Generated || p.Generated && !column.Virtual {
			names = append(names, column.Name)
		}
	}
	return names
}

// Filters reports whether p sends only some rows of a table that it Lists.
// Publishing the table's schema overrides its row filter.
func (p *Publication) Filters(t *Table) bool {
	return p.Members[t.OID].Filtered && !slices.Contains(p.Schemas, t.Schema)
}

// Carrying returns the publications that send any of the rows of t, counting those
// of its partitions and of the tables that inherit from it.
func (c *Catalog) Carrying(t *Table) []*Publication {
	return slices.DeleteFunc(slices.Clone(c.Publications), func(p *Publication) bool { return !p.carries(t) })
}

func (p *Publication) carries(t *Table) bool {
	return p.SentAs(t) != nil || slices.ContainsFunc(t.heirs, p.carries)
}

// Published is a table as some publications send it, taken together.
type Published struct {
	*Table
	Operations
	// SentColumns names the columns that are sent, in the table's order.
	SentColumns []string
	// filters are the rows of pg_publication_rel whose filters let a row through,
	// or nil if every row is sent.
	filters []uint32
}

// Published returns the tables that a subscription to those publications takes in.
// A partitioned table appears as its root or as its leaves, whichever is sent.
func (c *Catalog) Published(names []string) (tables []Published) {
	publications := slices.DeleteFunc(slices.Clone(c.Publications), func(p *Publication) bool { return !slices.Contains(names, p.Name) })
	taken := map[*Table]bool{}
	for _, t := range c.Tables {
		// Where one publication sends a partition and another its ancestor, the ancestor wins.
		if slices.ContainsFunc(t.Lineage(), func(above *Table) bool { return taken[above] }) {
			continue
		}
		published, sent, whole := Published{Table: t}, []string{}, false
		for _, p := range publications {
			if !p.Lists(t) {
				continue
			}
			o := published.Operations
			published.Operations = Operations{o.Insert || p.Insert, o.Update || p.Update, o.Delete || p.Delete, o.Truncate || p.Truncate}
			published.filters, sent = append(published.filters, p.Members[t.OID].OID), append(sent, p.Sends(t)...)
			taken[t], whole = true, whole || !p.Filters(t)
		}
		for _, column := range t.Columns {
			if slices.Contains(sent, column.Name) {
				published.SentColumns = append(published.SentColumns, column.Name)
			}
		}
		if whole {
			published.filters = nil
		}
		if taken[t] {
			tables = append(tables, published)
		}
	}
	return tables
}

// RowFilter returns the SQL condition on the rows that are sent, or "" for all.
// Like RowFilters, it waits for the table's lock.
func (p Published) RowFilter(ctx context.Context, db sql.DB) (string, error) {
	filters, err := RowFilters(ctx, db, p.filters)
	var conditions []string
	for _, filter := range filters {
		conditions = append(conditions, "("+filter+")")
	}
	slices.Sort(conditions)
	return strings.Join(slices.Compact(conditions), " OR "), err
}

// RowFilters spells the row filters of Members, by their OIDs, under the settings
// that db has. That waits for the lock of each one's table, so Read leaves them out.
func RowFilters(ctx context.Context, db sql.DB, members []uint32) (map[uint32]string, error) {
	// Only a server that has row filters is asked: Postgres 14 lacks the column.
	if len(members) == 0 {
		return nil, nil
	}
	rows, _ := db.Query(ctx, `SELECT oid, pg_catalog.pg_get_expr(prqual, prrelid) FROM pg_catalog.pg_publication_rel
		WHERE oid = ANY ($1::oid[]) AND prqual IS NOT NULL`, members)
	filters := map[uint32]string{}
	var member uint32
	var filter string
	if _, err := pgx.ForEachRow(rows, []any{&member, &filter}, func() error {
		filters[member] = filter
		return nil
	}); err != nil {
		return nil, fmt.Errorf("read the row filters: %w", err)
	}
	return filters, nil
}
