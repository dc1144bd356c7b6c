package resync

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// column is a column of the subscriber's table.
type column struct {
	Name string
	Type uint32
	// Generated columns cannot be written, and Identity ones cannot be updated.
	Generated, Identity bool
	// Unique means that changing it could collide with another row.
	Unique bool
	// Staged is its name in the temporary tables, or empty if it is not published.
	Staged string `db:"-"`
}

// keyColumn is a column of the key that rows are matched by.
type keyColumn struct {
	Name string
	// Equals is the index's own operator, which may live in any schema.
	Equals string
}

func (j *job) describeTarget(ctx context.Context, t *table) error {
	var partitioned, readable, writable, temporary, policed bool
	var role, database string
	err := j.subscriber.QueryRow(ctx, `
		SELECT c.relkind = 'p', current_user::text, current_database()::text, row_security_active(c.oid),
		       has_table_privilege(c.oid, 'SELECT'),
		       has_table_privilege(c.oid, 'INSERT') AND has_table_privilege(c.oid, 'UPDATE')
		           AND has_table_privilege(c.oid, 'DELETE'),
		       has_database_privilege(current_database(), 'TEMP'),
		       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (tree) AND tgenabled IN ('O', 'R') AND tgname <> $2::text)
		           OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = ANY (tree) AND ev_enabled IN ('O', 'R'))
		FROM pg_class c, LATERAL (SELECT c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid))) t (tree)
		WHERE c.oid = $1::oid`, t.targetOID, guardTrigger).
		Scan(&partitioned, &role, &database, &policed, &readable, &writable, &temporary, &t.reactive)
	switch {
	case err != nil:
		return j.subscriber.blame(err)
	case !readable && j.DryRun:
		return fmt.Errorf("role %[1]s cannot read %[2]s on the subscriber: run GRANT SELECT ON %[2]s TO %[1]s", ident(role), t)
	case !readable || !writable && !j.DryRun:
		return fmt.Errorf("role %[1]s lacks rights to %[2]s on the subscriber: run GRANT SELECT, INSERT, UPDATE, DELETE ON %[2]s TO %[1]s",
			ident(role), t)
	case policed:
		return policyError(j.subscriber, t, role)
	case !temporary:
		t.unstageable = fmt.Errorf("role %[1]s cannot create a temporary table on the subscriber: run GRANT TEMP ON DATABASE %[2]s TO %[1]s",
			ident(role), ident(database))
		// A comparison seldom needs one.
		if !j.readOnly {
			return t.unstageable
		}
	}
	t.target = from(t, partitioned)
	if err := j.readColumns(ctx, t); err != nil {
		return err
	}
	return j.readKey(ctx, t)
}

func (j *job) readColumns(ctx context.Context, t *table) (err error) {
	rows, _ := j.subscriber.Query(ctx, `
		SELECT a.attname::text, a.atttypid, a.attgenerated <> '', a.attidentity = 'a',
		       -- An expression, a predicate or a generated column may depend on any column.
		       EXISTS (SELECT FROM pg_index i JOIN pg_attribute k ON k.attrelid = i.indrelid
		               WHERE i.indrelid = ANY (a.attrelid || ARRAY(SELECT relid::oid FROM pg_partition_tree(a.attrelid)))
		                 AND (i.indisunique OR i.indisexclusion)
		                 AND (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL
		                      OR k.attnum = ANY (i.indkey) AND (k.attname = a.attname OR k.attgenerated <> '')))
		FROM pg_attribute a WHERE a.attrelid = $1::oid AND a.attnum > 0 AND NOT a.attisdropped
		ORDER BY a.attnum`, t.targetOID)
	if t.columns, err = pgx.CollectRows(rows, pgx.RowToStructByPos[column]); err != nil {
		return j.subscriber.blame(err)
	}
	for i, name := range t.SentColumns {
		c := t.column(name)
		if c == nil {
			return fmt.Errorf("the subscriber's %s lacks the published column %s: add it there first", t, ident(name))
		}
		if c.Generated {
			return fmt.Errorf("column %[2]s is published, but generated on the subscriber: run ALTER TABLE %[1]s ALTER %[2]s DROP EXPRESSION there",
				t, ident(name))
		}
		c.Staged = fmt.Sprintf("c%d", i)
	}
	return nil
}

// readKey picks, as the worker does, the replica identity before the primary
// key; failing those, any unique index that is sure to tell rows apart.
func (j *job) readKey(ctx context.Context, t *table) (err error) {
	rows, _ := j.subscriber.Query(ctx, `
		WITH chosen AS (
			SELECT i.* FROM pg_index i
			WHERE i.indrelid = $1::oid AND i.indisunique AND i.indisvalid AND NOT i.indisexclusion
			  AND i.indexprs IS NULL AND i.indpred IS NULL
			  AND NOT EXISTS (SELECT FROM pg_attribute a
			                  WHERE a.attrelid = i.indrelid AND a.attnum = ANY (i.indkey[0:i.indnkeyatts - 1])
			                    AND NOT (a.attnotnull AND a.attname = ANY ($2::text[])))
			ORDER BY i.indisreplident DESC, i.indimmediate DESC, i.indisprimary DESC, i.indexrelid LIMIT 1
		)
		SELECT a.attname::text, format('OPERATOR(%I.%s)', n.nspname, o.oprname)
		FROM chosen i
		CROSS JOIN generate_series(0, i.indnkeyatts - 1) k
		JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[k]
		JOIN pg_opclass c ON c.oid = i.indclass[k]
		-- Strategy 3 of a B-tree is equality.
		JOIN pg_amop m ON (m.amopfamily, m.amoplefttype, m.amoprighttype, m.amopstrategy) = (c.opcfamily, c.opcintype, c.opcintype, 3)
		JOIN pg_operator o ON o.oid = m.amopopr
		JOIN pg_namespace n ON n.oid = o.oprnamespace
		ORDER BY k`, t.targetOID, t.SentColumns)
	if t.key, err = pgx.CollectRows(rows, pgx.RowToStructByPos[keyColumn]); err != nil {
		return j.subscriber.blame(err)
	}
	return nil
}

func (t *table) column(name string) *column {
	if at := slices.IndexFunc(t.columns, func(c column) bool { return c.Name == name }); at >= 0 {
		return &t.columns[at]
	}
	return nil
}

// published returns the columns that the publisher sends, in its order.
func (t *table) published() []column {
	return each(t.SentColumns, func(name string) column { return *t.column(name) })
}

// actAsReplica makes our changes fire the triggers that the worker's would, and
// so no foreign key: a cascade would delete rows that the publisher still has.
func (j *job) actAsReplica(ctx context.Context) error {
	err := j.work.try(ctx, "SET LOCAL session_replication_role = replica")
	if !hasCode(err, insufficientPrivilege) {
		return err
	}
	at := slices.IndexFunc(j.plan.tables, func(t *table) bool { return t.reactive })
	if at < 0 {
		return nil
	}
	next := "run GRANT SET ON PARAMETER session_replication_role TO " + ident(j.work.Config().User)
	if j.work.version < 15 {
		next = "before Postgres 15 that takes a superuser"
	}
	return fmt.Errorf("%s has triggers or foreign keys on the subscriber, so the role must be able to set session_replication_role: %s",
		j.plan.tables[at], next)
}
