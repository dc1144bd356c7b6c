package reach

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// rowSecurityApplies is SQL for whether row-level security applies to role r on table c.
const rowSecurityApplies = `(c.relrowsecurity AND NOT r.rolsuper AND NOT r.rolbypassrls
	AND (c.relforcerowsecurity OR NOT pg_has_role(r.oid, c.relowner, 'USAGE')))`

// readers finds the tables that a subscription's role cannot read in full. The
// stream needs no right and knows no policy, but an initial copy is a plain query:
// without a grant it fails for ever, and under a policy it leaves rows out in silence.
func (c *checker) readers(ctx context.Context) error {
	if len(c.Readers) == 0 {
		return nil
	}
	var names, roles []string
	for _, p := range c.pairs {
		names, roles = append(names, p.up.String()), append(roles, c.Readers[p.up.Via.OID])
	}
	// The tables are found by name, without to_regclass, which needs USAGE on the schema.
	const query = `
		SELECT t.n - 1, r.rolname::text, has_schema_privilege(r.oid, c.relnamespace, 'USAGE'),
		       ARRAY(SELECT attname::text FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
		               AND NOT has_column_privilege(r.oid, c.oid, attnum, 'SELECT')),
		       ` + rowSecurityApplies + ` AND (
		           -- A policy that lets it see every row will do, if no other narrows that.
		           SELECT NOT coalesce(bool_or(polpermissive AND pg_get_expr(polqual, polrelid) = 'true') AND bool_and(polpermissive), false)
		           FROM pg_catalog.pg_policy WHERE polrelid = c.oid AND polcmd IN ('r', '*')
		             AND EXISTS (SELECT FROM unnest(polroles) member WHERE member = 0 OR pg_has_role(r.oid, member, 'USAGE')))
		FROM unnest($1::text[], $2::text[]) WITH ORDINALITY t (name, role, n)
		JOIN pg_catalog.pg_roles r ON r.rolname = t.role
		JOIN pg_catalog.pg_namespace n ON n.nspname = (parse_ident(t.name))[1]
		JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = (parse_ident(t.name))[2]`
	return pg.WithRollback(ctx, c.Upstream.DB, func(db sql.DB) error {
		rows, _ := db.Query(ctx, query, names, roles)
		all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[readerRights])
		c.addReaderObstacles(all)
		return err
	})
}

// readerRights is what a subscription's role may do with the table of one pair.
type readerRights struct {
	Pair       int
	Role       string
	Usage      bool
	Unreadable []string
	RowsHidden bool
}

func (c *checker) addReaderObstacles(all []readerRights) {
	lacksGrant := func(r readerRights) bool {
		up := c.pairs[r.Pair].up
		return !r.Usage || slices.ContainsFunc(up.Sent(), func(sent catalog.Column) bool { return slices.Contains(r.Unreadable, sent.Name) })
	}
	// The advice names the tables that await their initial copy together, so that one GRANT serves.
	var ungranted []string
	for _, r := range all {
		if p := c.pairs[r.Pair]; !p.copied() && lacksGrant(r) && len(ungranted) < 20 {
			ungranted = append(ungranted, p.up.String())
		}
	}
	for _, r := range all {
		p, role := c.pairs[r.Pair], pg.Ident(r.Role)
		o, tables := Obstacle{Cause: Rights}, strings.Join(ungranted, ", ")
		if p.copied() {
			o.Severity, tables = InitialCopyOnly, p.up.String()
		}
		who := fmt.Sprintf("role %s, which subscription %s reads as", role, p.up.Via.Ident())
		if lacksGrant(r) {
			o.Key, o.What = key("grant", p.up.OID, ""), fmt.Sprintf("%s, cannot make an initial copy of %s", who, p.up.Name)
			o.Fix = fmt.Sprintf("on its publisher, run GRANT SELECT ON %s TO %s", tables, role)
			if !r.Usage {
				o.Fix += fmt.Sprintf("; GRANT USAGE ON SCHEMA %s TO %s", pg.Ident(p.up.Schema), role)
			}
			c.add(p.up, o)
		}
		if r.RowsHidden {
			o.Key = key("policy", p.up.OID, "")
			o.What = fmt.Sprintf("row-level security on %s applies to %s, so an initial copy leaves out the rows that it hides", p.up.Name, who)
			o.Fix = fmt.Sprintf("on its publisher, run CREATE POLICY replication ON %s FOR SELECT TO %s USING (true), or give the role BYPASSRLS",
				p.up.Name, role)
			c.add(p.up, o)
		}
	}
}

// copied reports whether the table's initial copy is over.
func (p pair) copied() bool { return p.local != nil && p.local.Streamed && !p.local.Copying }

// workers finds the copies that a subscription's worker may not write to. From
// Postgres 15 it is held to its role's grants, and stops at row-level security.
// From 16 that role is the table's owner, unless the subscription has run_as_owner.
func (c *checker) workers(ctx context.Context) error {
	version, err := pg.Version(ctx, c.Local.DB)
	if err != nil || version < 15 {
		return err
	}
	switches, may := "false", "MEMBER"
	if version >= 16 {
		switches, may = "NOT s.subrunasowner", "SET"
	}
	var tables, subscriptions []uint32
	for _, p := range c.copies {
		tables, subscriptions = append(tables, p.local.OID), append(subscriptions, p.up.Via.OID)
	}
	rows, _ := c.Local.DB.Query(ctx, `
		SELECT t.n - 1, r.rolname::text, pg_get_userbyid(s.subowner)::text, pg_has_role(s.subowner, r.oid, '`+may+`'),
		       has_table_privilege(r.oid, c.oid, 'INSERT'),
		       has_table_privilege(r.oid, c.oid, 'SELECT') AND has_table_privilege(r.oid, c.oid, 'UPDATE')
		           AND has_table_privilege(r.oid, c.oid, 'DELETE'),
		       `+rowSecurityApplies+`
		FROM unnest($1::oid[], $2::oid[]) WITH ORDINALITY t (copy, subscription, n)
		JOIN pg_catalog.pg_class c ON c.oid = t.copy
		JOIN pg_catalog.pg_subscription s ON s.oid = t.subscription
		JOIN pg_catalog.pg_roles r ON r.oid = CASE WHEN `+switches+` THEN c.relowner ELSE s.subowner END`, tables, subscriptions)
	var (
		at                               int
		role, owner                      string
		becomes, inserts, changes, stops bool
	)
	_, err = pgx.ForEachRow(rows, []any{&at, &role, &owner, &becomes, &inserts, &changes, &stops}, func() error {
		p := c.copies[at]
		o := Obstacle{Key: key("worker", p.local.OID, ""), Cause: Rights}
		switch {
		case !becomes:
			o.What = fmt.Sprintf("role %s owns subscription %s, and cannot act as the owner of the copy of %s",
				pg.Ident(owner), p.up.Via.Ident(), p.up.Name)
			o.Fix = fmt.Sprintf("on the subscriber, run: GRANT %s TO %s;", pg.Ident(role), pg.Ident(owner))
		case !inserts || p.up.Keyed && !changes:
			o.What = fmt.Sprintf("role %s applies the changes to %s, and may not write to the copy", pg.Ident(role), p.up.Name)
			o.Fix = fmt.Sprintf("on the subscriber, run: GRANT SELECT, INSERT, UPDATE, DELETE, TRUNCATE ON %s TO %s;", p.up.Name, pg.Ident(role))
		case stops:
			o.What = fmt.Sprintf("row-level security on the copy of %s applies to role %s, and stops the worker", p.up.Name, pg.Ident(role))
			o.Fix = "on the subscriber, give that role BYPASSRLS, or the table an owner that it does not apply to"
		default:
			return nil
		}
		c.add(p.up, o)
		return nil
	})
	return err
}
