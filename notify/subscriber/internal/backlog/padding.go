package backlog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/plan"
)

// Padding is what a subscriber is given for as long as it takes to get past rows
// in bygone shapes. The worker stops at any table or column that it does not
// find, and at any value that it cannot read, before a trigger could drop the row.
type Padding struct {
	// Sinks stand under bygone names, or in for bygone partitions. The worker skips a
	// table that is not in the subscription, and a guard empties the rest.
	Sinks []uint32 `json:"sinks,omitempty"`
	// Columns are bygone ones.
	Columns []Padded `json:"columns,omitempty"`
	// Widened columns are text for now, and go back to Type.
	Widened []Padded `json:"widened,omitempty"`
}

// Padded is a column on the subscriber.
type Padded struct {
	Table  uint32 `json:"table"`
	Column string `json:"column"`
	Type   string `json:"type,omitempty"`
	// Keep means that its values could not be copied again.
	Keep bool `json:"keep,omitempty"`
}

// Empty reports whether there is nothing to remove.
func (p Padding) Empty() bool { return len(p.Sinks)+len(p.Columns)+len(p.Widened) == 0 }

// Add lets the worker take rows of r. local is the subscriber's table of that
// name, which it keeps up to date, and up the publisher's, if there is one.
func (p *Padding) Add(ctx context.Context, tx pgx.Tx, casts *plan.Casts, r Relation, local, up *catalog.Table) error {
	for _, sent := range r.Columns {
		owner := ownerOf(local, sent.Name)
		column, padded := owner.Column(sent.Name), Padded{Table: owner.OID, Column: sent.Name}
		switch {
		case column == nil:
			// Each takes any value, in its own format.
			anything := "text"
			if local.Via.Binary {
				anything = "bytea"
			}
			if _, err := tx.Exec(ctx, fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s %s", owner.Name, ident(sent.Name), anything)); err != nil {
				return err
			}
			owner.Columns = append(owner.Columns, catalog.Column{Part: catalog.Part{Name: sent.Name, TypeOID: pgtype.TextOID}})
			p.Columns = append(p.Columns, padded)
		case local.Streamed && !fits(sent, column, up):
			if err := casts.Retype(ctx, tx, owner.Name, sent.Name, "text", false); err != nil {
				return err
			}
			padded.Type, padded.Keep, column.TypeOID = column.Type, up.MayDiffer(), pgtype.TextOID
			p.Widened = append(p.Widened, padded)
		}
	}
	return nil
}

// ownerOf returns the table on which a column of t is added or altered: the top of
// its partitioned table, or the highest parent that it inherits the column from.
func ownerOf(t *catalog.Table, column string) *catalog.Table {
	owner := t.Lineage()[len(t.Lineage())-1]
	for above := owner.Parent; above != nil; above = above.Parent {
		if above.Column(column) != nil {
			owner = above
		}
	}
	return owner
}

// fits reports whether a column is sure to take the values that are sent.
func fits(sent *pglogrepl.RelationMessageColumn, local *catalog.Column, up *catalog.Table) bool {
	same := func(c *catalog.Column) bool { return c.TypeOID == sent.DataType && c.Typmod == sent.TypeModifier }
	if up != nil && up.Column(sent.Name) != nil && same(up.Column(sent.Name)) {
		return true
	}
	integers := []uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID}
	width := slices.Index(integers, sent.DataType)
	return local.TypeOID == pgtype.TextOID || catalog.BuiltIn(sent.DataType) && same(local) ||
		width >= 0 && width <= slices.Index(integers, local.TypeOID)
}

// Sink creates a table with no columns under name, for Add to fill in.
func (p *Padding) Sink(ctx context.Context, tx pgx.Tx, name pg.Name) (*catalog.Table, error) {
	var missing bool
	if err := tx.QueryRow(ctx, `SELECT to_regnamespace($1::text) IS NULL`, ident(name.Schema)).Scan(&missing); err != nil {
		return nil, err
	}
	statement := fmt.Sprintf("CREATE TABLE %s ()", name)
	if missing {
		statement = "CREATE SCHEMA " + ident(name.Schema) + "; " + statement
	}
	return p.sink(ctx, tx, name, statement)
}

// Catch gives a partitioned table a place for the rows of partitions that it no
// longer has. The worker finds a row's partition before a trigger could drop it.
func (p *Padding) Catch(ctx context.Context, tx pgx.Tx, root *catalog.Table) error {
	for _, t := range root.Tree() {
		if !t.Partitioned || strings.HasPrefix(t.PartitionKey, "HASH") ||
			slices.ContainsFunc(t.Children, func(child *catalog.Table) bool { return child.Bound == "DEFAULT" }) {
			continue
		}
		name := pg.Name{Schema: t.Schema, Table: fmt.Sprint("shapedrop_bygone_", t.OID)}
		if _, err := p.sink(ctx, tx, name, fmt.Sprintf("CREATE TABLE %s PARTITION OF %s DEFAULT", name, t.Name)); err != nil {
			return err
		}
	}
	return nil
}

func (p *Padding) sink(ctx context.Context, tx pgx.Tx, name pg.Name, statement string) (*catalog.Table, error) {
	if _, err := tx.Exec(ctx, statement); err != nil {
		return nil, err
	}
	sink := &catalog.Table{Name: name}
	if err := tx.QueryRow(ctx, `SELECT $1::regclass::oid`, name.String()).Scan(&sink.OID); err != nil {
		return nil, err
	}
	p.Sinks = append(p.Sinks, sink.OID)
	return sink, nil
}

// Remove takes away whatever of the padding is still there.
func (p *Padding) Remove(ctx context.Context, tx pgx.Tx, casts *plan.Casts) error {
	if p.Empty() {
		return nil
	}
	local, err := catalog.Read(ctx, tx, catalog.Definitions)
	if err != nil {
		return err
	}
	for _, widened := range p.Widened {
		if t := local.Table(widened.Table); t != nil && t.Column(widened.Column) != nil {
			if err := casts.Retype(ctx, tx, t.Name, widened.Column, widened.Type, widened.Keep); err != nil {
				return fmt.Errorf("give column %s of %s its type back: %w", ident(widened.Column), t.Name, err)
			}
		}
	}
	var statements []string
	// Parents come first, since a child cannot drop what it also inherits.
	for _, t := range local.Tables {
		for _, column := range p.Columns {
			if column.Table == t.OID {
				statements = append(statements, fmt.Sprintf("ALTER TABLE %s DROP COLUMN IF EXISTS %s", t.Name, ident(column.Column)))
			}
		}
	}
	for _, oid := range p.Sinks {
		if t := local.Table(oid); t != nil {
			statements = append(statements, "DROP TABLE "+t.String())
		}
	}
	if _, err := tx.Exec(ctx, strings.Join(statements, "; ")); err != nil {
		return fmt.Errorf("remove temporary tables and columns: %w", err)
	}
	*p = Padding{}
	return nil
}

func ident(name string) string { return pgx.Identifier{name}.Sanitize() }
