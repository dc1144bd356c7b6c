// Package catalog describes the tables of one end of a subscription, in terms
// that can be compared with the other end's.
package catalog

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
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
	// KeyDeferrable means that the primary key cannot serve as a replica identity.
	KeyDeferrable bool `json:"key_deferrable"`
	// Filtered holds the columns that row filters on its updates or deletes read.
	Filtered []string `json:"filtered"`
	// Identity is pg_class.relreplident, and IdentityIndex its columns if "i".
	Identity      string   `json:"identity"`
	IdentityIndex []string `json:"identity_index"`
	// PartitionKey is set on a partitioned table, and Bound on a partition.
	PartitionKey string   `json:"partition_key"`
	Bound        string   `json:"bound"`
	ParentOIDs   []uint32 `json:"parents"`
	// Parent and Children link partitions and inheriting tables. Of several
	// parents, the first counts.
	Parent   *Table   `json:"-"`
	Children []*Table `json:"-"`
	// Streamed means published on a publisher, and subscribed on a subscriber.
	// Via is the subscription that it is so for.
	Streamed bool              `json:"-"`
	Via      link.Subscription `json:"-"`
	// Copying means that a subscriber's initial copy of it is not over.
	Copying bool `json:"-"`
	// Partial means that some of inserts, updates and deletes are not published,
	// Keyed that updates or deletes are, and Truncates that TRUNCATE is.
	Partial, Keyed, Truncates bool `json:"-"`
}

// Column is one column of a Table.
type Column struct {
	Part
	Num       int  `json:"num"`
	NotNull   bool `json:"not_null"`
	Inherited bool `json:"inherited"`
	Generated bool `json:"generated"`
	// Defaulted means that it has a default, of its own or of its domain.
	Defaulted bool `json:"defaulted"`
	// Missing is what the column holds in rows that are older than it.
	Missing *string `json:"missing"`
	// Withheld means that the publisher does not send the column.
	Withheld bool `json:"withheld"`
}

// Catalog is a database's tables, parents first, and its types.
type Catalog struct {
	Tables []*Table `json:"tables"`
	Types  []*Type  `json:"types"`

	byName     map[Name]*Table
	byOID      map[uint32]*Table
	typeByName map[string]*Type
	typeByOID  map[uint32]*Type
}

//go:embed catalog.sql
var query string

// Settings make names and values read alike on every server, until the end of
// the transaction.
const Settings = `SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL DateStyle = 'ISO, YMD';
	SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3; SET LOCAL standard_conforming_strings = on;
	SET LOCAL TimeZone = 'UTC'; SET LOCAL quote_all_identifiers = off; SET LOCAL jit = off`

// Look runs queries under Settings, in a transaction or a savepoint of their own.
// So it leaves db as it was, even if one of them fails.
func Look(ctx context.Context, db sql.DB, look func(sql.DB) error) error {
	begin := "SAVEPOINT shapedrop_look; " + Settings
	_, open := db.(pgx.Tx)
	// A transaction that is not pgx's is a migration's, which may have set a role.
	if conn, ok := db.(*pgx.Conn); ok && conn.PgConn().TxStatus() != 'I' {
		begin, open = begin+"; SET LOCAL role TO DEFAULT", true
	}
	if !open {
		return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, Settings); err != nil {
				return err
			}
			return look(tx)
		})
	}
	if _, err := db.Exec(ctx, begin); err != nil {
		return err
	}
	err := look(db)
	_, undo := db.Exec(ctx, "ROLLBACK TO shapedrop_look; RELEASE shapedrop_look")
	return cmp.Or(undo, err)
}

// Read describes db, with nothing Streamed.
func Read(ctx context.Context, db sql.DB) (*Catalog, error) {
	var encoded []byte
	err := Look(ctx, db, func(db sql.DB) error { return db.QueryRow(ctx, query).Scan(&encoded) })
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
		if len(t.ParentOIDs) == 0 {
			continue
		}
		if t.Parent = c.byOID[t.ParentOIDs[0]]; t.Parent != nil {
			t.Parent.Children = append(t.Parent.Children, t)
		}
	}
	c.typeByName, c.typeByOID = map[string]*Type{}, map[uint32]*Type{}
	for _, t := range c.Types {
		c.typeByName[t.Name], c.typeByOID[t.OID] = t, t
	}
	slices.SortStableFunc(c.Tables, func(a, b *Table) int { return c.depth(a) - c.depth(b) })
}

// depth counts the generations above a table.
func (c *Catalog) depth(t *Table) (depth int) {
	for _, parent := range c.Parents(t) {
		depth = max(depth, c.depth(parent)+1)
	}
	return depth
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
	if t.Identity == "d" && !t.KeyDeferrable {
		return t.Key
	}
	return t.IdentityIndex
}

// LookupColumns returns those by which a subscription's worker finds a row of t.
// With none, it compares whole rows.
func (t *Table) LookupColumns() []string {
	if t.IdentityIndex == nil && !t.KeyDeferrable {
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

// Leaves returns the tables that store the rows of t: itself, or its partitions.
func (t *Table) Leaves() []*Table {
	if t.PartitionKey == "" {
		return []*Table{t}
	}
	return slices.DeleteFunc(t.Tree(), func(below *Table) bool { return below.PartitionKey != "" })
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

// Feeds reports whether the rows of t, which is upstream, are sent under a name that
// leads to its copy in local. A copy that is not partitioned gets none that are sent
// under the names of partitions, nor has it a place for another table's copy.
func (t *Table) Feeds(local *Catalog, copied *Table) bool {
	switch {
	case !t.Carried():
		return false
	case t.Streamed && t.Carriers()[0] == t:
		return true
	case !slices.Contains(t.Lineage(), t.Carriers()[0]):
		return copied.PartitionKey != ""
	}
	root := local.Named(t.Carriers()[0].Name)
	return root == nil || root.PartitionKey != ""
}
