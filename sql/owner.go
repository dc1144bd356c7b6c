package sql

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// defaultOwner picks the schema's owner for a first install: the role from which the
// connected one has CREATE on the database. Every other member of that role can then
// deploy too. A superuser installs for the database's owner.
func defaultOwner(ctx context.Context, tx pgx.Tx) (owner string, err error) {
	err = tx.QueryRow(ctx, `
		SELECT coalesce((
			SELECT r.rolname
			FROM pg_database d, pg_roles r
			WHERE d.datname = current_database()
			  AND (r.oid = d.datdba OR NOT current_setting('is_superuser')::bool
			       AND r.oid IN (SELECT grantee FROM aclexplode(d.datacl) WHERE privilege_type = 'CREATE'))
			  AND pg_has_role(r.oid, 'USAGE')
			  AND pg_has_role(r.oid, CASE WHEN current_setting('server_version_num')::int >= 160000 THEN 'SET' ELSE 'MEMBER' END)
			ORDER BY r.rolname = current_user DESC, r.oid = d.datdba DESC, r.rolname
			LIMIT 1), current_user)`).Scan(&owner)
	return owner, err
}

// isMember reports whether the schema's owner is a member of another role. Giving
// the schema to that one lets its other members in, and shuts nobody out.
func isMember(ctx context.Context, db DB, owner, other string) (member bool, err error) {
	if owner == "" || other == "" || owner == other {
		return false, nil
	}
	err = db.QueryRow(ctx, `
		SELECT EXISTS (
			SELECT FROM pg_catalog.pg_roles owner, pg_catalog.pg_roles other
			WHERE owner.rolname = $1::pg_catalog.name AND other.rolname = $2::pg_catalog.name
			  AND pg_catalog.pg_has_role(owner.oid, other.oid, 'USAGE'))`, owner, other).Scan(&member)
	if err != nil {
		return false, fmt.Errorf("look up role %q: %w", other, err)
	}
	return member, nil
}

// handOver gives another role the schema, and what an install put in it. The
// event triggers' function stays with whoever installed them.
func handOver(ctx context.Context, tx pgx.Tx, to string) error {
	var script string
	err := tx.QueryRow(ctx, `
		SELECT string_agg(format('ALTER %s OWNER TO %I', object, $1::text), '; ' ORDER BY object <> 'SCHEMA shapedrop')
		FROM (
			SELECT 'SCHEMA shapedrop'
			UNION ALL
			SELECT CASE relkind WHEN 'c' THEN 'TYPE ' ELSE 'TABLE ' END || oid::regclass::text FROM pg_class
			WHERE relnamespace = 'shapedrop'::regnamespace AND relname = ANY ($2::text[])
			UNION ALL
			SELECT 'FUNCTION ' || oid::regprocedure::text FROM pg_proc
			WHERE pronamespace = 'shapedrop'::regnamespace AND proname = ANY ($2::text[]) AND proname <> 'on_ddl'
			UNION ALL
			SELECT 'PUBLICATION shapedrop' FROM pg_publication WHERE pubname = 'shapedrop'
		) ours (object)`, to, objects()).Scan(&script)
	if err == nil {
		_, err = tx.Exec(ctx, script)
	}
	return err
}
