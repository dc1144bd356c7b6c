package resync

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// A side is a table as one server has it, and what our role may do with it there.
type side struct {
	// reader is the session that reads its rows.
	reader *session
	oid    uint32
	// from names it in a FROM clause. That leaves out inheriting children, which replicate as
	// tables of their own. filter is the condition on its rows, spelled for session.begin.
	from, filter string

	role, database                                       string
	rowSecurity, readable, lockable, writable, temporary bool
	// hasTriggers means a trigger, foreign key or rule whose firing depends on session_replication_role.
	hasTriggers bool
	estimate    int64
	// format sums up all that decides how the server prints and hashes the published columns:
	// the base types and enums inside each, the encoding, and the byte order.
	format string
}

type sides []side

func (ss sides) oids() []uint32 { return each(ss, func(s side) uint32 { return s.oid }) }

func (ss sides) lock(mode string) string {
	return "LOCK " + list(ss, func(s side) string { return s.from }) + " IN " + mode + " MODE"
}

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

// describe fills in the tables of p, and refuses any that cannot be compared.
func (j *job) describe(ctx context.Context, p *plan) error {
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
		t.incoming, t.diff = fmt.Sprintf("pg_temp.shapedrop_incoming_%d", i), fmt.Sprintf("pg_temp.shapedrop_diff_%d", i)
		if t.onPublisher, err = j.locker.describe(ctx, t, t.OID, j.snapshot); err != nil {
			return err
		}
		if t.onSubscriber, err = j.subscriber.describe(ctx, t, subscribed[at].OID, j.work); err != nil {
			return err
		}
		if err := j.checkRights(p, t); err != nil {
			return err
		}
		for _, read := range []func(context.Context, *table) error{j.readColumns, j.readKey, j.readFilters} {
			if err := read(ctx, t); err != nil {
				return err
			}
		}
		p.onPublisher, p.onSubscriber = append(p.onPublisher, t.onPublisher), append(p.onSubscriber, t.onSubscriber)
		p.converts = p.converts || t.onPublisher.format != t.onSubscriber.format
	}
	return nil
}

//go:embed describe.sql
var describeQuery string

func (s *session) describe(ctx context.Context, t *table, oid uint32, reader *session) (side, error) {
	d := side{reader: reader, oid: oid, from: t.String(), filter: "true"}
	var partitioned bool
	err := s.QueryRow(ctx, describeQuery, oid, t.SentColumns, triggerName).Scan(&partitioned, &d.role, &d.database,
		&d.rowSecurity, &d.readable, &d.lockable, &d.writable, &d.temporary, &d.hasTriggers, &d.estimate, &d.format)
	if !partitioned {
		d.from = "ONLY " + d.from
	}
	return d, s.wrap(err)
}

// checkRights fails for lack of a right that this job is sure to need, and notes the others in p.
func (j *job) checkRights(p *plan, t *table) error {
	const hidden = "row-level security may hide rows of %s from role %s on the %s: connect as a role with BYPASSRLS"
	pub, sub := t.onPublisher, t.onSubscriber
	role := pg.Ident(sub.role)
	unlockable := fmt.Errorf("role %[1]s cannot read and lock %[2]s on the publisher: run GRANT SELECT, UPDATE ON %[2]s TO %[1]s",
		pg.Ident(pub.role), t)
	if !pub.lockable {
		p.unlockable = cmp.Or(p.unlockable, unlockable)
	}
	switch {
	case !pub.readable:
		return unlockable
	case pub.rowSecurity:
		return fmt.Errorf(hidden, t, pg.Ident(pub.role), "publisher")
	case len(t.SentColumns) == 0:
		return fmt.Errorf("%s has no published column to compare rows by", t)
	case !sub.readable && j.DryRun:
		return fmt.Errorf("role %[1]s cannot read %[2]s on the subscriber: run GRANT SELECT ON %[2]s TO %[1]s", role, t)
	case !sub.readable || !sub.writable && !j.DryRun:
		return fmt.Errorf("role %[1]s lacks rights to %[2]s on the subscriber: run GRANT SELECT, INSERT, UPDATE, DELETE ON %[2]s TO %[1]s",
			role, t)
	case sub.rowSecurity:
		return fmt.Errorf(hidden, t, role, "subscriber")
	case !sub.temporary:
		p.uncopyable = fmt.Errorf("role %[1]s cannot create a temporary table on the subscriber: run GRANT TEMP ON DATABASE %[2]s TO %[1]s",
			role, pg.Ident(sub.database))
		// A Comparer needs a temporary table only if it has to convert rows.
		if !j.readOnly {
			return p.uncopyable
		}
	}
	return nil
}

func (j *job) readFilters(ctx context.Context, t *table) error {
	filter, err := t.RowFilter(ctx, j.locker)
	if t.serverFilter = "true"; err != nil || filter == "" {
		return j.locker.wrap(err)
	}
	t.onPublisher.filter = filter
	return pg.WithRollback(ctx, j.locker, func(sql.DB) error {
		if err := j.locker.run(ctx, serverSettings); err != nil {
			return err
		}
		t.serverFilter, err = t.RowFilter(ctx, j.locker)
		return j.locker.wrap(err)
	})
}

func (j *job) readColumns(ctx context.Context, t *table) (err error) {
	t.columns, err = collect[column](ctx, j.subscriber, `
		SELECT a.attname::text, a.atttypid, a.attgenerated <> '', a.attidentity = 'a',
		       -- An expression, a predicate or a generated column may depend on any column.
		       EXISTS (SELECT FROM pg_index i JOIN pg_attribute k ON k.attrelid = i.indrelid
		               WHERE i.indrelid = ANY (a.attrelid || ARRAY(SELECT relid::oid FROM pg_partition_tree(a.attrelid)))
		                 AND (i.indisunique OR i.indisexclusion)
		                 AND (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL
		                      OR k.attnum = ANY (i.indkey) AND (k.attname = a.attname OR k.attgenerated <> '')))
		FROM pg_attribute a WHERE a.attrelid = $1::oid AND a.attnum > 0 AND NOT a.attisdropped
		ORDER BY a.attnum`, t.onSubscriber.oid)
	if err != nil {
		return err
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
		t.published = append(t.published, *c)
	}
	return nil
}

// readKey picks the subscriber's index that rows are matched by. Like the apply worker,
// it prefers the replica identity, and then the primary key. Unlike the worker, it also
// takes any other unique index whose columns are published and NOT NULL.
func (j *job) readKey(ctx context.Context, t *table) error {
	return j.subscriber.wrap(j.subscriber.QueryRow(ctx, `
		WITH chosen AS (
			SELECT i.* FROM pg_index i
			WHERE i.indrelid = $1::oid AND i.indisunique AND i.indisvalid AND NOT i.indisexclusion
			  AND i.indexprs IS NULL AND i.indpred IS NULL
			  AND NOT EXISTS (SELECT FROM pg_attribute a
			                  WHERE a.attrelid = i.indrelid AND a.attnum = ANY (i.indkey[0:i.indnkeyatts - 1])
			                    AND NOT (a.attnotnull AND a.attname = ANY ($2::text[])))
			ORDER BY i.indisreplident DESC, i.indimmediate DESC, i.indisprimary DESC, i.indexrelid LIMIT 1
		)
		SELECT array_agg(a.attname::text ORDER BY k), array_agg(format('OPERATOR(%I.%s)', n.nspname, o.oprname) ORDER BY k)
		FROM chosen i
		CROSS JOIN generate_series(0, i.indnkeyatts - 1) k
		JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[k]
		JOIN pg_opclass c ON c.oid = i.indclass[k]
		-- Strategy 3 of a B-tree is equality.
		JOIN pg_amop m ON (m.amopfamily, m.amoplefttype, m.amoprighttype, m.amopstrategy) = (c.opcfamily, c.opcintype, c.opcintype, 3)
		JOIN pg_operator o ON o.oid = m.amopopr
		JOIN pg_namespace n ON n.oid = o.oprnamespace`, t.onSubscriber.oid, t.SentColumns).Scan(&t.key, &t.equals))
}

func (t *table) column(name string) *column {
	if at := slices.IndexFunc(t.columns, func(c column) bool { return c.Name == name }); at >= 0 {
		return &t.columns[at]
	}
	return nil
}
