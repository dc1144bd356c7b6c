package reach

import (
	"cmp"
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

// A Reading is a role's need to read all that is published of a table. The stream needs
// no right and knows no policy, but an initial copy is a plain query: without a grant it
// fails for ever, and under a policy it leaves rows out in silence.
type Reading struct {
	Table *catalog.Table
	// Columns are those that are sent, or nil for all.
	Columns []string
	// Role reads it, and Why completes "role x, which". StandIn, if set, is the role that
	// has its rights in the database that is asked.
	Role, Why, StandIn string
	// Awaited means that a subscription is waiting for the table's initial copy.
	Awaited bool
}

// readers finds the tables that a subscription's role cannot read in full.
func (c *checker) readers(ctx context.Context) error {
	var readings []Reading
	for _, p := range c.pairs {
		if role := c.Readers[p.up.Via.OID]; role != "" {
			reading := Reading{Table: p.up, Role: role, Why: "subscription " + p.up.Via.Ident() + " reads as", Awaited: !p.copied()}
			for _, column := range p.up.Sent() {
				reading.Columns = append(reading.Columns, column.Name)
			}
			readings = append(readings, reading)
		}
	}
	return Unreadable(ctx, c.Upstream.DB, readings, func(i int, o Obstacle) { c.add(readings[i].Table, o) })
}

// Unreadable calls found with each obstacle to a reading, and that reading's index. It
// passes over a role that db lacks.
func Unreadable(ctx context.Context, db sql.DB, readings []Reading, found func(int, Obstacle)) error {
	if len(readings) == 0 {
		return nil
	}
	var names, roles []string
	for _, r := range readings {
		names, roles = append(names, r.Table.String()), append(roles, cmp.Or(r.StandIn, r.Role))
	}
	// The tables are found by name, without to_regclass, which needs USAGE on the schema.
	const query = `
		SELECT t.n - 1, has_schema_privilege(r.oid, c.relnamespace, 'USAGE'),
		       ARRAY(SELECT attname::text FROM pg_catalog.pg_attribute WHERE NOT has_table_privilege(r.oid, c.oid, 'SELECT')
		               AND attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND NOT has_column_privilege(r.oid, c.oid, attnum, 'SELECT')),
		       policies.opened IS NOT NULL AND (NOT policies.opened OR policies.narrowed), policies.narrowed IS TRUE
		FROM unnest($1::text[], $2::text[]) WITH ORDINALITY t (name, role, n)
		JOIN pg_catalog.pg_roles r ON r.rolname = t.role
		JOIN pg_catalog.pg_namespace n ON n.nspname = (parse_ident(t.name))[1]
		JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = (parse_ident(t.name))[2]
		LEFT JOIN LATERAL (
		    -- A policy that lets it see every row will do, if no other narrows that.
		    SELECT coalesce(bool_or(polpermissive AND pg_get_expr(polqual, polrelid) = 'true'), false), coalesce(bool_or(NOT polpermissive), false)
		    FROM pg_catalog.pg_policy WHERE polrelid = c.oid AND polcmd IN ('r', '*') AND ` + rowSecurityApplies + `
		      AND EXISTS (SELECT FROM unnest(polroles) member WHERE member = 0 OR pg_has_role(r.oid, member, 'USAGE'))
		) policies (opened, narrowed) ON ` + rowSecurityApplies
	return pg.WithRollback(ctx, db, func(db sql.DB) error {
		rows, _ := db.Query(ctx, query, pgx.QueryExecModeExec, names, roles)
		all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[readerRights])
		readerObstacles(readings, all, found)
		return err
	})
}

// readerRights is what the role of one reading may do with its table.
type readerRights struct {
	Reading    int
	Usage      bool
	Unreadable []string
	// Restricted means that a restrictive policy hides rows, which no other policy can undo.
	RowsHidden, Restricted bool
}

func readerObstacles(readings []Reading, all []readerRights, found func(int, Obstacle)) {
	lacksGrant := func(r readerRights) bool {
		sent := readings[r.Reading].Columns
		return !r.Usage || slices.ContainsFunc(r.Unreadable, func(name string) bool { return sent == nil || slices.Contains(sent, name) })
	}
	// The advice names the tables that await their initial copy together, so that one GRANT serves.
	var ungranted []string
	for _, r := range all {
		if reading := readings[r.Reading]; reading.Awaited && lacksGrant(r) && len(ungranted) < 20 {
			ungranted = append(ungranted, reading.Table.String())
		}
	}
	for _, r := range all {
		reading := readings[r.Reading]
		if t, role := reading.Table, pg.Ident(reading.Role); lacksGrant(r) {
			o, tables := reading.obstacle("grant", NoGrant), t.String()
			if reading.Awaited {
				tables = strings.Join(ungranted, ", ")
			}
			o.What = fmt.Sprintf("%s, cannot make an initial copy of %s", reading.who(), t.Name)
			grants := []string{fmt.Sprintf("GRANT SELECT ON %s TO %s", tables, role)}
			if !r.Usage {
				grants = append(grants, fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s", pg.Ident(t.Schema), role))
			}
			found(r.Reading, o.mendedBy(run(grants...)))
		}
		if r.RowsHidden {
			found(r.Reading, reading.Hidden(r.Restricted))
		}
	}
}

func (r Reading) who() string { return fmt.Sprintf("role %s, which %s", pg.Ident(r.Role), r.Why) }

// obstacle starts one that stands in the reading's way.
func (r Reading) obstacle(rule string, kind Kind) Obstacle {
	o := Obstacle{Key: key(rule, r.Table.OID, ""), Table: r.Table.Name, Kind: kind, Severity: InitialCopyOnly}
	if r.Awaited {
		o.Severity = Stops
	}
	return o
}

// Hidden returns the obstacle for a reading that row-level security keeps rows from.
// restricted means that a restrictive policy does, which no other policy can undo.
func (r Reading) Hidden(restricted bool) Obstacle {
	o, role := r.obstacle("policy", HiddenRows), pg.Ident(r.Role)
	o.What = fmt.Sprintf("row-level security on %s applies to %s, so an initial copy leaves out the rows that it hides", r.Table.Name, r.who())
	if restricted {
		return o.mendedBy("keep the restrictive policies from applying to the role, or " + run("ALTER ROLE "+role+" BYPASSRLS"))
	}
	return o.mendedBy("give the role BYPASSRLS, or " +
		run(fmt.Sprintf("CREATE POLICY %s ON %s FOR SELECT TO %s USING (true)", pg.Ident(r.Role+" replicates"), r.Table.Name, role)))
}

// copied reports whether the table's initial copy is over.
func (p pair) copied() bool { return p.local != nil && p.local.Streamed && !p.local.Copying }

// An application is a subscription's writing to a copy. Both are OIDs.
type application struct{ Copy, Subscription uint32 }

// workerRights is what the role that makes an application may do.
type workerRights struct {
	Role, Owner                      string
	Becomes, Inserts, Changes, Stops bool
}

// workerRights reads those of each application. From Postgres 15 a worker is held to its
// role's grants, and stops at row-level security. From 16 that role is the table's owner,
// unless the subscription has run_as_owner.
func (e End) workerRights(ctx context.Context, applications []application) (map[application]workerRights, error) {
	if e.snapshot != nil {
		return e.snapshot.workers, nil
	}
	all := map[application]workerRights{}
	if e.Version < 15 {
		return all, nil
	}
	switches, may := "false", "MEMBER"
	if e.Version >= 16 {
		switches, may = "NOT s.subrunasowner", "SET"
	}
	var tables, subscriptions []uint32
	for _, a := range applications {
		tables, subscriptions = append(tables, a.Copy), append(subscriptions, a.Subscription)
	}
	rows, _ := e.DB.Query(ctx, `
		SELECT t.n - 1, r.rolname::text, pg_get_userbyid(s.subowner)::text, pg_has_role(s.subowner, r.oid, '`+may+`'),
		       has_table_privilege(r.oid, c.oid, 'INSERT'),
		       has_table_privilege(r.oid, c.oid, 'SELECT') AND has_table_privilege(r.oid, c.oid, 'UPDATE')
		           AND has_table_privilege(r.oid, c.oid, 'DELETE'),
		       `+rowSecurityApplies+`
		FROM unnest($1::oid[], $2::oid[]) WITH ORDINALITY t (copy, subscription, n)
		JOIN pg_catalog.pg_class c ON c.oid = t.copy
		JOIN pg_catalog.pg_subscription s ON s.oid = t.subscription
		JOIN pg_catalog.pg_roles r ON r.oid = CASE WHEN `+switches+` THEN c.relowner ELSE s.subowner END`, tables, subscriptions)
	var at int
	var r workerRights
	_, err := pgx.ForEachRow(rows, []any{&at, &r.Role, &r.Owner, &r.Becomes, &r.Inserts, &r.Changes, &r.Stops}, func() error {
		all[applications[at]] = r
		return nil
	})
	return all, err
}

// workers finds the copies that a subscription's worker may not write to.
func (c *checker) workers(ctx context.Context) error {
	var applications []application
	for _, p := range c.copies {
		applications = append(applications, application{p.local.OID, p.up.Via.OID})
	}
	all, err := c.Local.workerRights(ctx, applications)
	for i, p := range c.copies {
		r, known := all[applications[i]]
		role, owner := pg.Ident(r.Role), pg.Ident(r.Owner)
		o := Obstacle{Key: key("worker", p.local.OID, ""), Kind: Unwritable}
		switch {
		case !known:
			continue
		case !r.Becomes:
			o.What = fmt.Sprintf("role %s owns subscription %s, and cannot act as the owner of the copy of %s", owner, p.up.Via.Ident(), p.up.Name)
			o.Fix = onSubscriber("GRANT " + role + " TO " + owner)
		case !r.Inserts || p.up.Keyed && !r.Changes:
			o.What = fmt.Sprintf("role %s applies the changes to %s, and may not write to the copy", role, p.up.Name)
			o.Fix = onSubscriber(fmt.Sprintf("GRANT SELECT, INSERT, UPDATE, DELETE, TRUNCATE ON %s TO %s", p.up.Name, role))
		case r.Stops:
			o.What = fmt.Sprintf("row-level security on the copy of %s applies to role %s, and stops the worker", p.up.Name, role)
			o.Fix = "on the subscriber, give that role BYPASSRLS, or the table an owner that it does not apply to"
		default:
			continue
		}
		c.add(p.up, o)
	}
	return err
}
