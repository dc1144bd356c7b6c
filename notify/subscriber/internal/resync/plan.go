package resync

import (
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
	// onPublisher and onSubscriber hold one side of each table.
	onPublisher, onSubscriber sides
	// converts means that the sides of some table differ in format, so that rows which hash
	// differently may still be equal. Only converting them can tell, as for json copied into jsonb.
	converts bool
	// unlockable is why the role cannot pause the tables' writers, and uncopyable
	// why it cannot copy rows to the subscriber. Each is nil if it can.
	unlockable, uncopyable error
}

// table is one table on both sides.
type table struct {
	catalog.Published
	onPublisher, onSubscriber side
	// serverFilter is onPublisher.filter as spelled under serverSettings, since a constant
	// of type money reads back only under the lc_monetary that printed it.
	serverFilter string
	// columns are the subscriber's. published are those that are sent, in the publisher's order.
	columns, published []column
	// key is empty if rows can only be told apart by all that they hold. equals holds
	// its index's own operator for each column, which may live in any schema.
	key, equals []string

	// seed is that of its hashes. Being random, it keeps a collision from lasting.
	seed int64
	// sent sums up the publisher's rows, and differing holds the ranges of hashes
	// in which the subscriber's are not the same.
	sent      *digest
	differing []int

	// incoming and diff name temporary tables: the publisher's rows that may differ, and
	// the changes to make. mayDiffer is the condition that picks those rows on both sides.
	incoming, diff, mayDiffer string
	inserts, updates, deletes int64
}

// readPlanUnlocked reads the plan for the first time, before any table is locked.
func (j *job) readPlanUnlocked(ctx context.Context) error {
	// Spelling a row filter waits for the table's lock, so it needs a lock_timeout.
	return inOrder(ctx, j.locker.begin("READ ONLY", j.Timeout), j.readPlan, j.locker.do("ROLLBACK"))
}

// readPlan sets j.plan. It needs an open transaction on j.locker. If there is a plan
// already, the new one must be for the same tables, since those are the ones locked.
func (j *job) readPlan(ctx context.Context) error {
	// below is the table with its partitions, and above the tables that it is a partition of.
	var below, above []uint32
	err := j.locker.QueryRow(ctx, `
		SELECT c.oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(c.oid)),
		       ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE n.nspname = $1::text AND c.relname = $2::text AND c.relkind IN ('r', 'p')`,
		j.name.Schema, j.name.Table).Scan(&below, &above)
	if errors.Is(err, pgx.ErrNoRows) {
		return errors.New("the publisher has no such table")
	} else if err != nil {
		return j.locker.wrap(err)
	}
	subscriptions, err := link.Link{Publisher: j.locker, Subscriber: j.subscriber}.Subscriptions(ctx)
	if err != nil {
		return err
	}
	tree, err := catalog.Read(ctx, j.locker, catalog.Columns, slices.Concat(below, above)...)
	if err != nil {
		return j.locker.wrap(err)
	}
	var p plan
	for _, s := range subscriptions {
		for _, candidate := range tree.Published(s.Publications) {
			switch {
			case slices.Contains(above, candidate.OID):
				return fmt.Errorf("it is published as part of %s: resync that table", candidate.Name)
			case len(p.tables) > 0 && p.subscription.OID != s.OID:
				return fmt.Errorf("it has other writers: both subscription %s and %s feed it", p.subscription.Ident(), s.Ident())
			}
			p.subscription = s
			p.tables = append(p.tables, &table{Published: candidate, seed: rand.Int64()})
		}
	}
	if len(p.tables) == 0 {
		return fmt.Errorf("it is not in the subscription: add it to publication %s, "+
			"then run ALTER SUBSCRIPTION %s REFRESH PUBLICATION on the subscriber",
			pg.Ident(subscriptions[0].Publications[0]), subscriptions[0].Ident())
	}
	if len(p.tables) > maxTables {
		return fmt.Errorf("it has %d separately published partitions, and the limit is %d: resync them one by one",
			len(p.tables), maxTables)
	}
	if err := j.describe(ctx, &p); err != nil {
		return err
	}
	if was := j.plan; was.tables != nil && (was.subscription.OID != p.subscription.OID ||
		!slices.Equal(was.onPublisher.oids(), p.onPublisher.oids()) || !slices.Equal(was.onSubscriber.oids(), p.onSubscriber.oids())) {
		return errors.New("it was replaced or repartitioned meanwhile: run resync again")
	}
	j.plan = p
	return nil
}

// differing returns the tables that did not hash the same on both sides.
func (p plan) differing() []*table {
	return only(p.tables, func(t *table) bool { return len(t.differing) > 0 })
}

func only[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

func each[T, U any](items []T, f func(T) U) []U {
	mapped := make([]U, len(items))
	for i, item := range items {
		mapped[i] = f(item)
	}
	return mapped
}

func list[T any](items []T, f func(T) string) string { return strings.Join(each(items, f), ", ") }
