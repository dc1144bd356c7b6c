package check

import (
	"slices"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/live"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

func aboutSubscriber(f finding.Finding) bool {
	return f.Rule == finding.SubscriberMissingTable || f.Rule == finding.SubscriberMissingColumn
}

func subscriberHazards(start, now *catalog.Catalog, subscriber *live.Subscriber) (found []effect) {
	for _, table := range now.Tables {
		columns, sent := sentTo(start, now, subscriber, table)
		if !sent {
			continue
		}
		theirs := subscriber.Named(table.Name)
		if theirs == nil {
			found = append(found, tableEffect(table, subscriber.Label+table.String(),
				newFinding(finding.SubscriberMissingTable, "subscriber %s has no table %s", subscriber.Label, displayName(table))))
			continue
		}
		for _, name := range columns {
			format := "subscriber %s has no column %s in %s"
			if column := theirs.Column(name); column != nil && column.Generated {
				format = "subscriber %s generates column %s of %s, and so cannot receive it"
			} else if column != nil {
				continue
			}
			found = append(found, tableEffect(table, subscriber.Label+display.Name(name),
				newFinding(finding.SubscriberMissingColumn, format, subscriber.Label, display.Name(name), displayName(table))))
		}
	}
	return found
}

// sentTo reports whether changes reach the subscriber under the table's name,
// and with which columns.
func sentTo(start, now *catalog.Catalog, subscriber *live.Subscriber, table *catalog.Table) (columns []string, sent bool) {
	for _, subscription := range subscriber.Subscriptions {
		for _, name := range subscription.Publications {
			p := now.Publication(name)
			if p == nil && start.Publication(name) == nil {
				// Without --db, a publication made by hand is known only by
				// the tables that the subscriber gets from it.
				old := start.Table(table.OID)
				if old == nil || !slices.ContainsFunc(subscriber.Received[subscription.OID], func(t catalog.Subscribed) bool { return t.Name == old.Name }) {
					continue
				}
				p = &catalog.Publication{}
			} else if p == nil || table.Unlogged || !p.Lists(table) {
				continue
			}
			columns, sent = append(columns, without(p.Sends(table), columns)...), true
		}
	}
	return columns, sent
}

// keepStreamed keeps the subscribers' hazards on tables that are being written. A
// row that they cannot apply stops them, even if a later statement takes the
// table or the column away again.
func (t *trace) keepStreamed(written func(table *catalog.Table, cause *statement) bool) {
	for _, hazard := range t.hazards {
		if !aboutSubscriber(hazard.Finding) || slices.ContainsFunc(t.streamed, hazard.same) {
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
