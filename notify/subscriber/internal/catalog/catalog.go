// Package catalog describes the tables of one end of a subscription, in terms
// that can be compared with the other end's.
package catalog

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql"
)

// Name is what a subscription matches tables by.
type Name struct {
	Schema string `json:"schema"`
	Table  string `json:"table"`
}

// String returns the name as SQL spells it.
func (n Name) String() string { return pgx.Identifier{n.Schema, n.Table}.Sanitize() }

// Table is a plain or partitioned table.
type Table struct {
	Name
	OID      uint32   `json:"oid"`
	Filenode uint32   `json:"filenode"`
	Columns  []Column `json:"columns"`
	Key      []string `json:"key"`
	KeyName  string   `json:"key_name"`
	// Identity is pg_class.relreplident, and IdentityIndex its columns if "i".
	Identity      string   `json:"identity"`
	IdentityIndex []string `json:"identity_index"`
	// PartitionKey is set on a partitioned table, and Bound on a partition.
	PartitionKey string `json:"partition_key"`
	Bound        string `json:"bound"`
	ParentOID    uint32 `json:"parent"`
	// Parent and Children link partitions and inheriting tables.
	Parent   *Table   `json:"-"`
	Children []*Table `json:"-"`
	// Streamed means published on a publisher, and subscribed on a subscriber.
	Streamed bool `json:"-"`
	// Partial means that some of inserts, updates and deletes are not published,
	// and Archived that deletes are among those.
	Partial, Archived bool `json:"-"`
}

// Column is one column of a Table.
type Column struct {
	Num  int    `json:"num"`
	Name string `json:"name"`
	// Type is schema-qualified SQL. TypeOID and Typmod are as the stream has it.
	Type      string `json:"type"`
	TypeOID   uint32 `json:"type_oid"`
	Typmod    int32  `json:"typmod"`
	NotNull   bool   `json:"not_null"`
	Inherited bool   `json:"inherited"`
	// Enum is the enum that the type is, or is an array or a domain of.
	Enum uint32 `json:"enum"`
	// Missing is what the column holds in rows that are older than it.
	Missing *string `json:"missing"`
	// Withheld means that the publisher does not send the column.
	Withheld bool `json:"generated"`
}

// Type is an enum or a composite type.
type Type struct {
	OID    uint32 `json:"oid"`
	Schema string `json:"schema"`
	// Name is schema-qualified SQL.
	Name   string  `json:"name"`
	Labels []Label `json:"labels"`
	Fields string  `json:"fields"`
}

// Label is one value of an enum. Its OID survives a rename.
type Label struct {
	OID  uint32 `json:"oid"`
	Name string `json:"name"`
}

// Catalog is a database's tables, parents first, and its types.
type Catalog struct {
	Tables []*Table `json:"tables"`
	Types  []*Type  `json:"types"`

	byName map[Name]*Table
	byOID  map[uint32]*Table
}

//go:embed catalog.sql
var query string

// Settings make names and values read alike on every server, until the end of
// the transaction.
const Settings = `SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL DateStyle = 'ISO, YMD';
	SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3; SET LOCAL standard_conforming_strings = on`

// Read describes db, with nothing Streamed. If db is in a transaction, Settings
// hold for the rest of it.
func Read(ctx context.Context, db sql.DB) (*Catalog, error) {
	var encoded []byte
	read := func(db sql.DB) error {
		if _, err := db.Exec(ctx, Settings); err != nil {
			return err
		}
		return db.QueryRow(ctx, query).Scan(&encoded)
	}
	var err error
	// Beginning on a connection whose transaction is not pgx's would end that one.
	if conn, ok := db.(*pgx.Conn); ok && conn.PgConn().TxStatus() != 'I' {
		err = read(conn)
	} else {
		err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error { return read(tx) })
	}
	c := &Catalog{}
	if err == nil {
		err = json.Unmarshal(encoded, c)
	}
	if err != nil {
		return nil, fmt.Errorf("read the catalog: %w", err)
	}
	c.index()
	return c, nil
}

func (c *Catalog) index() {
	c.byName, c.byOID = map[Name]*Table{}, map[uint32]*Table{}
	for _, t := range c.Tables {
		c.byName[t.Name], c.byOID[t.OID], t.Children = t, t, nil
	}
	for _, t := range c.Tables {
		if t.Parent = c.byOID[t.ParentOID]; t.Parent != nil {
			t.Parent.Children = append(t.Parent.Children, t)
		}
	}
	slices.SortStableFunc(c.Tables, func(a, b *Table) int { return len(a.Lineage()) - len(b.Lineage()) })
}

// Clone returns a copy that shares no table with c.
func (c *Catalog) Clone() *Catalog {
	clone := &Catalog{Types: c.Types}
	for _, t := range c.Tables {
		table := *t
		table.Columns = slices.Clone(t.Columns)
		clone.Tables = append(clone.Tables, &table)
	}
	clone.index()
	return clone
}

// Named returns the table of that name, or nil.
func (c *Catalog) Named(name Name) *Table { return c.byName[name] }

// Table returns the table with that OID, or nil.
func (c *Catalog) Table(oid uint32) *Table { return c.byOID[oid] }

// Type returns the type with that OID, or nil.
func (c *Catalog) Type(oid uint32) *Type {
	return find(c.Types, func(t *Type) bool { return t.OID == oid })
}

// TypeNamed returns the type of that name, or nil.
func (c *Catalog) TypeNamed(name string) *Type {
	return find(c.Types, func(t *Type) bool { return t.Name == name })
}

func find(types []*Type, match func(*Type) bool) *Type {
	if i := slices.IndexFunc(types, match); i >= 0 {
		return types[i]
	}
	return nil
}

// Column returns the column of that name, or nil.
func (t *Table) Column(name string) *Column {
	if i := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == name }); i >= 0 {
		return &t.Columns[i]
	}
	return nil
}

// Sent returns the columns that the stream carries.
func (t *Table) Sent() []Column {
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c Column) bool { return c.Withheld })
}

// IdentityColumns returns the columns by which an update finds its row. There
// are none under REPLICA IDENTITY FULL or NOTHING.
func (t *Table) IdentityColumns() []string {
	if t.Identity == "d" {
		return t.Key
	}
	return t.IdentityIndex
}

// Lineage returns t and the partitioned tables above it, nearest first.
func (t *Table) Lineage() []*Table {
	lineage := []*Table{t}
	for ; t.Bound != "" && t.Parent != nil; t = t.Parent {
		lineage = append(lineage, t.Parent)
	}
	return lineage
}

// Tree returns t and every table below it.
func (t *Table) Tree() []*Table {
	tree := []*Table{t}
	for _, child := range t.Children {
		tree = append(tree, child.Tree()...)
	}
	return tree
}

// Carriers returns the streamed tables under whose names the rows of t travel:
// itself, the partitioned table above it, or the partitions below it.
func (t *Table) Carriers() []*Table {
	for _, above := range slices.Backward(t.Lineage()) {
		if above.Streamed {
			return []*Table{above}
		}
	}
	if t.PartitionKey == "" {
		return nil
	}
	return slices.DeleteFunc(t.Tree(), func(below *Table) bool { return !below.Streamed })
}

// MayDiffer reports whether t is a table whose copies may hold rows or values that
// it does not, and that no resync could bring back.
func (t *Table) MayDiffer() bool {
	return t != nil && slices.ContainsFunc(t.Carriers(), func(carrier *Table) bool { return carrier.Partial })
}

// Carried reports whether t is a table, and its rows are in the stream.
func (t *Table) Carried() bool { return t != nil && len(t.Carriers()) > 0 }
