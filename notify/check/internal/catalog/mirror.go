package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Standing is where the scratch database's history stands beside the real one's.
type Standing int

// The scratch database has run the same migrations, fewer, or more.
const (
	Level Standing = iota
	Behind
	Ahead
)

// Drift is a table that the real database replicates and the scratch one lacks,
// or if Column is set, such a column.
type Drift struct {
	Name
	Column string
	// Types are those of the absent columns. All but the built-in ones are qualified.
	Types []string
}

// Mirror gives the scratch database behind conn the real one's publications and
// replica identities, in place of those that its history made. One that is Ahead
// keeps its own, and only gains what it lacks. Mirror returns the real table
// behind each scratch OID, and the drift.
func (l *Live) Mirror(ctx context.Context, conn *pgx.Conn, standing Standing) (twins map[uint32]*Table, drift []Drift, err error) {
	scratch, err := Read(ctx, conn)
	if err != nil {
		return nil, nil, err
	}
	if err := scratch.ReadTables(ctx, conn, 0); err != nil {
		return nil, nil, err
	}
	twins = map[uint32]*Table{}
	for _, table := range l.Tables {
		twin := scratch.ByName(table.Name)
		if drift = append(drift, l.drift(table, twin)...); twin == nil {
			continue
		}
		twins[twin.OID] = table
		for _, statement := range copyIdentity(table, twin, standing) {
			// A key that does not fit the scratch table is no reason to check nothing.
			_, err := conn.Exec(ctx, statement)
			if _, refused := errors.AsType[*pgconn.PgError](err); err != nil && !refused {
				return nil, nil, err
			}
		}
	}

	var statements []string
	if standing != Ahead {
		for _, p := range scratch.Publications {
			statements = append(statements, "DROP PUBLICATION "+quote(p.Name))
		}
		scratch.Publications = nil
	}
	schemas, err := readJSON[string](ctx, conn, "SELECT nspname::text FROM pg_namespace")
	if err != nil {
		return nil, nil, err
	}
	for _, p := range l.Publications {
		statements = append(statements, l.recreate(p, scratch, schemas)...)
	}
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return nil, nil, err
		}
	}
	return twins, drift, nil
}

func (l *Live) drift(table, twin *Table) (drift []Drift) {
	// Other plugins ignore publications, and decode every table.
	decoded := !table.Unlogged && slices.ContainsFunc(l.Slots, func(slot Slot) bool { return slot.Plugin != "pgoutput" })
	switch {
	case !decoded && len(l.Carrying(table)) == 0:
	case twin == nil:
		absent := Drift{Name: table.Name}
		// A partition's columns are its parent's, which answers for them.
		if !table.Partition {
			for _, column := range table.Columns {
				absent.Types = append(absent.Types, column.Type)
			}
		}
		drift = []Drift{absent}
	case !table.Partition:
		for _, column := range table.Columns {
			if _, exists := twin.Column(column.Name); !exists {
				drift = append(drift, Drift{table.Name, column.Name, []string{column.Type}})
			}
		}
	}
	return drift
}

// copyIdentity gives twin the real table's replica identity. Electric sets that
// by itself and people do by hand, so the history may not show it.
func copyIdentity(table, twin *Table, standing Standing) (statements []string) {
	if twin.Identity == table.Identity && twin.KeyIndex == table.KeyIndex || standing == Ahead && twin.Identity != "d" {
		return nil
	}
	alter, index := "ALTER TABLE "+table.SQL(), quote(table.KeyIndex)
	// Unless the two are level, the key may be a migration's to add or to drop.
	if key := table.ColumnNames(table.Key); len(key) > 0 && standing == Level {
		for _, column := range key {
			statements = append(statements, alter+" ALTER "+quote(column)+" SET NOT NULL")
		}
		create := fmt.Sprintf("CREATE UNIQUE INDEX %s ON %s", index, table.SQL())
		if table.KeyConstraint != "" {
			create = fmt.Sprintf("%s ADD CONSTRAINT %s %s", alter, index, table.KeyConstraint)
		}
		statements = append(statements, create+" ("+quoteList(key)+")")
	}
	// An identity whose index is gone acts as NOTHING.
	identity := map[string]string{"d": "DEFAULT", "f": "FULL", "n": "NOTHING", "i": "NOTHING"}[table.Identity]
	if table.Identity == "i" && table.KeyIndex != "" {
		identity = "USING INDEX " + index
	}
	return append(statements, alter+" REPLICA IDENTITY "+identity)
}

// recreate returns what gives the scratch database as much of p as it lacks.
func (l *Live) recreate(p Publication, scratch *Catalog, schemas []string) []string {
	create := "CREATE PUBLICATION " + quote(p.Name)
	if p.AllTables {
		create += " FOR ALL TABLES"
	}
	create += fmt.Sprintf(" WITH (publish = '%s', publish_via_partition_root = %t", strings.Join(p.Operations, ","), p.ViaRoot)
	if p.Generated {
		create += ", publish_generated_columns = stored"
	}
	var statements []string
	kept, exists := scratch.Publication(p.Name)
	if !exists {
		statements = append(statements, create+")")
	} else if kept.AllTables {
		return nil
	}

	add := "ALTER PUBLICATION " + quote(p.Name) + " ADD "
	for _, schema := range p.Schemas {
		// A schema that the history lacks stays absent, for a pending file to create.
		if slices.Contains(schemas, schema) && !slices.Contains(kept.Schemas, schema) {
			statements = append(statements, add+"TABLES IN SCHEMA "+quote(schema))
		}
	}
	for _, table := range l.Tables {
		member, listed := p.Members[table.OID]
		twin := scratch.ByName(table.Name)
		if !listed || twin == nil {
			continue
		}
		if _, listed := kept.Members[twin.OID]; listed {
			continue
		}
		statement := add + "TABLE ONLY " + table.SQL()
		if member.ColumnList != nil {
			statement += " (" + quoteList(p.Sends(table)) + ")"
		}
		for _, filter := range l.filters {
			if filter.Publication == p.OID && filter.Table == table.OID {
				statement += " WHERE (" + filter.SQL + ")"
			}
		}
		statements = append(statements, statement)
	}
	return statements
}

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }

func quoteList(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = quote(name)
	}
	return strings.Join(quoted, ", ")
}
