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
	"github.com/shapedrop/shapedrop/notify/internal/pg"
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
	// filter is the SQL condition on the rows that are sent, spelled for the settings of
	// session.begin. serverFilter is spelled for those of useServerSettings, since a
	// constant of type money reads back only under the lc_monetary that printed it.
	filter, serverFilter string
	// onPublisher and onSubscriber name it in a FROM clause. They leave out inheriting
	// children, which replicate as tables of their own.
	onPublisher, onSubscriber string
	subscriberOID             uint32
	estimate                  int64
	// unlockable is why the role cannot pause the table's writers, and uncopyable
	// why it cannot copy rows to the subscriber. Each is nil if it can.
	unlockable, uncopyable error
	// sameFormat means that equal rows hash the same on both sides. See session.valueFormat.
	sameFormat bool

	// columns are the subscriber's.
	columns []column
	// key is empty if rows can only be told apart by all that they hold.
	key []keyColumn
	// hasTriggers means that the subscriber's table has a trigger, foreign key or rule
	// whose firing depends on session_replication_role.
	hasTriggers bool

	// seed is that of its hashes. Being random, it keeps a collision from lasting.
	seed int64
	// sent sums up the publisher's rows, and differing holds the ranges of hashes
	// in which the subscriber's are not the same.
	sent      *digest
	differing []int

	// incoming and diff name temporary tables: the publisher's rows that may differ, and
	// the changes to make. mayDiffer is the condition that picks those rows on both sides.
	incoming, diff, mayDiffer string
}

// readPlanUnlocked reads the plan for the first time, before any table is locked.
func (j *job) readPlanUnlocked(ctx context.Context) (err error) {
	// Spelling a row filter waits for the table's lock, so it needs a lock_timeout.
	if err := j.locker.begin(ctx, "READ ONLY", j.Timeout); err != nil {
		return err
	}
	if j.plan, err = j.readPlan(ctx); err != nil {
		return err
	}
	return j.locker.run(ctx, "ROLLBACK")
}

// readPlan reads the plan. It needs an open transaction on j.locker.
func (j *job) readPlan(ctx context.Context) (plan, error) {
	below, above, err := j.partitionTree(ctx)
	if err != nil {
		return plan{}, err
	}
	l := link.Link{Publisher: j.locker, Subscriber: j.subscriber}
	subscriptions, err := l.Subscriptions(ctx)
	if err != nil {
		return plan{}, err
	}
	tree, err := catalog.Read(ctx, j.locker, catalog.Columns, slices.Concat(below, above)...)
	if err != nil {
		return plan{}, j.locker.wrap(err)
	}
	var p plan
	for _, s := range subscriptions {
		for _, candidate := range tree.Published(s.Publications) {
			switch {
			case slices.Contains(above, candidate.OID):
				return plan{}, fmt.Errorf("it is published as part of %s: resync that table", candidate.Name)
			case len(p.tables) > 0 && p.subscription.OID != s.OID:
				return plan{}, fmt.Errorf("it has other writers: both subscription %s and %s feed it",
					p.subscription.Ident(), s.Ident())
			}
			p.subscription = s
			p.tables = append(p.tables, &table{Published: candidate, seed: rand.Int64()})
		}
	}
	if len(p.tables) == 0 {
		return plan{}, fmt.Errorf("it is not in the subscription: add it to publication %s, "+
			"then run ALTER SUBSCRIPTION %s REFRESH PUBLICATION on the subscriber",
			pg.Ident(subscriptions[0].Publications[0]), subscriptions[0].Ident())
	}
	if len(p.tables) > maxTables {
		return plan{}, fmt.Errorf("it has %d separately published partitions, and the limit is %d: resync them one by one",
			len(p.tables), maxTables)
	}
	return p, j.describe(ctx, p)
}

// partitionTree returns the table with its partitions, and the tables that it is a
// partition of, on the publisher.
func (j *job) partitionTree(ctx context.Context) (below, above []uint32, err error) {
	err = j.locker.QueryRow(ctx, `
		SELECT c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)),
		       ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE n.nspname = $1::text AND c.relname = $2::text AND c.relkind IN ('r', 'p')`,
		j.name.Schema, j.name.Table).Scan(&below, &above)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil, errors.New("the publisher has no such table")
	}
	return below, above, j.locker.wrap(err)
}

// sameTables reports whether locks taken for p also cover other.
func (p plan) sameTables(other plan) bool {
	return p.subscription.OID == other.subscription.OID && slices.EqualFunc(p.tables, other.tables,
		func(a, b *table) bool { return a.OID == b.OID && a.subscriberOID == b.subscriberOID })
}

// unlockable returns why the writers of the tables cannot be paused, or nil.
func (p plan) unlockable() error {
	return cmp.Or(each(p.tables, func(t *table) error { return t.unlockable })...)
}

// sameFormat reports whether rows that hash differently are sure to differ.
func (p plan) sameFormat() bool {
	return !slices.ContainsFunc(p.tables, func(t *table) bool { return !t.sameFormat })
}

// differing returns the tables that did not hash the same on both sides.
func (p plan) differing() []*table {
	return slices.DeleteFunc(slices.Clone(p.tables), func(t *table) bool { return len(t.differing) == 0 })
}

func (p plan) lockOnPublisher(mode string) string {
	return "LOCK " + list(p.tables, func(t *table) string { return t.onPublisher }) + " IN " + mode + " MODE"
}

func (p plan) lockOnSubscriber(mode string) string {
	return "LOCK " + list(p.tables, func(t *table) string { return t.onSubscriber }) + " IN " + mode + " MODE"
}

func (p plan) publisherOIDs() []uint32 {
	return each(p.tables, func(t *table) uint32 { return t.OID })
}

func (p plan) subscriberOIDs() []uint32 {
	return each(p.tables, func(t *table) uint32 { return t.subscriberOID })
}

func each[T, U any](items []T, f func(T) U) []U {
	mapped := make([]U, len(items))
	for i, item := range items {
		mapped[i] = f(item)
	}
	return mapped
}

func list[T any](items []T, f func(T) string) string { return strings.Join(each(items, f), ", ") }
