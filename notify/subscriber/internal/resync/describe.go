package resync

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// column is a column of the subscriber's table.
type column struct {
	Name string
	Type uint32
	// Generated columns cannot be written, and Identity ones cannot be updated.
	Generated, Identity bool
	// Unique means that changing it could collide with another row.
	Unique bool
	// TempName is its name in the temporary tables, or empty if it is not published.
	TempName string `db:"-"`
}

// keyColumn is a column of the key that rows are matched by.
type keyColumn struct {
	Name string
	// Equals is the index's own operator, which may live in any schema.
	Equals string
}

// describe fills in the tables of p, and refuses any that cannot be compared.
func (j *job) describe(ctx context.Context, p plan) error {
	subscribed, err := p.subscription.Tables(ctx, j.subscriber)
	if err != nil {
		return err
	}
	for i, t := range p.tables {
		at := slices.IndexFunc(subscribed, func(s catalog.Subscribed) bool { return s.Name == t.Name })
		if at < 0 {
			return fmt.Errorf("%s is published but not in the subscription: create it on the subscriber if need be, "+
				"then run ALTER SUBSCRIPTION %s REFRESH PUBLICATION there", t, p.subscription.Ident())
		}
		t.subscriberOID = subscribed[at].OID
		t.incoming, t.diff = fmt.Sprintf("pg_temp.shapedrop_incoming_%d", i), fmt.Sprintf("pg_temp.shapedrop_diff_%d", i)
		for _, step := range []func(context.Context, *table) error{
			j.describeOnPublisher, j.describeOnSubscriber, j.readColumns, j.readKey, j.readFormats, j.readFilters,
		} {
			if err := step(ctx, t); err != nil {
				return err
			}
		}
	}
	return nil
}

func (j *job) describeOnPublisher(ctx context.Context, t *table) error {
	var readable, lockable, rowSecurity bool
	var role string
	err := j.locker.QueryRow(ctx, `
		SELECT current_user::text, row_security_active($1::oid), has_table_privilege($1::oid, 'SELECT'),
		       -- Any one of these allows LOCK.
		       has_table_privilege($1::oid, 'UPDATE, DELETE, TRUNCATE'),
		       coalesce(sum(greatest(reltuples, 0)::bigint), 0)::bigint
		FROM pg_class WHERE oid = ANY ($2::oid[])`, t.OID, each(t.Leaves(), func(leaf *catalog.Table) uint32 { return leaf.OID })).
		Scan(&role, &rowSecurity, &readable, &lockable, &t.estimate)
	if !readable || !lockable {
		t.unlockable = fmt.Errorf("role %[1]s cannot read and lock %[2]s on the publisher: run GRANT SELECT, UPDATE ON %[2]s TO %[1]s",
			pg.Ident(role), t)
	}
	switch {
	case err != nil:
		return j.locker.wrap(err)
	case !readable:
		return t.unlockable
	case rowSecurity:
		return policyError(j.locker, t, role)
	case len(t.SentColumns) == 0:
		return fmt.Errorf("%s has no published column to compare rows by", t)
	}
	t.onPublisher = from(t, t.Partitioned)
	return nil
}

func policyError(s *session, t *table, role string) error {
	return fmt.Errorf("row-level security may hide rows of %s from role %s on the %s: connect as a role with BYPASSRLS",
		t, pg.Ident(role), s.side)
}

func from(t *table, partitioned bool) string {
	if partitioned {
		return t.String()
	}
	return "ONLY " + t.String()
}

func (j *job) readFilters(ctx context.Context, t *table) (err error) {
	if t.filter, err = t.RowFilter(ctx, j.locker); err != nil || t.filter == "" {
		t.filter, t.serverFilter = "true", "true"
		return j.locker.wrap(err)
	}
	return pg.WithRollback(ctx, j.locker, func(sql.DB) error {
		if err := j.locker.useServerSettings(ctx); err != nil {
			return err
		}
		t.serverFilter, err = t.RowFilter(ctx, j.locker)
		return j.locker.wrap(err)
	})
}

func (j *job) readFormats(ctx context.Context, t *table) error {
	sent, err := j.locker.valueFormat(ctx, t.OID, t.SentColumns)
	if err != nil {
		return err
	}
	stored, err := j.subscriber.valueFormat(ctx, t.subscriberOID, t.SentColumns)
	t.sameFormat = sent == stored
	return err
}

func (j *job) describeOnSubscriber(ctx context.Context, t *table) error {
	var partitioned, readable, writable, temporary, rowSecurity bool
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
		WHERE c.oid = $1::oid`, t.subscriberOID, triggerName).
		Scan(&partitioned, &role, &database, &rowSecurity, &readable, &writable, &temporary, &t.hasTriggers)
	switch {
	case err != nil:
		return j.subscriber.wrap(err)
	case !readable && j.DryRun:
		return fmt.Errorf("role %[1]s cannot read %[2]s on the subscriber: run GRANT SELECT ON %[2]s TO %[1]s", pg.Ident(role), t)
	case !readable || !writable && !j.DryRun:
		return fmt.Errorf("role %[1]s lacks rights to %[2]s on the subscriber: run GRANT SELECT, INSERT, UPDATE, DELETE ON %[2]s TO %[1]s",
			pg.Ident(role), t)
	case rowSecurity:
		return policyError(j.subscriber, t, role)
	case !temporary:
		t.uncopyable = fmt.Errorf("role %[1]s cannot create a temporary table on the subscriber: run GRANT TEMP ON DATABASE %[2]s TO %[1]s",
			pg.Ident(role), pg.Ident(database))
		// A Comparer needs a temporary table only if it has to convert rows.
		if !j.readOnly {
			return t.uncopyable
		}
	}
	t.onSubscriber = from(t, partitioned)
	return nil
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
		ORDER BY a.attnum`, t.subscriberOID)
	if t.columns, err = pgx.CollectRows(rows, pgx.RowToStructByPos[column]); err != nil {
		return j.subscriber.wrap(err)
	}
	for i, name := range t.SentColumns {
		c := t.column(name)
		if c == nil {
			return fmt.Errorf("the subscriber's %s lacks the published column %s: add it there first", t, pg.Ident(name))
		}
		if c.Generated {
			return fmt.Errorf("column %[2]s is published, but generated on the subscriber: run ALTER TABLE %[1]s ALTER %[2]s DROP EXPRESSION there",
				t, pg.Ident(name))
		}
		c.TempName = fmt.Sprintf("c%d", i)
	}
	return nil
}

// readKey picks the subscriber's index that rows are matched by. Like the apply worker,
// it prefers the replica identity, and then the primary key. Unlike the worker, it also
// takes any other unique index whose columns are published and NOT NULL.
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
		ORDER BY k`, t.subscriberOID, t.SentColumns)
	t.key, err = pgx.CollectRows(rows, pgx.RowToStructByPos[keyColumn])
	return j.subscriber.wrap(err)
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
