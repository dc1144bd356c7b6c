package decoy

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Holder is whatever has a name now, which a decoy has to rename out of its way:
// a table, another relation, a type, or nothing.
type Holder struct {
	pg.Name
	// OID is that of the relation with the name, or 0.
	OID uint32
	// Permitted means that this role may rename it, and create a table beside it.
	Permitted bool
	// kind is its pg_class.relkind, "T" for a type that is no relation, or "" for nothing.
	kind         string
	schemaExists bool
}

// IsTable reports whether a table has the name.
func (h Holder) IsTable() bool { return h.kind == "r" || h.kind == "p" }

// Holders returns the holder of each name, in order. It locks none of them.
func (s Sender) Holders(ctx context.Context, names []pg.Name) ([]Holder, error) {
	schemas, tables := make([]string, len(names)), make([]string, len(names))
	for i, name := range names {
		schemas[i], tables[i] = name.Schema, name.Table
	}
	rows, _ := s.DB.Query(ctx, `
		SELECT wanted.schema, wanted.name, n.oid IS NOT NULL, coalesce(c.oid, 0),
		       coalesce(c.relkind::text,
		                (SELECT 'T' FROM pg_type WHERE typnamespace = n.oid AND typname = wanted.name
		                 -- CREATE TABLE moves an array type out of its way by itself.
		                 AND (typelem = 0 OR typtype = 'd')), ''),
		       coalesce(pg_has_role(c.relowner, 'USAGE'), true)
		       AND coalesce(has_schema_privilege(n.oid, 'CREATE'), has_database_privilege(current_database(), 'CREATE'))
		FROM unnest($1::text[]::name[], $2::text[]::name[]) WITH ORDINALITY AS wanted (schema, name, position)
		LEFT JOIN pg_namespace n ON n.nspname = wanted.schema
		LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name
		ORDER BY wanted.position`, schemas, tables)
	holders, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (h Holder, err error) {
		err = row.Scan(&h.Schema, &h.Table, &h.schemaExists, &h.OID, &h.kind, &h.Permitted)
		return h, err
	})
	if err != nil {
		return nil, fmt.Errorf("look up tables: %w", err)
	}
	return holders, nil
}
