package catalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// Subscription is one row of pg_subscription.
type Subscription struct {
	OID          uint32
	Name         string
	Slot         string
	Publications []string
	Enabled      bool
	// DisableOnError means that any error of the worker, a lost connection
	// included, disables the subscription.
	DisableOnError bool
	// Binary means that values are sent in binary, and not as text.
	Binary bool
	// Owned means that the connected role may alter it.
	Owned bool
}

// Ident returns the subscription's name as SQL spells it.
func (s Subscription) Ident() string { return pg.Ident(s.Name) }

// Subscriptions returns every subscription of a database, by name.
func Subscriptions(ctx context.Context, db sql.DB) ([]Subscription, error) {
	// Postgres 14 has no subdisableonerr, so there the name means the outer column.
	// to_jsonb will not do, since only a superuser may read the whole row.
	rows, _ := db.Query(ctx, `
		SELECT s.* FROM (SELECT false AS subdisableonerr) fallback, LATERAL (
			SELECT oid, subname::text, coalesce(subslotname::text, ''), subpublications, subenabled,
			       subdisableonerr, subbinary, pg_catalog.pg_has_role(subowner, 'USAGE')
			FROM pg_catalog.pg_subscription
			WHERE subdbid = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())) s
		ORDER BY s.subname COLLATE "C"`)
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Subscription])
	if err != nil {
		return nil, fmt.Errorf("list subscriptions: %w", err)
	}
	return all, nil
}

// Subscribed is one row of pg_subscription_rel.
type Subscribed struct {
	OID uint32
	pg.Name
	// Ready means that the table's initial copy is over. Until then the worker skips
	// its changes, so the worker's position says nothing about it.
	Ready bool
}

// Tables returns the tables that s applies changes to. Changes to any other
// table are skipped until the subscription is refreshed.
func (s Subscription) Tables(ctx context.Context, subscriber sql.DB) ([]Subscribed, error) {
	rows, _ := subscriber.Query(ctx, `
		SELECT c.oid, n.nspname::text, c.relname::text, r.srsubstate = 'r'
		FROM pg_catalog.pg_subscription_rel r
		JOIN pg_catalog.pg_class c ON c.oid = r.srrelid
		JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
		WHERE r.srsubid = $1::oid
		ORDER BY 2, 3`, s.OID)
	tables, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Subscribed])
	if err != nil {
		return nil, fmt.Errorf("list the tables of subscription %s: %w", s.Ident(), err)
	}
	return tables, nil
}

// Replication is the part that a table has in one subscriber's subscriptions.
type Replication struct {
	// Streamed means published on a publisher, and subscribed on a subscriber.
	// Via is the subscription that it is so for.
	Streamed bool
	Via      Subscription
	// Copying means that a subscriber's initial copy of it is not over.
	Copying bool
	// Partial means that some of inserts, updates and deletes are not published,
	// Keyed that updates or deletes are, and Truncates that TRUNCATE is.
	Partial, Keyed, Truncates bool
}

// ReadPublisher describes a publisher as subscriptions see it.
func ReadPublisher(ctx context.Context, publisher sql.DB, subscriptions []Subscription) (*Catalog, error) {
	c, err := Read(ctx, publisher, Definitions)
	if err != nil {
		return nil, err
	}
	c.Subscribe(subscriptions)
	return c, nil
}

// Subscribe notes in c's tables how they are sent to subscriptions. Call it only once.
func (c *Catalog) Subscribe(subscriptions []Subscription) {
	for _, s := range subscriptions {
		for _, p := range c.Published(s.Publications) {
			if !p.Streamed {
				p.Replication = Replication{
					Streamed: true, Via: s, Partial: !p.Insert || !p.Update || !p.Delete, Keyed: p.Update || p.Delete, Truncates: p.Truncate,
				}
				p.withholdUnless(func(name string) bool { return slices.Contains(p.SentColumns, name) })
			}
		}
	}
	// Partitions share their columns, so what is sent of one is sent of all.
	for _, t := range c.Tables {
		if carriers := t.Carriers(); !t.Streamed && len(carriers) > 0 {
			t.withholdUnless(func(name string) bool {
				return slices.ContainsFunc(carriers, func(carrier *Table) bool { return carrier.Sends(name) })
			})
		}
	}
}

func (t *Table) withholdUnless(sent func(column string) bool) {
	for i := range t.Columns {
		t.Columns[i].Withheld = !sent(t.Columns[i].Name)
	}
}

// ReadSubscriber describes a subscriber, and which tables subscriptions apply to.
func ReadSubscriber(ctx context.Context, subscriber sql.DB, subscriptions []Subscription) (*Catalog, error) {
	c, err := Read(ctx, subscriber, Definitions)
	if err != nil {
		return nil, err
	}
	for _, s := range subscriptions {
		tables, err := s.Tables(ctx, subscriber)
		if err != nil {
			return nil, err
		}
		for _, subscribed := range tables {
			if t := c.Table(subscribed.OID); t != nil {
				t.Replication = Replication{Streamed: true, Via: s, Copying: !subscribed.Ready}
			}
		}
	}
	return c, nil
}

// Sent returns the columns that the stream carries.
func (t *Table) Sent() []Column {
	return slices.DeleteFunc(slices.Clone(t.Columns), func(c Column) bool { return c.Withheld })
}

// Sends reports whether t has a column of that name, and the stream carries it.
func (t *Table) Sends(name string) bool { return t.Column(name) != nil && !t.Column(name).Withheld }

// Carriers returns the streamed tables under whose names the rows of t travel:
// itself, the partitioned table above it, or the partitions below it.
func (t *Table) Carriers() []*Table {
	for _, above := range slices.Backward(t.Lineage()) {
		if above.Streamed {
			return []*Table{above}
		}
	}
	if !t.Partitioned {
		return nil
	}
	return slices.DeleteFunc(t.Tree(), func(below *Table) bool { return !below.Streamed })
}

// Carried reports whether t is a table, and its rows are in the stream.
func (t *Table) Carried() bool { return t != nil && len(t.Carriers()) > 0 }

// MayDiffer reports whether t is a table of which some kind of change is not
// published. Its copies may then hold rows or values that it does not, on purpose.
func (t *Table) MayDiffer() bool {
	return t != nil && slices.ContainsFunc(t.Carriers(), func(carrier *Table) bool { return carrier.Partial })
}

// Feeds reports whether the rows of t, a table of the publisher's, arrive in its copy
// in local. That depends on the name that they are sent under:
//
//	t's own              they do
//	its partitions'      only if the copy is partitioned too
//	a table's above it   unless that table's copy is a plain table, which keeps them
func (t *Table) Feeds(local *Catalog, copied *Table) bool {
	switch {
	case !t.Carried():
		return false
	case t.Streamed && t.Carriers()[0] == t:
		return true
	case !slices.Contains(t.Lineage(), t.Carriers()[0]):
		return copied.Partitioned
	}
	root := local.Named(t.Carriers()[0].Name)
	return root == nil || root.Partitioned
}
