package live

import (
	"context"
	_ "embed"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Replicator is a role that may open a logical slot, and is no superuser.
type Replicator struct {
	Name      string
	BypassRLS bool
	// ActsAs names the roles whose rights it has, itself among them.
	ActsAs []string
	// Reads holds the OIDs of the tables of which it may select any column, Owns of those whose
	// owner's rights it has, and Opened of those on which a policy lets it see every row.
	Reads, Owns, Opened map[uint32]bool
}

// A right is one row of rights.sql.
type right struct {
	Object, Make, Undo string
	Policy             bool
}

// OpensEveryRow is SQL that is true of a row of pg_policy which lets its roles select every row.
// USING (true) is known by its stored tree, because pg_get_expr would wait for the table's lock.
const OpensEveryRow = `(polpermissive AND polcmd IN ('r', '*') AND polqual::text ~ '^\{CONST .*\[[ 0]*1[ 0]*\]\}$')`

// MayReplicate is SQL that is true of a row r of pg_roles whose role may open a slot. RDS
// gives that right through a role, and not as an attribute.
const MayReplicate = `(rolsuper OR rolreplication OR pg_has_role(r.oid, to_regrole('rds_replication')::oid, 'MEMBER'))`

//go:embed rights.sql
var rightsQuery string

func readRights(ctx context.Context, conn *pgx.Conn) ([]right, error) {
	rows, _ := conn.Query(ctx, strings.Replace(rightsQuery, "$1", OpensEveryRow, 1))
	return pgx.CollectRows(rows, pgx.RowToStructByPos[right])
}

func (d *Database) readRoles(ctx context.Context, conn *pgx.Conn, historyTable uint32) (err error) {
	if d.rights, err = readRights(ctx, conn); err != nil {
		return err
	}
	return conn.QueryRow(ctx, `
		WITH deployer AS (
		    SELECT pg_get_userbyid(relowner)::text AS name, json_object_agg(oid, true) AS tables FROM pg_class
		    WHERE oid >= 16384 AND relkind IN ('r', 'p') AND pg_get_userbyid(relowner) !~ '^pg_'
		      AND relnamespace IS DISTINCT FROM (SELECT oid FROM pg_namespace WHERE nspname = 'shapedrop')
		    GROUP BY relowner ORDER BY bool_or(oid = $1::oid) DESC, count(*) DESC, 1 LIMIT 1)
		SELECT coalesce((SELECT name FROM deployer), ''), (SELECT tables FROM deployer),
		       json_agg(json_build_object('Name', rolname, 'BypassRLS', rolbypassrls,
		           'ActsAs', ARRAY(SELECT other.rolname FROM pg_roles other WHERE pg_has_role(r.oid, other.oid, 'USAGE')),
		           'Owns', (SELECT json_object_agg(c.oid, true) FROM pg_class c
		                    WHERE c.oid >= 16384 AND relkind IN ('r', 'p') AND pg_has_role(r.oid, relowner, 'USAGE')),
		           'Opened', (SELECT json_object_agg(polrelid, true) FROM pg_policy WHERE `+OpensEveryRow+`
		                      AND EXISTS (SELECT FROM unnest(polroles) member WHERE member = 0 OR pg_has_role(r.oid, member, 'USAGE'))),
		           'Reads', (
		           SELECT json_object_agg(c.oid, true) FROM pg_class c
		           WHERE c.oid >= 16384 AND relkind IN ('r', 'p') AND has_any_column_privilege(r.oid, c.oid, 'SELECT'))) ORDER BY rolname)
		FROM pg_roles r WHERE rolcanlogin AND NOT rolsuper AND `+MayReplicate,
		historyTable).Scan(&d.Deployer, &d.DeployerOwns, &d.Replicators)
}

// MirrorRights gives the roles and objects that a throwaway server shares with the real one
// the real attributes, memberships, owners, grants and default privileges. exact says that
// both have had the same migrations. Only then does it take a right away, or create a
// policy, which a later migration might create again. conn's own role and the
// Deployer stay superusers.
func (d *Database) MirrorRights(ctx context.Context, conn *pgx.Conn, exact bool) error {
	scratch, err := readRights(ctx, conn)
	if err != nil {
		return err
	}
	var statements []string
	for _, r := range slices.Backward(lacking(scratch, d.rights)) {
		demotes := func(role string) bool {
			return r.Undo == "ALTER ROLE "+role+" NOSUPERUSER" || r.Undo == "ALTER ROLE "+pg.Ident(role)+" NOSUPERUSER"
		}
		if exact && r.Undo != "" && !demotes(conn.Config().User) && !demotes(d.Deployer) {
			statements = append(statements, r.sql(r.Undo, conn))
		}
	}
	for _, r := range lacking(d.rights, scratch) {
		if exact || !r.Policy {
			statements = append(statements, r.sql(r.Make, conn))
		}
	}
	for _, statement := range statements {
		// One that names what the scratch database lacks is no reason to check nothing.
		if err := conn.PgConn().Exec(ctx, statement).Close(); err != nil && pg.ServerError(err) == nil {
			return err
		}
	}
	return nil
}

// sql fills in the name of conn's database, in one of r's statements.
func (r right) sql(statement string, conn *pgx.Conn) string {
	if r.Object != "DATABASE ?" {
		return statement
	}
	return strings.Replace(statement, "?", pg.Ident(conn.Config().Database), 1)
}

// lacking returns those of rights that others lack, on the objects that others have.
func lacking(rights, others []right) []right {
	objects, held := map[string]bool{}, map[right]bool{}
	for _, r := range others {
		objects[r.Object], held[r] = true, true
	}
	return slices.DeleteFunc(slices.Clone(rights), func(r right) bool { return held[r] || !objects[r.Object] })
}
