package publish

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// checkPublications refuses, before a migration starts, what upkeep could not
// work with.
func (u *upkeep) checkPublications(ctx context.Context, conn *pgx.Conn) error {
	c, err := catalog.Read(ctx, conn, catalog.Publications)
	if err != nil {
		return err
	}
	var exempt []string
	// Under NoCapture, or as another role, there may be no such table to read.
	err = conn.QueryRow(ctx, `SELECT ARRAY(SELECT name FROM shapedrop.exempt_publications)`).Scan(&exempt)
	if err != nil && !pg.HasCode(err, pg.UndefinedTable, pg.InsufficientPrivilege) {
		return fmt.Errorf("look at the publications: %w", err)
	}

	u.owners = nil
	for _, name := range u.publications() {
		var owner uint32
		var role string
		var owned bool
		p := c.Publication(name)
		err := conn.QueryRow(ctx, `
			SELECT pubowner, current_user::text, pg_has_role(pubowner, 'USAGE') OR pg_has_role(session_user, pubowner, 'USAGE')
			FROM pg_publication WHERE pubname = $1::text`, name).Scan(&owner, &role, &owned)
		const insertOnly = "(publish = 'insert, truncate')"
		switch {
		case p == nil && name == u.InsertOnly:
			return fmt.Errorf("publication %[1]s does not exist: run CREATE PUBLICATION %[1]s WITH %[2]s", pg.Ident(name), insertOnly)
		case p == nil:
			return fmt.Errorf("publication %[1]s does not exist: run CREATE PUBLICATION %[1]s", pg.Ident(name))
		case err != nil:
			return fmt.Errorf("look at publication %s: %w", pg.Ident(name), err)
		case slices.Contains(exempt, name):
			return fmt.Errorf("publication %s is in shapedrop.exempt_publications, so something else keeps it up: name one of your own", pg.Ident(name))
		case p.AllTables || len(p.Schemas) > 0:
			return fmt.Errorf("publication %s takes in all tables, or whole schemas, by itself: name one that lists its tables", pg.Ident(name))
		case !owned:
			return fmt.Errorf("role %[1]s cannot alter publication %[2]s: run ALTER PUBLICATION %[2]s OWNER TO %[1]s", pg.Ident(role), pg.Ident(name))
		case (p.Update || p.Delete) && name == u.InsertOnly:
			return fmt.Errorf("publication %[1]s publishes updates or deletes, which would then fail on a table with no key: "+
				"run ALTER PUBLICATION %[1]s SET %[2]s", pg.Ident(name), insertOnly)
		}
		u.owners = append(u.owners, owner)
	}
	return nil
}

// asOwner runs f in the open transaction, and for that long sets aside what the migration
// has set that would get in the way: a role that may not alter the publications, and
// the settings by which a row filter would be read otherwise than it was spelled.
func (u *upkeep) asOwner(ctx context.Context, conn *pgx.Conn, f func() error) error {
	const set = `SELECT set_config(key, value, true) FROM json_each_text($1::text::json)`
	var theirs, ours string
	err := conn.QueryRow(ctx, `
		SELECT json_object_agg(name, current_setting(name))::text, json_object_agg(name, value)::text
		FROM (VALUES ('standard_conforming_strings', 'on'), ('array_nulls', 'on'), ('xmloption', 'content')
		      UNION SELECT 'role', 'none' FROM unnest($1::oid[]) o WHERE NOT pg_has_role(o, 'USAGE')) s (name, value)`,
		u.owners).Scan(&theirs, &ours)
	if err != nil {
		return err
	}
	if _, err := conn.Exec(ctx, set, ours); err != nil {
		return err
	}
	if err := f(); err != nil {
		return err
	}
	_, err = conn.Exec(ctx, set, theirs)
	return err
}

// atomically runs f in the migration's transaction, or else in one of its own.
func atomically(ctx context.Context, conn *pgx.Conn, f func() error) error {
	if pg.InTransaction(conn) {
		return f()
	}
	return pgx.BeginFunc(ctx, conn, func(pgx.Tx) error { return f() })
}
