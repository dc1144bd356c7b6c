package resync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
)

// maxTables keeps one transaction's locks within a default server's lock table.
const maxTables = 500

// plan is what there is to copy: the table, or its partitions where those are
// published under their own names.
type plan struct {
	subscription catalog.Subscription
	tables       []*table
}

// table is one table on both sides.
type table struct {
	catalog.Published
	// Filter is the SQL condition on the rows that are sent, or empty for all.
	Filter string
	// source and target name it in a FROM clause on the publisher and on the
	// subscriber. Inheriting children replicate as tables of their own.
	source, target string
	targetOID      uint32
	estimate       int64
	// sourceTypes are the types of the published columns on the publisher.
	sourceTypes []uint32
	// unlockable is why the role cannot pause the table's writers, and unstageable
	// why it cannot copy rows to the subscriber, if it cannot.
	unlockable, unstageable error
	// alike means that both sides spell its rows the same. See session.spelling.
	alike bool

	columns []column
	// key is empty if rows can only be told apart by all that they hold.
	key []keyColumn
	// reactive means that a trigger, foreign key or rule would tell a change
	// made by us from one made by the worker.
	reactive bool

	// seed is that of its hashes. Being random, it keeps a collision from lasting.
	seed int64
	// sent sums up the publisher's rows, and differing holds the ranges of hashes
	// in which the subscriber's are not the same.
	sent      *digest
	differing []int

	// stage and diff are temporary tables. staged is the condition on the rows
	// that stage is to hold, and that it is compared with.
	stage, diff, staged string
}

// readPlan reads the plan ahead of any lock.
func (j *job) readPlan(ctx context.Context) (err error) {
	// Reading publications can wait on a lock, so it needs a transaction's timeout.
	if err := j.gate.begin(ctx, "READ ONLY", j.Timeout); err != nil {
		return err
	}
	if j.plan, err = j.inspect(ctx); err != nil {
		return err
	}
	return j.gate.run(ctx, "ROLLBACK")
}

// inspect reads the plan, from the publisher through the gate's transaction, so
// that a row filter is spelled under the settings it will be run under.
func (j *job) inspect(ctx context.Context) (plan, error) {
	below, above, err := j.family(ctx)
	if err != nil {
		return plan{}, err
	}
	l := link.Link{Publisher: j.gate, Subscriber: j.subscriber}
	subscriptions, err := l.Subscriptions(ctx)
	if err != nil {
		return plan{}, err
	}
	family, err := catalog.Read(ctx, j.gate, catalog.Columns, slices.Concat(below, above)...)
	if err != nil {
		return plan{}, j.gate.blame(err)
	}
	var p plan
	for _, s := range subscriptions {
		for _, candidate := range family.Published(s.Publications) {
			switch {
			case slices.Contains(above, candidate.OID):
				return plan{}, fmt.Errorf("it is published as part of %s: resync that table", candidate.Name)
			case len(p.tables) > 0 && p.subscription.OID != s.OID:
				return plan{}, fmt.Errorf("it has other writers: both subscription %s and %s feed it",
					p.subscription.Ident(), s.Ident())
			default:
				filter, err := candidate.RowFilter(ctx, j.gate)
				if err != nil {
					return plan{}, j.gate.blame(err)
				}
				p.subscription = s
				p.tables = append(p.tables, &table{Published: candidate, Filter: filter, seed: rand.Int64()})
			}
		}
	}
	if len(p.tables) == 0 {
		return plan{}, fmt.Errorf("it is not in the subscription: add it to publication %s, "+
			"then run ALTER SUBSCRIPTION %s REFRESH PUBLICATION on the subscriber",
			ident(subscriptions[0].Publications[0]), subscriptions[0].Ident())
	}
	if len(p.tables) > maxTables {
		return plan{}, fmt.Errorf("it has %d separately published partitions, and the limit is %d: resync them one by one",
			len(p.tables), maxTables)
	}
	return p, j.describe(ctx, p)
}

// family returns the table with its partitions, and the tables that it is a
// partition of, on the publisher.
func (j *job) family(ctx context.Context) (below, above []uint32, err error) {
	err = j.gate.QueryRow(ctx, `
		SELECT c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)),
		       ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE n.nspname = $1::text AND c.relname = $2::text AND c.relkind IN ('r', 'p')`,
		j.schema, j.name).Scan(&below, &above)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil, errors.New("the publisher has no such table")
	}
	if err != nil {
		return nil, nil, j.gate.blame(err)
	}
	return below, above, nil
}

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
		t.targetOID = subscribed[at].OID
		t.stage, t.diff = fmt.Sprintf("pg_temp.shapedrop_stage_%d", i), fmt.Sprintf("pg_temp.shapedrop_diff_%d", i)
		if err := j.describeSource(ctx, t); err != nil {
			return err
		}
		source, err := j.gate.spelling(ctx, t.OID, t.SentColumns)
		if err != nil {
			return err
		}
		target, err := j.subscriber.spelling(ctx, t.targetOID, t.SentColumns)
		if err != nil {
			return err
		}
		t.alike = source == target
		if err := j.describeTarget(ctx, t); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) describeSource(ctx context.Context, t *table) error {
	var partitioned, readable, lockable, policed bool
	var role string
	err := j.gate.QueryRow(ctx, `
		SELECT c.relkind = 'p', current_user::text, row_security_active(c.oid),
		       -- Any of the last three allows LOCK.
		       has_table_privilege(c.oid, 'SELECT'), has_table_privilege(c.oid, 'UPDATE, DELETE, TRUNCATE'),
		       (SELECT coalesce(sum(greatest(reltuples, 0)::bigint), 0)::bigint FROM pg_class
		        WHERE relkind = 'r' AND oid = ANY (c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)))),
		       ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND attname = ANY ($2::text[]) ORDER BY attnum)
		FROM pg_class c WHERE c.oid = $1::oid`, t.OID, t.SentColumns).
		Scan(&partitioned, &role, &policed, &readable, &lockable, &t.estimate, &t.sourceTypes)
	if !readable || !lockable {
		t.unlockable = fmt.Errorf("role %[1]s cannot read and lock %[2]s on the publisher: run GRANT SELECT, UPDATE ON %[2]s TO %[1]s",
			ident(role), t)
	}
	switch {
	case err != nil:
		return j.gate.blame(err)
	case !readable:
		return t.unlockable
	case policed:
		return policyError(j.gate, t, role)
	case len(t.SentColumns) == 0:
		return fmt.Errorf("%s has no published column to compare rows by", t)
	}
	t.source = from(t, partitioned)
	return nil
}

func policyError(s *session, t *table, role string) error {
	return fmt.Errorf("row-level security may hide rows of %s from role %s on the %s: connect as a role with BYPASSRLS",
		t, ident(role), s.side)
}

func from(t *table, partitioned bool) string {
	if partitioned {
		return t.String()
	}
	return "ONLY " + t.String()
}

// sameTables reports whether locks taken for p also cover other.
func (p plan) sameTables(other plan) bool {
	return p.subscription.OID == other.subscription.OID && slices.EqualFunc(p.tables, other.tables,
		func(a, b *table) bool { return a.OID == b.OID && a.targetOID == b.targetOID })
}

// unlockable returns why the writers of the tables cannot be paused, or nil.
func (p plan) unlockable() error {
	return cmp.Or(each(p.tables, func(t *table) error { return t.unlockable })...)
}

// alike reports whether hashes alone tell which rows differ.
func (p plan) alike() bool {
	return !slices.ContainsFunc(p.tables, func(t *table) bool { return !t.alike })
}

// differing returns the tables that did not hash the same on both sides.
func (p plan) differing() []*table {
	return slices.DeleteFunc(slices.Clone(p.tables), func(t *table) bool { return len(t.differing) == 0 })
}

func (p plan) lockSources(mode string) string {
	return "LOCK " + list(p.tables, func(t *table) string { return t.source }) + " IN " + mode + " MODE"
}

func (p plan) lockTargets(mode string) string {
	return "LOCK " + list(p.tables, func(t *table) string { return t.target }) + " IN " + mode + " MODE"
}

func (p plan) sourceOIDs() []uint32 {
	return each(p.tables, func(t *table) uint32 { return t.OID })
}

func (p plan) targetOIDs() []uint32 {
	return each(p.tables, func(t *table) uint32 { return t.targetOID })
}

func each[T, U any](items []T, f func(T) U) []U {
	mapped := make([]U, len(items))
	for i, item := range items {
		mapped[i] = f(item)
	}
	return mapped
}

func list[T any](items []T, f func(T) string) string { return strings.Join(each(items, f), ", ") }
