package catalog

import (
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Table is a plain or partitioned table that a user has made, shapedrop's among them.
type Table struct {
	pg.Name
	// Label is the qualified name with quotes only where SQL needs them.
	Label         string
	OID, Filenode uint32
	Unlogged      bool
	// Owned means that the session's user is a member of its owner. FromExtension
	// means that CREATE EXTENSION made it.
	Owned, FromExtension bool

	// Key holds the columns of the primary key, and KeyName is its index. KeyIncluded
	// holds that index's INCLUDE columns.
	Key, KeyIncluded []string
	KeyName          string
	// A primary key that is deferrable cannot serve as a replica identity. Nor can
	// one that is invalid, as it is until every partition has its own.
	KeyDeferrable, KeyInvalid bool
	// Identity is pg_class.relreplident. If that is "i", IdentityIndex holds the
	// index's columns, and is nil once the index is gone.
	Identity          string
	IdentityIndex     []string
	IdentityIndexName string
	// IdentityConstraint means that this index belongs to a constraint.
	IdentityConstraint bool

	Partitioned, Partition bool
	// PartitionKey is the SQL that follows PARTITION BY, and Bound a partition's FOR VALUES.
	PartitionKey, Bound string
	ParentOIDs          []uint32
	// Parent and Children link partitions and inheriting tables. Of several
	// parents, the first counts. heirs also holds those of which it is a later one.
	Parent          *Table
	Children, heirs []*Table

	Columns []Column
	// UniqueKeys are the indexes, besides the primary key's, that could be its replica identity.
	UniqueKeys []UniqueKey

	// The rest is set by ReadPublisher and ReadSubscriber.
	Replication
}

// fields are in the order of the columns of tables.sql.
func (t *Table) fields() []any {
	return []any{
		&t.OID, &t.Schema, &t.Table, &t.Label, &t.Filenode, &t.Unlogged, &t.Owned, &t.FromExtension,
		&t.Key, &t.KeyIncluded, &t.KeyName, &t.KeyDeferrable, &t.KeyInvalid, &t.Identity, &t.IdentityIndex, &t.IdentityIndexName, &t.IdentityConstraint,
		&t.Partitioned, &t.Partition, &t.PartitionKey, &t.Bound, &t.ParentOIDs, &t.Columns, &t.UniqueKeys,
	}
}

// UniqueKey is a unique index on columns that are NOT NULL.
type UniqueKey struct {
	Name    string   `json:"name"`
	Columns []string `json:"columns"`
}

// Column is one column of a Table.
type Column struct {
	Part
	Num       int  `json:"num"`
	NotNull   bool `json:"not_null"`
	Inherited bool `json:"inherited"`
	// Generated is true of stored and of Virtual generated columns.
	Generated bool `json:"generated"`
	Virtual   bool `json:"virtual"`
	// Defaulted means that it has a default, of its own or of its domain.
	Defaulted bool `json:"defaulted"`
	// Missing is what the column holds in rows that are older than it.
	Missing *string `json:"missing"`
	// Withheld means that the publisher does not send the column.
	Withheld bool `json:"withheld"`
}

// Column returns the column of that name, or nil.
func (t *Table) Column(name string) *Column {
	if i := slices.IndexFunc(t.Columns, func(c Column) bool { return c.Name == name }); i >= 0 {
		return &t.Columns[i]
	}
	return nil
}

// ColumnNames returns the names of the columns with those numbers, in the table's order.
func (t *Table) ColumnNames(numbers []int) (names []string) {
	for _, column := range t.Columns {
		if slices.Contains(numbers, column.Num) {
			names = append(names, column.Name)
		}
	}
	return names
}

// AllColumnNames returns the names of all its columns. The list is never nil.
func (t *Table) AllColumnNames() []string {
	names := make([]string, len(t.Columns))
	for i, column := range t.Columns {
		names[i] = column.Name
	}
	return names
}

// IdentityColumns returns the columns by which a publisher identifies the row of an
// update or a delete. There are none under REPLICA IDENTITY FULL or NOTHING.
func (t *Table) IdentityColumns() []string {
	if t.Identity == "d" {
		return t.usableKey()
	}
	return t.IdentityIndex
}

// LookupColumns returns those by which a subscription's worker finds a row of t.
// With none, it compares whole rows.
func (t *Table) LookupColumns() []string {
	if t.IdentityIndex == nil {
		return t.usableKey()
	}
	return t.IdentityIndex
}

func (t *Table) usableKey() []string {
	if t.KeyDeferrable || t.KeyInvalid {
		return nil
	}
	return t.Key
}

// Lineage returns t and the partitioned tables above it, nearest first.
func (t *Table) Lineage() []*Table {
	lineage := []*Table{t}
	for ; t.Partition && t.Parent != nil; t = t.Parent {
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

// Leaves returns the tables that store the rows of t: itself, or its partitions.
func (t *Table) Leaves() []*Table {
	if !t.Partitioned {
		return []*Table{t}
	}
	return slices.DeleteFunc(t.Tree(), func(below *Table) bool { return below.Partitioned })
}
