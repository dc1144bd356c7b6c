package publish

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// checkPublications refuses, before a migration starts, what upkeep could not
// work with.
func (u *upkeep) checkPublications(ctx context.Context, conn *pgx.Conn) error {
	var hasSchemas, hasExemptions bool
	err := conn.QueryRow(ctx, `
		SELECT to_regclass('pg_catalog.pg_publication_namespace') IS NOT NULL,
		       EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		               WHERE n.nspname = 'shapedrop' AND c.relname = 'exempt_publications'
		                 AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))`).
		Scan(&hasSchemas, &hasExemptions)
	if err != nil {
		return fmt.Errorf("look at the publications: %w", err)
	}
	bySchema, exempt := "false", "false"
	if hasSchemas {
		bySchema = "EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid)"
	}
	if hasExemptions {
		exempt = "EXISTS (SELECT FROM shapedrop.exempt_publications e WHERE e.name = p.pubname)"
	}

	u.owners = nil
	for _, name := range u.publications() {
		var owner uint32
		var role string
		var owned, wholesale, electric, changes bool
		err := conn.QueryRow(ctx, `
			SELECT pubowner, current_user::text, pg_has_role(pubowner, 'USAGE') OR pg_has_role(session_user, pubowner, 'USAGE'),
			       puballtables OR `+bySchema+`, `+exempt+`, pubupdate OR pubdelete
			FROM pg_publication p WHERE pubname = $1::text`, name).Scan(&owner, &role, &owned, &wholesale, &electric, &changes)
		const insertOnly = "(publish = 'insert, truncate')"
		switch {
		case errors.Is(err, pgx.ErrNoRows) && name == u.InsertOnly:
			return fmt.Errorf("publication %[1]s does not exist: run CREATE PUBLICATION %[1]s WITH %[2]s", ident(name), insertOnly)
		case errors.Is(err, pgx.ErrNoRows):
			return fmt.Errorf("publication %[1]s does not exist: run CREATE PUBLICATION %[1]s", ident(name))
		case err != nil:
			return fmt.Errorf("look at publication %s: %w", ident(name), err)
		case electric:
			return fmt.Errorf("publication %s is in shapedrop.exempt_publications, so something else keeps it up: name one of your own", ident(name))
		case wholesale:
			return fmt.Errorf("publication %s takes in all tables, or whole schemas, by itself: name one that lists its tables", ident(name))
		case !owned:
			return fmt.Errorf("role %[1]s cannot alter publication %[2]s: run ALTER PUBLICATION %[2]s OWNER TO %[1]s", ident(role), ident(name))
		case changes && name == u.InsertOnly:
			return fmt.Errorf("publication %[1]s publishes updates or deletes, which would then fail on a table with no key: "+
				"run ALTER PUBLICATION %[1]s SET %[2]s", ident(name), insertOnly)
		}
		u.owners = append(u.owners, owner)
	}
	return nil
}

// asOwner runs f in the open transaction, setting aside for that long a SET ROLE
// of the migration's that may not alter the publications.
func (u *upkeep) asOwner(ctx context.Context, conn *pgx.Conn, f func() error) error {
	var role string
	var able bool
	err := conn.QueryRow(ctx, `SELECT current_setting('role'), bool_and(pg_has_role(o, 'USAGE')) FROM unnest($1::oid[]) o`,
		u.owners).Scan(&role, &able)
	if err != nil {
		return err
	}
	if able {
		return f()
	}
	if _, err := conn.Exec(ctx, "SET LOCAL ROLE NONE"); err != nil {
		return err
	}
	if err := f(); err != nil {
		return err
	}
	_, err = conn.Exec(ctx, `SELECT set_config('role', $1::text, true)`, role)
	return err
}

// atomically runs f in the migration's transaction, or else in one of its own.
func atomically(ctx context.Context, conn *pgx.Conn, f func() error) error {
	if inTransaction(conn) {
		return f()
	}
	return pgx.BeginFunc(ctx, conn, func(pgx.Tx) error { return f() })
}

func inTransaction(conn *pgx.Conn) bool { return conn.PgConn().TxStatus() != 'I' }
