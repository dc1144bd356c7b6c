package subscriber

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/reach"
	"github.com/shapedrop/shapedrop/sql"
)

// An obstacle keeps a table's next change from reaching its copy. Package reach
// finds them, and this file decides what each means for a run:
//
//	severity  a run is unconfirmed   a migration that brings it about is refused
//	Stops     unless it is a         yes
//	          constraint, accepted
//	Limits    unless it is accepted  if a subscribed table loses its replica identity
//	Hampers   no                     no
//
// A repair removes one that has a Mend, if it was the publisher that changed.
type obstacle struct {
	reach.Obstacle
	// fresh means that it was not there at this process's first look, and matched
	// that the publisher has been seen to have the same thing as the subscriber.
	fresh, matched bool
	// marked means that an owed marker is for its very cause.
	marked bool
	// accepted is set by view.acceptLimits.
	accepted bool
}

// unconfirms reports whether it keeps a run from exit 0.
func (o obstacle) unconfirms() bool { return o.Severity != reach.Hampers && !o.accepted }

// acceptable reports whether a person may say that it is meant.
func (o obstacle) acceptable() bool { return o.Severity == reach.Limits || o.Cause == reach.Stricter }

// problem returns it as it is reported.
func (o obstacle) problem() notify.Problem {
	if o.acceptable() {
		return notify.Problem{What: o.What, Fix: o.Fix + " (or, if that is meant, run shapedrop confirm --accept-limits)"}
	}
	return notify.Problem{What: o.What, Fix: o.Fix}
}

func (o obstacle) mendable(options Options) bool {
	return o.Mend != "" && (o.matched || o.marked) && (!o.Drops || options.AllowDrop)
}

// obstacles looks at the subscriber through db, whose catalog is local.
func (n *node) obstacles(ctx context.Context, s *survey, db sql.DB, local *catalog.Catalog) ([]obstacle, error) {
	ends := reach.Ends{
		Source: reach.End{Catalog: s.source, DB: s.sourceDB}, Upstream: reach.End{Catalog: s.upstream, DB: s.upstreamDB},
		Local: reach.End{Catalog: local, DB: db}, Hurried: !s.patient,
	}
	var err error
	if !s.foreseen {
		if ends.Readers, err = n.readers(ctx, s); err != nil {
			return nil, err
		}
	}
	// Our own tables are left out of the subscription, until a refresh takes them in too.
	refreshes := slices.ContainsFunc(s.upstream.Tables, func(t *catalog.Table) bool {
		return t.Streamed && !streamed(local, t.Name) && n.group.options.callsForRefresh(t.Name)
	})
	report, err := reach.Check(ctx, ends, func(name pg.Name) bool {
		return !refreshes && !streamed(local, name) && !n.group.options.callsForRefresh(name)
	})
	if err != nil {
		return nil, err
	}

	m := n.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.known == nil {
		m.known = map[string]bool{}
		for _, o := range report.Obstacles {
			m.known[o.Key] = streamed(local, o.Table)
		}
	}
	for _, key := range report.Matched {
		m.matched[key] = true
	}
	obstacles := make([]obstacle, len(report.Obstacles))
	for i, o := range report.Obstacles {
		obstacles[i] = obstacle{Obstacle: o, fresh: !m.known[o.Key], matched: m.matched[o.Key], marked: s.causes(o)}
	}
	return obstacles, nil
}

// causes reports whether an owed marker shows an obstacle to come from a migration,
// although that ran before this process did.
func (s *survey) causes(o reach.Obstacle) bool {
	kinds := map[reach.Cause][]notify.Kind{reach.NoIdentity: {notify.Key, notify.Dropped}, reach.Inheritance: {notify.Children}}
	return slices.ContainsFunc(s.recent, func(marker notify.Marker) bool {
		return slices.Contains(kinds[o.Cause], marker.Kind) && slices.Contains(s.carriers(marker), o.Table)
	})
}

// readers returns the roles that the subscriptions log in as. Only a superuser may
// read a connection string, but anyone may see who is using a slot.
func (n *node) readers(ctx context.Context, s *survey) (map[uint32]string, error) {
	seen := map[uint32]string{}
	for _, subscription := range s.subscriptions {
		var role *string
		err := n.upstream().QueryRow(ctx, `
			SELECT (SELECT usename::text FROM pg_catalog.pg_replication_slots JOIN pg_catalog.pg_stat_activity ON pid = active_pid
			        WHERE slot_name = $1::text)`, subscription.Slot).Scan(&role)
		if err != nil {
			return nil, fmt.Errorf("see which role reads slot %q: %w", subscription.Slot, err)
		} else if role != nil {
			seen[subscription.OID] = *role
		}
	}
	n.memory.mu.Lock()
	defer n.memory.mu.Unlock()
	maps.Copy(n.memory.readers, seen)
	return maps.Clone(n.memory.readers), nil
}

// removeObstacles mends what it may as part of tx, and returns the obstacles that
// are left and the subscriber's catalog.
func (t *turn) removeObstacles(ctx context.Context, tx pgx.Tx, s *survey, say func(string)) ([]obstacle, *catalog.Catalog, error) {
	// One mend may bring on another, as a table may have two new parents.
	for done := map[string]bool{}; ; {
		local, err := catalog.ReadSubscriber(ctx, tx, t.subscriptions)
		if err != nil {
			return nil, nil, err
		}
		obstacles, err := t.obstacles(ctx, s, tx, local)
		if err != nil {
			return nil, nil, err
		}
		before := len(done)
		for _, o := range obstacles {
			if !o.mendable(t.group.options) || done[o.Mend] {
				continue
			}
			say(o.Mend + ";")
			if _, err := tx.Exec(ctx, o.Mend); err != nil {
				return nil, nil, fmt.Errorf("%s, and %s failed: %w", o.What, o.Mend, err)
			}
			done[o.Mend] = true
		}
		if len(done) == before {
			return obstacles, local, nil
		}
	}
}

// forbidsCommit reports whether a migration that brings o about is to be refused.
func (n *node) forbidsCommit(o obstacle, local *catalog.Catalog) bool {
	// A new table may well get its key from the next migration.
	lost := o.Cause == reach.NoIdentity && n.parent == nil && streamed(local, o.Table)
	return o.fresh && (o.Severity == reach.Stops || lost)
}
