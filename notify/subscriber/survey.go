package subscriber

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/journal"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/plan"
	"github.com/shapedrop/shapedrop/sql"
)

// A survey is the publisher's side of a plan for one node.
type survey struct {
	subscriptions    []catalog.Subscription
	source, upstream *catalog.Catalog
	// sourceDB and upstreamDB are what those were read through.
	sourceDB, upstreamDB sql.DB
	// patient means that nothing waits for us, so a look may wait for a lock.
	patient bool
	// foreseen means that upstream is a forwarder as it will be once it has followed.
	foreseen bool
	// publications are those of the publisher that the node's chain reads.
	publications []string
	// markers are those that the node owes. old are the ones among them that are
	// older than the target, and recent the rest.
	markers, old, recent []notify.Marker
	// inStep holds the IDs of the markers at whose commit the subscriber was stopped,
	// having applied every change before and none since.
	inStep map[string]bool
}

// survey reads the publisher through source, which may be a migration's own
// transaction.
func (n *node) survey(ctx context.Context, source sql.DB) (*survey, error) {
	s := &survey{sourceDB: source, upstreamDB: source}
	var err error
	if s.subscriptions, err = n.subscriptions(ctx); err != nil {
		return nil, err
	}
	top, err := n.root().subscriptions(ctx)
	if err != nil {
		return nil, err
	}
	s.publications = publications(top)
	// The catalog has to be as the markers left it, so a migration that commits
	// between the two readings means reading again.
	for read := false; ; read = true {
		before := len(s.markers)
		if s.old, s.recent, err = n.owed(ctx, source); err != nil {
			return nil, err
		}
		if s.markers = slices.Concat(s.old, s.recent); read && len(s.markers) == before {
			break
		}
		if s.source, err = catalog.ReadPublisher(ctx, source, top); err != nil {
			return nil, err
		}
	}
	if s.upstream = s.source; n.parent != nil {
		s.upstreamDB = n.parent.db
		s.upstream, err = catalog.ReadPublisher(ctx, n.parent.db, s.subscriptions)
	}
	return s, err
}

// owed reads all that n owes. A plan cannot be made from a part of it: two
// tables that swap names may be in different batches.
func (n *node) owed(ctx context.Context, source sql.DB) (old, recent []notify.Marker, err error) {
	var installed bool
	if err := source.QueryRow(ctx, `SELECT to_regclass('shapedrop.ledger') IS NOT NULL`).Scan(&installed); err != nil {
		return nil, nil, fmt.Errorf("read what %s owes: %w", n.name, err)
	} else if !installed {
		return nil, nil, nil
	}
	rows, _ := source.Query(ctx, `
		SELECT m.id::text, m.kind, m.schema_name, m.table_name, m.relid, m.detail, m.created_at < t.created_at
		FROM shapedrop.markers m JOIN shapedrop.targets t ON t.name = $1::text
		WHERE NOT EXISTS (SELECT FROM shapedrop.ledger l WHERE l.marker = m.id AND l.target = t.name AND l.state <> 'owed')
		ORDER BY m.seq`, n.name)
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

// A draft is a plan, and the subscriber's catalog that it was made against.
type draft struct {
	*plan.Plan
	local *catalog.Catalog
}

// toRepair plans what a repair may do to the subscriber that local leads to.
func (s *survey) toRepair(ctx context.Context, local sql.DB, j *journal.Journal, options Options) (draft, error) {
	in := plan.Input{Shunned: map[uint32]bool{}, Drop: options.AllowDrop, Swap: true}
	for _, marker := range s.old {
		in.Shunned[marker.RelID] = true
	}
	return s.draft(ctx, local, j, s.recent, in)
}

// toAgree plans all that stands between the subscriber and agreement.
func (s *survey) toAgree(ctx context.Context, local sql.DB, j *journal.Journal) (draft, error) {
	return s.draft(ctx, local, j, s.markers, plan.Input{Drop: true})
}

func (s *survey) draft(ctx context.Context, local sql.DB, j *journal.Journal, markers []notify.Marker, in plan.Input) (_ draft, err error) {
	in.Source, in.Upstream, in.Publications = s.source, s.upstream, s.publications
	if in.Histories, err = plan.Recall(markers, j.Known); err != nil {
		return draft{}, err
	}
	if in.Local, err = catalog.ReadSubscriber(ctx, local, s.subscriptions); err != nil {
		return draft{}, err
	}
	if err := watchOurs(ctx, local, in); err != nil {
		return draft{}, err
	}
	return draft{Plan: plan.Make(in), local: in.Local}, nil
}

// unsubscribed returns the published tables that call for a refresh.
func (d draft) unsubscribed(options Options) []pg.Name {
	return slices.DeleteFunc(slices.Clone(d.Unsubscribed), func(name pg.Name) bool { return !options.callsForRefresh(name) })
}

// callsForRefresh reports whether a published table has to be subscribed. Our own
// are only there to be skipped, and so is goose's unless we are asked to repair.
func (o Options) callsForRefresh(name pg.Name) bool {
	return name.Schema != ourSchema && (o.Repair || !o.isVersionTable(name))
}

// refuseStrangers protects a table that has a published table's name and rows of
// its own. A refresh would copy the publisher's rows in among them.
func (d draft) refuseStrangers(ctx context.Context, local sql.DB, options Options) error {
	if len(d.unsubscribed(options)) == 0 {
		return nil
	}
	for _, name := range d.Strangers {
		if d.local.Named(name) == nil {
			continue
		}
		var occupied bool
		if err := local.QueryRow(ctx, "SELECT EXISTS (SELECT FROM "+name.String()+")").Scan(&occupied); err != nil {
			return fmt.Errorf("look at %s on the subscriber: %w", name, err)
		}
		if occupied {
			return fmt.Errorf("%s is published, and the subscriber has a table of that name that holds rows and is not in "+
				"the subscription: rename it there, or TRUNCATE it to have it copied anew", name)
		}
	}
	return nil
}
