// Package catalog is shapedrop's one model of a database's tables, and its one
// answer to which publication carries a table, and how.
//
//	catalog.go        Read, and finding a table
//	table.go          a table: its columns, keys and partition tree
//	publications.go   what a publication sends, and what several send together
//	subscriptions.go  a subscriber's subscriptions, and the tables as one of them sees them
//	types.go          the types that columns hold
//	widening.go       which changes of type only lift a limit
//	constraints.go    constraints, which are read apart because that waits for locks
package catalog

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// Catalog is a database at one moment.
type Catalog struct {
	// Tables come parents first, and otherwise by name.
	Tables       []*Table       `json:"-"`
	Publications []*Publication `json:"publications"`
	Types        []*Type        `json:"types"`
	// Version is the server's major version.
	Version int `json:"version"`

	byName     map[pg.Name]*Table
	byOID      map[uint32]*Table
	typeByName map[string]*Type
	typeByOID  map[uint32]*Type
}

// Depth says how much Read reads. Each value includes those before it.
type Depth int

const (
	// Publications reads no table.
	Publications Depth = iota
	// Tables reads each table's name, its place in its tree, and the names of its keys' indexes.
	Tables
	// Keys reads the columns of its primary key and of its replica identity.
	Keys
	// Columns reads all of its columns, and its other unique keys.
	Columns
	// Types reads the types of the whole database.
	Types
	// Definitions reads the rest of what it takes to create a copy: partition keys
	// and bounds. It alone can wait for a lock, that of a partitioned table.
	Definitions
)

var (
	//go:embed tables.sql
	tablesQuery string
	//go:embed publications.sql
	publicationsQuery string
	//go:embed types.sql
	typesQuery string
)

// Read describes db, from one snapshot. If only is given, it leaves out all other
// tables, so a partition's ancestors must be among them.
func Read(ctx context.Context, db sql.DB, depth Depth, only ...uint32) (*Catalog, error) {
	c := &Catalog{}
	if err := pg.WithRollback(ctx, db, func(db sql.DB) error { return c.read(ctx, db, depth, only) }); err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	c.index()
	return c, nil
}

// read gets a row for each table, and one more that holds only the rest, as JSON.
// A table's name stays out of the JSON, since in SQL_ASCII it need not be UTF-8.
func (c *Catalog) read(ctx context.Context, db sql.DB, depth Depth, only []uint32) error {
	types := "NULL"
	if depth >= Types {
		types = "(" + typesQuery + ")"
	}
	query := fmt.Sprintf(`SELECT * FROM (%s) t FULL JOIN (SELECT json_build_object('publications', (%s), 'types', %s,
		'version', current_setting('server_version_num')::int / 10000) OFFSET 0) rest ON false`,
		tablesQuery, publicationsQuery, types)
	// On a small schema most of the cost is planning. With no parameters, one plan serves.
	wanted, mode := "ARRAY"+strings.ReplaceAll(fmt.Sprint(only), " ", ","), pgx.QueryExecModeExec
	if only == nil {
		wanted, mode = "NULL", pg.KeepPlan(db)
	}
	from := func(least Depth) string { return fmt.Sprint(depth >= least) }
	query = strings.NewReplacer("$1", wanted, "$2", from(Tables), "$3", from(Keys), "$4", from(Columns), "$5", from(Definitions)).Replace(query)
	rows, _ := db.Query(ctx, query, mode)
	defer rows.Close()
	for rows.Next() {
		if raw := rows.RawValues(); raw[0] == nil {
			if err := json.Unmarshal(raw[len(raw)-1], c); err != nil {
				return err
			}
			continue
		}
		t := &Table{}
		if err := rows.Scan(append(t.fields(), nil)...); err != nil {
			return err
		}
		c.Tables = append(c.Tables, t)
	}
	slices.SortFunc(c.Tables, func(a, b *Table) int { return cmp.Or(cmp.Compare(a.Schema, b.Schema), cmp.Compare(a.Table, b.Table)) })
	return rows.Err()
}

func (c *Catalog) index() {
	c.byName, c.byOID = map[pg.Name]*Table{}, map[uint32]*Table{}
	for _, t := range c.Tables {
		c.byName[t.Name], c.byOID[t.OID], t.Children, t.heirs = t, t, nil, nil
	}
	for _, t := range c.Tables {
		for i, parent := range c.Parents(t) {
			if parent.heirs = append(parent.heirs, t); i == 0 {
				t.Parent, parent.Children = parent, append(parent.Children, t)
			}
		}
	}
	c.typeByName, c.typeByOID = map[string]*Type{}, map[uint32]*Type{}
	for _, t := range c.Types {
		c.typeByName[t.Name], c.typeByOID[t.OID] = t, t
	}
	slices.SortStableFunc(c.Tables, func(a, b *Table) int { return c.generation(a) - c.generation(b) })
}

// generation counts the levels of ancestors above a table.
func (c *Catalog) generation(t *Table) (n int) {
	for _, parent := range c.Parents(t) {
		n = max(n, c.generation(parent)+1)
	}
	return n
}

// Parents returns the tables that t is a partition of, or inherits from.
func (c *Catalog) Parents(t *Table) []*Table {
	var parents []*Table
	for _, oid := range t.ParentOIDs {
		if parent := c.Table(oid); parent != nil {
			parents = append(parents, parent)
		}
	}
	return parents
}

// Clone returns a copy that shares no table with c.
func (c *Catalog) Clone() *Catalog {
	clone := &Catalog{Types: c.Types, Publications: c.Publications, Version: c.Version}
	for _, t := range c.Tables {
		table := *t
		table.Columns = slices.Clone(t.Columns)
		clone.Tables = append(clone.Tables, &table)
	}
	clone.index()
	return clone
}

// Named returns the table of that name, or nil.
func (c *Catalog) Named(name pg.Name) *Table { return c.byName[name] }

// Table returns the table with that OID, or nil.
func (c *Catalog) Table(oid uint32) *Table { return c.byOID[oid] }
