package check

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/live"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/reach"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

func needsSubscriber(rule finding.Rule) bool {
	return slices.Contains([]finding.Rule{finding.SubscriberMissingTable, finding.SubscriberMissingColumn,
		finding.SubscriberMissingLabel, finding.SubscriberConstraint, finding.SubscriberObstacle}, rule)
}

// subscriberHazards holds the scratch database, in the publisher's stead, against a subscriber.
func (t *trace) subscriberHazards(ctx context.Context, conn *pgx.Conn, subscriber *live.Subscriber) (found []effect, err error) {
	publisher := reach.End{Catalog: t.seenBy(subscriber), DB: conn}
	// publisherHazards knows nothing of a publication that only this subscriber shows.
	if len(publisher.Publications) > len(t.now.Publications) {
		found = t.hazardsOf(reach.Publisher{Catalog: publisher.Catalog})
	}
	unlogged := func(name pg.Name) bool { return publisher.Named(name).Unlogged }
	for _, table := range publisher.Tables {
		if table.Streamed && !table.Unlogged && subscriber.Named(table.Name) == nil {
			found = append(found, tableEffect(table, subscriber.Label+table.String(),
				newFinding(finding.SubscriberMissingTable, "subscriber %s has no table %s", subscriber.Label, displayName(table))))
		}
	}
	report, err := reach.Check(ctx, reach.Ends{Source: publisher, Upstream: publisher, Local: subscriber.End}, unlogged)
	for _, o := range report.Obstacles {
		// hazardsOf has these, whoever subscribes.
		if o.Kind != reach.Refused && o.Kind != reach.UnpublishedChild {
			found = append(found, tableEffect(publisher.Named(o.Table), subscriber.Label+" "+o.Key, subscriberFinding(subscriber, o)))
		}
	}
	return found, err
}

func subscriberFinding(subscriber *live.Subscriber, o reach.Obstacle) finding.Finding {
	f := newFinding(cmp.Or(obstacleRules[o.Kind], finding.SubscriberObstacle), "subscriber %s: %s", subscriber.Label, o.What)
	if f.Fix = sentence(o.Fix); o.Kind == reach.NoColumn || o.Kind == reach.NoLabel {
		f.Fix = sentence("deploy with --subscriber and --repair, or first, " + o.Fix)
	}
	if o.Severity != reach.Stops {
		f.Severity = finding.Warning
	}
	return f
}

// seenBy returns t.now as the subscriber's subscriptions see it.
func (t *trace) seenBy(subscriber *live.Subscriber) *catalog.Catalog {
	c := t.now.Clone()
	c.Publications = slices.Clone(c.Publications)
	for _, subscription := range subscriber.Subscriptions {
		for _, name := range subscription.Publications {
			if c.Publication(name) != nil || t.start.Publication(name) != nil {
				continue
			}
			// Without --db, a publication made by hand is known only by the tables that
			// the subscriber gets from it.
			p := &catalog.Publication{Name: name, ViaRoot: true, Members: map[uint32]catalog.Member{},
				Operations: catalog.Operations{Insert: true, Update: true, Delete: true, Truncate: true}}
			for _, old := range t.start.Tables {
				if theirs := subscriber.Named(old.Name); theirs != nil && theirs.Via.OID == subscription.OID {
					p.Members[old.OID] = catalog.Member{}
				}
			}
			c.Publications = append(c.Publications, p)
		}
	}
	c.Subscribe(subscriber.Subscriptions)
	return c
}

// keepStreamed keeps the subscribers' hazards on tables that are being written. A
// row that they cannot apply stops them, even if a later statement takes the
// table or the column away again.
func (t *trace) keepStreamed(written func(table *catalog.Table, cause *statement) bool) {
	for _, hazard := range t.hazards {
		anyRowStops := hazard.Rule == finding.SubscriberMissingTable || hazard.Rule == finding.SubscriberMissingColumn
		if !anyRowStops || slices.ContainsFunc(t.streamed, hazard.same) {
			continue
		}
		if written(t.now.Table(hazard.table), t.hazardsBy.first(hazard.key)) {
			hazard.Message += ", which exists only for a while, but long enough for a row to be streamed"
			hazard.Finding = t.hazardFinding(hazard)
			t.streamed = append(t.streamed, hazard)
		}
	}
}

// mayWrite reports whether a statement is of a kind that writes rows.
func mayWrite(s sqltext.Statement) bool {
	return s.Starts("insert|update|delete|merge|copy|truncate") || runsCode(s) || s.Starts("create table") && s.Has("as")
}

// writes reports whether a statement may write rows of the table. The scratch
// database cannot show that, since it lacks the rows that would be copied.
func (t *trace) writes(s sqltext.Statement, table *catalog.Table) bool {
	if table == nil || !mayWrite(s) {
		return false
	}
	// Code may write to any table, and a parent's rows are its children's.
	return callsCode(s) ||
		s.NamesAfter(table.Schema, table.Table, "into|update|copy|truncate|table", "delete from", "table if not exists") ||
		slices.ContainsFunc(t.now.Parents(table), func(parent *catalog.Table) bool { return t.writes(s, parent) })
}
