// Package catalog reads which tables a database publishes, and how. It asks the
// same questions of the real database, of subscribers and of the scratch copy.
package catalog

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
)

// Own is the name of shapedrop's schema, and of its publication.
const Own = "shapedrop"

const electricPrefix = "electric_publication_"

var (
	//go:embed tables.sql
	tablesQuery string
	//go:embed publications.sql
	publicationsQuery string
	//go:embed search_path.sql
	searchPathQuery string
)

// Name is a table's qualified name.
type Name struct{ Schema, Table string }

// String is the name without quotes.
func (n Name) String() string { return n.Schema + "." + n.Table }

// SQL is the name as a statement spells it.
func (n Name) SQL() string { return pgx.Identifier{n.Schema, n.Table}.Sanitize() }

// Table is an ordinary or partitioned table.
type Table struct {
	Name
	OID                              uint32
	Partitioned, Partition, Unlogged bool
	Parents                          []uint32
	Columns                          []Column
	// Identity is pg_class.relreplident, and Key the numbers of the columns
	// that it comes to, if any.
	Identity string
	Key      []int
	// KeyIndex names the index on Key, and KeyConstraint is PRIMARY KEY or UNIQUE
	// if that index is a constraint's.
	KeyIndex, KeyConstraint string
}

// ColumnNames returns the names of the columns with those numbers.
func (t *Table) ColumnNames(numbers []int) (names []string) {
	for _, column := range t.Columns {
		if slices.Contains(numbers, column.Num) {
			names = append(names, column.Name)
		}
	}
	return names
}

// Column returns the column of that name, if there is one.
func (t *Table) Column(name string) (Column, bool) {
	i := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == name })
	if i < 0 {
		return Column{}, false
	}
	return t.Columns[i], true
}

// Column is a column that has not been dropped.
type Column struct {
	Num        int
	Name, Type string
	Generated  bool
}

// Publication is one row of pg_publication, with what it lists.
type Publication struct {
	OID                           uint32
	Name                          string
	AllTables, ViaRoot, Generated bool
	Operations                    []string
	Schemas                       []string
	Members                       map[uint32]Member
}

// Member is a table that a publication lists. Columns are given by number.
type Member struct {
	ColumnList    []int
	FilterColumns []int
}

// Electric returns the stream id of the Electric instance that owns the
// publication, if one does.
func (p Publication) Electric() (string, bool) { return strings.CutPrefix(p.Name, electricPrefix) }

// Catalog is a database at one moment, without shapedrop's own objects.
type Catalog struct {
	Publications []Publication
	// Tables is empty until ReadTables has run.
	Tables []*Table

	byOID    map[uint32]*Table
	byName   map[Name]*Table
	children map[uint32][]*Table
}

// Read reads the publications. Neither it nor ReadTables takes a lock on any
// table, as the view pg_publication_tables would.
func Read(ctx context.Context, conn *pgx.Conn) (*Catalog, error) {
	schemas := "pg_publication_namespace"
	if Major(conn) < 15 {
		schemas = "(SELECT 0::oid AS pnpubid, 0::oid AS pnnspid WHERE false)"
	}
	publications, err := readJSON[Publication](ctx, conn, strings.Replace(publicationsQuery, "{schemas}", schemas, 1))
	if err != nil {
		return nil, fmt.Errorf("read publications: %w", err)
	}
	return &Catalog{Publications: publications}, nil
}

// ReadTables adds the tables, but for goose's own.
func (c *Catalog) ReadTables(ctx context.Context, conn *pgx.Conn, versionTable uint32) (err error) {
	if c.Tables, err = readJSON[*Table](ctx, conn, tablesQuery, versionTable); err != nil {
		return fmt.Errorf("read tables: %w", err)
	}
	c.byOID, c.byName, c.children = map[uint32]*Table{}, map[Name]*Table{}, map[uint32][]*Table{}
	for _, table := range c.Tables {
		c.byOID[table.OID], c.byName[table.Name] = table, table
		for _, parent := range table.Parents {
			c.children[parent] = append(c.children[parent], table)
		}
	}
	return nil
}

// ByOID returns a table, or nil.
func (c *Catalog) ByOID(oid uint32) *Table { return c.byOID[oid] }

// ByName returns a table, or nil.
func (c *Catalog) ByName(name Name) *Table { return c.byName[name] }

// Publication returns the publication of that name, if there is one.
func (c *Catalog) Publication(name string) (Publication, bool) {
	i := slices.IndexFunc(c.Publications, func(p Publication) bool { return p.Name == name })
	if i < 0 {
		return Publication{}, false
	}
	return c.Publications[i], true
}

// SentAs returns the table under whose name p streams t's changes: t itself or
// a partition root above it. It returns nil if p does not carry t.
func (c *Catalog) SentAs(p Publication, t *Table) *Table {
	if t.Unlogged {
		return nil
	}
	var top *Table
	for above := t; above != nil; above = c.partitionParent(above) {
		if _, listed := p.Members[above.OID]; listed || p.AllTables || slices.Contains(p.Schemas, above.Schema) {
			top = above
		}
	}
	if top != nil && !p.ViaRoot {
		return t
	}
	return top
}

func (c *Catalog) partitionParent(t *Table) *Table {
	if !t.Partition || len(t.Parents) == 0 {
		return nil
	}
	return c.byOID[t.Parents[0]]
}

// Carrying returns the publications that stream any of t's rows, counting those
// of its partitions and children.
func (c *Catalog) Carrying(t *Table) []Publication {
	found := map[string]Publication{}
	for queue := []*Table{t}; len(queue) > 0; queue = append(queue[1:], c.children[queue[0].OID]...) {
		for _, p := range c.Publications {
			if c.SentAs(p, queue[0]) != nil {
				found[p.Name] = p
			}
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b Publication) int { return cmp.Compare(a.Name, b.Name) })
}

// Sends returns the names of the columns of t that p streams.
func (p Publication) Sends(t *Table) []string {
	list := p.Members[t.OID].ColumnList
	var names []string
	for _, column := range t.Columns {
		if slices.Contains(list, column.Num) || list == nil && (!column.Generated || p.Generated) {
			names = append(names, column.Name)
		}
	}
	return names
}

// ReadExtensions returns the names of the installed extensions.
func ReadExtensions(ctx context.Context, conn *pgx.Conn) ([]string, error) {
	return readJSON[string](ctx, conn, "SELECT extname::text FROM pg_catalog.pg_extension ORDER BY 1")
}

// Major returns the server's major version.
func Major(conn *pgx.Conn) (major int) {
	// Postgres always reports it. A pooler that did not would count as old.
	_, _ = fmt.Sscanf(conn.PgConn().ParameterStatus("server_version"), "%d", &major)
	return major
}

// readJSON runs a query whose rows are each one JSON value.
func readJSON[T any](ctx context.Context, conn *pgx.Conn, query string, args ...any) ([]T, error) {
	rows, _ := conn.Query(ctx, query, args...)
	return pgx.CollectRows(rows, pgx.RowTo[T])
}
