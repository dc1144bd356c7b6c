package backlog

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/plan"
)

// Placeholders are the tables and columns that a subscriber is given until its worker is past
// the rows of old shapes. The worker stops at a table or column that it does not find, and at
// a value that it cannot read, before a trigger could discard the row. They are stored in the
// repair's journal.
type Placeholders struct {
	// Tables have the name of a table that is gone, or are DEFAULT partitions. The worker
	// skips the first kind, which is not in the subscription, and resync's discard trigger
	// drops the rows of the second.
	Tables []uint32 `json:"sinks,omitempty"`
	// Columns have the name of a column that is gone.
	Columns []Column `json:"columns,omitempty"`
	// Widened are real columns that have been changed to text, and go back to Type.
	Widened []Column `json:"widened,omitempty"`
}

// Column is a column on the subscriber.
type Column struct {
	Table  uint32 `json:"table"`
	Column string `json:"column"`
	Type   string `json:"type,omitempty"`
	// Keep means that its values could not be copied again, so no cast may lose one.
	Keep bool `json:"keep,omitempty"`
}

// Empty reports whether there is nothing to remove.
func (p Placeholders) Empty() bool { return len(p.Tables)+len(p.Columns)+len(p.Widened) == 0 }

// AddColumns adds or widens the columns of local, the subscriber's table, until it takes rows
// of shape. It updates local to match. up is the publisher's table of that name, or nil.
func (p *Placeholders) AddColumns(ctx context.Context, tx pgx.Tx, casts *plan.Casts, shape Shape, local, up *catalog.Table) error {
	for _, sent := range shape.Columns {
		owner := ownerOf(local, sent.Name)
		column, placeholder := owner.Column(sent.Name), Column{Table: owner.OID, Column: sent.Name}
		switch {
		case column == nil:
			// text takes any value in the text format, and bytea any in the binary format.
			anything := "text"
			if local.Via.Binary {
				anything = "bytea"
			}
			if _, err := tx.Exec(ctx, fmt.Sprintf("ALTER TABLE %s ADD COLUMN %s %s", owner.Name, pg.Ident(sent.Name), anything)); err != nil {
				return err
			}
			owner.Columns = append(owner.Columns, catalog.Column{Part: catalog.Part{Name: sent.Name, TypeOID: pgtype.TextOID}})
			p.Columns = append(p.Columns, placeholder)
		case local.Streamed && !fits(sent, column, up):
			if err := casts.Retype(ctx, tx, owner.Name, sent.Name, "text", false); err != nil {
				return err
			}
			placeholder.Type, placeholder.Keep, column.TypeOID = column.Type, up.MayDiffer(), pgtype.TextOID
			p.Widened = append(p.Widened, placeholder)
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
func fits(sent catalog.Part, local *catalog.Column, up *catalog.Table) bool {
	if up != nil && sameType(sent, up.Column(sent.Name)) {
		return true
	}
	integers := []uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID}
	width := slices.Index(integers, sent.TypeOID)
	return local.TypeOID == pgtype.TextOID || catalog.BuiltIn(sent.TypeOID) && sameType(sent, local) ||
		width >= 0 && width <= slices.Index(integers, local.TypeOID)
}

// AddTable creates a table with no columns, for AddColumns to fill in.
func (p *Placeholders) AddTable(ctx context.Context, tx pgx.Tx, name pg.Name) (*catalog.Table, error) {
	return p.create(ctx, tx, name, fmt.Sprintf("CREATE SCHEMA IF NOT EXISTS %s; CREATE TABLE %s ()", pg.Ident(name.Schema), name))
}

// AddDefaultPartitions lets a partitioned table take the rows of partitions that it no longer
// has. The worker routes a row to its partition before a trigger could discard it.
func (p *Placeholders) AddDefaultPartitions(ctx context.Context, tx pgx.Tx, root *catalog.Table) error {
	for _, t := range root.Tree() {
		if !t.Partitioned || strings.HasPrefix(t.PartitionKey, "HASH") ||
			slices.ContainsFunc(t.Children, func(child *catalog.Table) bool { return child.Bound == "DEFAULT" }) {
			continue
		}
		name := pg.Name{Schema: t.Schema, Table: fmt.Sprint("shapedrop_bygone_", t.OID)}
		if _, err := p.create(ctx, tx, name, fmt.Sprintf("CREATE TABLE %s PARTITION OF %s DEFAULT", name, t.Name)); err != nil {
			return err
		}
	}
	return nil
}

func (p *Placeholders) create(ctx context.Context, tx pgx.Tx, name pg.Name, statement string) (*catalog.Table, error) {
	if _, err := tx.Exec(ctx, statement); err != nil {
		return nil, err
	}
	table := &catalog.Table{Name: name}
	err := tx.QueryRow(ctx, `SELECT $1::regclass::oid`, name.String()).Scan(&table.OID)
	p.Tables = append(p.Tables, table.OID)
	return table, err
}

// Remove drops the placeholders that are still there, and restores the widened columns.
func (p *Placeholders) Remove(ctx context.Context, tx pgx.Tx, casts *plan.Casts) error {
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
				return fmt.Errorf("give column %s of %s its type back: %w", pg.Ident(widened.Column), t.Name, err)
			}
		}
	}
	var statements []string
	// Parents come first, since a child cannot drop what it also inherits.
	for _, t := range local.Tables {
		for _, column := range p.Columns {
			if column.Table == t.OID {
				statements = append(statements, fmt.Sprintf("ALTER TABLE %s DROP COLUMN IF EXISTS %s", t.Name, pg.Ident(column.Column)))
			}
		}
	}
	for _, oid := range p.Tables {
		if t := local.Table(oid); t != nil {
			statements = append(statements, "DROP TABLE "+t.String())
		}
	}
	if _, err := tx.Exec(ctx, strings.Join(statements, "; ")); err != nil {
		return fmt.Errorf("remove temporary tables and columns: %w", err)
	}
	*p = Placeholders{}
	return nil
}
