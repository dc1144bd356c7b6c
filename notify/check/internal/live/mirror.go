package live

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Applied says how many migrations the scratch database has had, beside the real one.
type Applied int

// What Mirror does in each case:
//
//	       publications  replica identities        keys that they need
//	Same   replaced      copied                    created
//	Fewer  replaced      copied                    left, for a pending file to create
//	More   added to      copied where at default   left, since a file may have dropped them
const (
	Same Applied = iota
	Fewer
	More
)

// Drift is a table that the real database replicates and the scratch one lacks,
// or if Column is set, such a column.
type Drift struct {
	pg.Name
	Column string
	// Types are those of the absent columns. All but the built-in ones are qualified.
	Types []string
}

// Mirror gives the scratch database behind conn the real one's publications and replica
// identities. It returns the real table for each scratch OID, and the drift.
func (d *Database) Mirror(ctx context.Context, conn *pgx.Conn, applied Applied) (realTables map[uint32]*catalog.Table, drift []Drift, err error) {
	scratch, err := ReadCatalog(ctx, conn, catalog.Columns, 0)
	if err != nil {
		return nil, nil, err
	}
	realTables = map[uint32]*catalog.Table{}
	for _, table := range d.Tables {
		local := scratch.Named(table.Name)
		if drift = append(drift, d.drift(table, local)...); local == nil {
			continue
		}
		realTables[local.OID] = table
		for _, statement := range copyIdentity(table, local, applied) {
			// A key that does not fit the scratch table is no reason to check nothing.
			if _, err := conn.Exec(ctx, statement); err != nil && pg.ServerError(err) == nil {
				return nil, nil, err
			}
		}
	}

	var statements []string
	if applied != More {
		for _, p := range scratch.Publications {
			statements = append(statements, "DROP PUBLICATION "+pg.Ident(p.Name))
		}
		scratch.Publications = nil
	}
	var schemas []string
	if err := conn.QueryRow(ctx, "SELECT array_agg(nspname::text) FROM pg_namespace").Scan(&schemas); err != nil {
		return nil, nil, err
	}
	for _, p := range d.Publications {
		statements = append(statements, d.copyPublication(p, scratch, schemas)...)
	}
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return nil, nil, err
		}
	}
	return realTables, drift, nil
}

// drift compares a real table with the scratch one of its name, which may be nil.
func (d *Database) drift(table, local *catalog.Table) (drift []Drift) {
	// Electric may be asked for any table.
	decoded := !table.Unlogged && (len(d.Decoders()) > 0 || d.HasElectric())
	switch {
	case !decoded && len(d.Carrying(table)) == 0:
	case local == nil:
		absent := Drift{Name: table.Name}
		// A partition's columns are its parent's, and are reported there.
		if !table.Partition {
			for _, column := range table.Columns {
				absent.Types = append(absent.Types, column.Type)
			}
		}
		drift = []Drift{absent}
	case !table.Partition:
		for _, column := range table.Columns {
			if local.Column(column.Name) == nil {
				drift = append(drift, Drift{table.Name, column.Name, []string{column.Type}})
			}
		}
	}
	return drift
}

// identityIndex returns the name of the index that is t's replica identity, or "".
func identityIndex(t *catalog.Table) string {
	if t.Identity == "d" && t.IdentityColumns() != nil {
		return t.KeyName
	}
	return t.IdentityIndexName
}

// copyIdentity returns what gives local the real table's replica identity. Electric
// sets that by itself and people do by hand, so the migrations may not show it.
func copyIdentity(table, local *catalog.Table, applied Applied) (statements []string) {
	index := identityIndex(table)
	if local.Identity == table.Identity && identityIndex(local) == index || applied == More && local.Identity != "d" {
		return nil
	}
	alter := "ALTER TABLE " + table.String()
	if key := table.IdentityColumns(); len(key) > 0 && applied == Same {
		for _, column := range key {
			statements = append(statements, alter+" ALTER "+pg.Ident(column)+" SET NOT NULL")
		}
		create := "CREATE UNIQUE INDEX " + pg.Ident(index) + " ON " + table.String()
		if index == table.KeyName {
			create = alter + " ADD CONSTRAINT " + pg.Ident(index) + " PRIMARY KEY"
		} else if table.IdentityConstraint {
			create = alter + " ADD CONSTRAINT " + pg.Ident(index) + " UNIQUE"
		}
		statements = append(statements, create+" ("+pg.Idents(key)+")")
	}
	// An identity whose index is gone acts as NOTHING.
	identity := map[string]string{"d": "DEFAULT", "f": "FULL", "n": "NOTHING", "i": "NOTHING"}[table.Identity]
	if table.Identity == "i" && index != "" {
		identity = "USING INDEX " + pg.Ident(index)
	}
	return append(statements, alter+" REPLICA IDENTITY "+identity)
}

// copyPublication returns what gives the scratch database as much of p as it lacks.
func (d *Database) copyPublication(p *catalog.Publication, scratch *catalog.Catalog, schemas []string) (statements []string) {
	kept := scratch.Publication(p.Name)
	if kept == nil {
		kept, statements = &catalog.Publication{}, []string{createPublication(p)}
	} else if kept.AllTables {
		return nil
	}
	add := "ALTER PUBLICATION " + pg.Ident(p.Name) + " ADD "
	for _, schema := range p.Schemas {
		// A schema that the history lacks stays absent, for a pending file to create.
		if slices.Contains(schemas, schema) && !slices.Contains(kept.Schemas, schema) {
			statements = append(statements, add+"TABLES IN SCHEMA "+pg.Ident(schema))
		}
	}
	for _, table := range d.Tables {
		member, listed := p.Members[table.OID]
		local := scratch.Named(table.Name)
		if !listed || local == nil || kept.Members[local.OID].OID != 0 {
			continue
		}
		statement := add + "TABLE ONLY " + table.String()
		if member.ColumnList != nil {
			statement += " (" + pg.Idents(p.Sends(table)) + ")"
		}
		if member.Filtered {
			statement += " WHERE (" + d.filters[member.OID] + ")"
		}
		statements = append(statements, statement)
	}
	return statements
}

func createPublication(p *catalog.Publication) string {
	create := "CREATE PUBLICATION " + pg.Ident(p.Name)
	if p.AllTables {
		create += " FOR ALL TABLES"
	}
	var operations []string
	for operation, published := range map[string]bool{"insert": p.Insert, "update": p.Update, "delete": p.Delete, "truncate": p.Truncate} {
		if published {
			operations = append(operations, operation)
		}
	}
	create += fmt.Sprintf(" WITH (publish = '%s', publish_via_partition_root = %t", strings.Join(operations, ","), p.ViaRoot)
	if p.Generated {
		create += ", publish_generated_columns = stored"
	}
	return create + ")"
}
