package subscriber

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/owed"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/reach"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/plan"
	"github.com/shapedrop/shapedrop/sql"
)

// A sourceState is the publisher's side of what one node should look like.
type sourceState struct {
	subscriptions    []catalog.Subscription
	source, upstream reach.End
	// publications are those of the source that the node's chain reads.
	publications []string
	// old and recent are the markers that the node owes: those that are older than
	// the target, which a repair never acts on, and the rest. markers is both.
	markers, old, recent []notify.Marker
	// inStep holds the IDs of the markers at whose commit the subscriber was stopped,
	// having applied every change before and none since.
	inStep map[string]bool
	// mayWait means that we keep no writer and no worker waiting, and so may wait for a lock.
	mayWait bool
	// predicted means that upstream is a forwarder as it will be once it is repaired.
	predicted bool
}

// readSource reads the publisher through db, which may be a migration's own transaction.
func (n *node) readSource(ctx context.Context, db sql.DB) (s *sourceState, err error) {
	s = &sourceState{source: reach.End{DB: db}}
	if s.subscriptions, err = n.readSubscriptions(ctx); err != nil {
		return nil, err
	}
	top, err := n.root().readSubscriptions(ctx)
	if err != nil {
		return nil, err
	}
	s.publications = publications(top)
	// The catalog has to be as the markers left it, so the markers are read before and
	// after it. If a migration has committed in between, both are read again.
	for {
		before := len(s.markers)
		if s.old, s.recent, err = n.readOwed(ctx, db); err != nil {
			return nil, err
		}
		if s.markers = slices.Concat(s.old, s.recent); s.source.Catalog != nil && len(s.markers) == before {
			break
		}
		if s.source.Catalog, err = catalog.ReadPublisher(ctx, db, top); err != nil {
			return nil, err
		}
	}
	if s.upstream = s.source; n.parent != nil {
		s.upstream.DB = n.parent.db
		s.upstream.Catalog, err = catalog.ReadPublisher(ctx, n.parent.db, s.subscriptions)
	}
	return s, err
}

func publications(subscriptions []catalog.Subscription) []string {
	var names []string
	for _, s := range subscriptions {
		names = append(names, s.Publications...)
	}
	return names
}

// readOwed reads every marker that n owes. A plan cannot be made from one batch of
// them: two tables that swap names may be in different batches.
func (n *node) readOwed(ctx context.Context, source sql.DB) (old, recent []notify.Marker, err error) {
	var installed bool
	if err := source.QueryRow(ctx, `SELECT to_regclass('shapedrop.ledger') IS NOT NULL`).Scan(&installed); err != nil {
		return nil, nil, fmt.Errorf("read what %s owes: %w", n.name, err)
	} else if !installed {
		return nil, nil, nil
	}
	rows, _ := source.Query(ctx, `
		SELECT m.id::text, m.kind, m.schema_name, m.table_name, m.relid, m.detail, m.created_at < t.created_at
		FROM shapedrop.markers m JOIN shapedrop.targets t ON t.name = $1::text
		WHERE `+owed.SQL+` ORDER BY m.seq`, n.name)
	var m notify.Marker
	var detail string
	var older bool
	_, err = pgx.ForEachRow(rows, []any{&m.ID, &m.Kind, &m.Schema, &m.Table, &m.RelID, &detail, &older}, func() error {
		if m.Detail = []byte(detail); older {
			old = append(old, m)
		} else {
			recent = append(recent, m)
		}
		return nil
	})
	if err != nil {
		return nil, nil, fmt.Errorf("read what %s owes: %w", n.name, err)
	}
	return old, recent, nil
}

// behindForwarder returns s for a node that reads from a forwarder, as it will be once
// the forwarder is repaired. local is that node's catalog. The forwarder is taken to
// publish only the tables that the node has now.
func (s *sourceState) behindForwarder(local *catalog.Catalog, subscriptions []catalog.Subscription) *sourceState {
	below := *s
	below.subscriptions, below.upstream.Catalog, below.predicted = subscriptions, s.source.Clone(), true
	underOldName := map[uint32]bool{}
	for _, marker := range s.recent {
		underOldName[marker.RelID] = underOldName[marker.RelID] || local.Named(pg.Name{Schema: marker.Schema, Table: marker.Table}).Carried()
	}
	for _, t := range below.upstream.Tables {
		t.Streamed = t.Streamed && (underOldName[t.OID] || local.Named(t.Name).Carried())
		t.Via = subscriptions[0]
	}
	return &below
}

// carriers returns the published tables that now hold the rows of a marked table
// and of the children that the marker names, or that have taken their names.
func (s *sourceState) carriers(marker notify.Marker) []pg.Name {
	var names []pg.Name
	add := func(relID uint32, name pg.Name) {
		if source := s.source.Table(relID); source != nil {
			name = source.Name
		}
		if up := s.upstream.Named(name); up != nil {
			for _, carrier := range up.Carriers() {
				names = append(names, carrier.Name)
			}
		}
	}
	add(marker.RelID, pg.Name{Schema: marker.Schema, Table: marker.Table})
	// A detail that cannot be read has already failed the plan.
	change, _ := marker.Change()
	for _, child := range change.Children {
		add(child.RelID, pg.Name{Schema: child.Schema, Table: child.Table})
	}
	return names
}

// streamed reports whether a table is published, or on a subscriber whether it is subscribed.
func streamed(c interface{ Named(pg.Name) *catalog.Table }, name pg.Name) bool {
	return c.Named(name) != nil && c.Named(name).Streamed
}

// A schemaDiff is the plan that gives a subscriber the publisher's schema, and the
// subscriber's catalog that it was made against.
type schemaDiff struct {
	*plan.Plan
	local *catalog.Catalog
	// needsRefresh means that a table which has to be subscribed is not.
	needsRefresh bool
}

// diffToRepair plans only what a repair may do. db leads to the subscriber.
func (n *node) diffToRepair(ctx context.Context, s *sourceState, db sql.DB, j *journal) (schemaDiff, error) {
	in := plan.Input{NeverCreate: map[uint32]bool{}, Drop: n.group.options.AllowDrop, Swap: true}
	for _, marker := range s.old {
		in.NeverCreate[marker.RelID] = true
	}
	return n.diff(ctx, s, db, j, s.recent, in)
}

func (n *node) diff(ctx context.Context, s *sourceState, db sql.DB, j *journal, markers []notify.Marker, in plan.Input,
) (d schemaDiff, err error) {
	in.Source, in.Upstream, in.Publications = s.source.Catalog, s.upstream.Catalog, s.publications
	if in.Histories, err = plan.NewHistories(markers, j.Known); err != nil {
		return d, err
	}
	if in.Local, err = catalog.ReadSubscriber(ctx, db, s.subscriptions); err != nil {
		return d, err
	}
	if err := includeOwnTables(ctx, db, in); err != nil {
		return d, err
	}
	p := plan.Make(in)
	return schemaDiff{p, in.Local, slices.ContainsFunc(p.Unsubscribed, n.group.options.mustSubscribe)}, nil
}

// mustSubscribe reports whether a published table has to be in the subscription. Our own
// need only exist on the subscriber, and so need goose's, unless we are asked to repair.
func (o Options) mustSubscribe(name pg.Name) bool {
	return name.Schema != ourSchema && (o.Repair || !o.isVersionTable(name))
}

// refusePreexisting refuses a refresh that would copy the publisher's rows into a table
// of the same name that holds rows of its own.
func (d schemaDiff) refusePreexisting(ctx context.Context, db sql.DB) error {
	for _, name := range d.Preexisting {
		if !d.needsRefresh || d.local.Named(name) == nil {
			continue
		}
		var occupied bool
		if err := db.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+name.String()+")").Scan(&occupied); err != nil {
			return fmt.Errorf("look at %s on the subscriber: %w", name, err)
		} else if occupied {
			return fmt.Errorf("%s is published, and the subscriber has a table of that name that holds rows and is not in "+
				"the subscription: rename it there, or TRUNCATE it to have it copied anew", name)
		}
	}
	return nil
}
