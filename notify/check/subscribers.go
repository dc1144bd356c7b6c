package check

import (
	"slices"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

func aboutSubscriber(f finding.Finding) bool {
	return f.Rule == finding.SubscriberMissingTable || f.Rule == finding.SubscriberMissingColumn
}

func subscriberHazards(start, now *catalog.Catalog, subscriber *catalog.Subscriber) (found []symptom) {
	for _, table := range now.Tables {
		columns, sent := sentTo(start, now, subscriber, table)
		if !sent {
			continue
		}
		theirs := subscriber.ByName(table.Name)
		if theirs == nil {
			found = append(found, tableSymptom(table, subscriber.Label+table.SQL(),
				finding.New(finding.SubscriberMissingTable, "subscriber %s has no table %s", subscriber.Label, spell(table))))
			continue
		}
		for _, name := range columns {
			format := "subscriber %s has no column %s in %s"
			if column, exists := theirs.Column(name); column.Generated {
				format = "subscriber %s generates column %s of %s, and so cannot receive it"
			} else if exists {
				continue
			}
			found = append(found, tableSymptom(table, subscriber.Label+display.Name(name),
				finding.New(finding.SubscriberMissingColumn, format, subscriber.Label, display.Name(name), spell(table))))
		}
	}
	return found
}

// sentTo reports whether changes reach the subscriber under the table's name,
// and with which columns.
func sentTo(start, now *catalog.Catalog, subscriber *catalog.Subscriber, table *catalog.Table) (columns []string, sent bool) {
	for _, subscription := range subscriber.Subscriptions {
		for _, name := range subscription.Publications {
			p, known := now.Publication(name)
			if _, was := start.Publication(name); !known && !was {
				// Without --db, a publication made by hand is known only by
				// the tables that the subscriber gets from it.
				if old := start.ByOID(table.OID); old == nil || !slices.Contains(subscription.Tables, old.Name) {
					continue
				}
			} else if now.SentAs(p, table) != table || table.Partitioned && !p.ViaRoot {
				continue
			}
			columns, sent = append(columns, without(p.Sends(table), columns)...), true
		}
	}
	return columns, sent
}

// streaming keeps what subscribers lack now of the tables that are written. A
// row that they cannot apply stops them, even if a later statement takes the
// table or the column away again.
func (t *trace) streaming(written func(table *catalog.Table, cause *place) bool) {
	for _, hazard := range t.hazards {
		if !aboutSubscriber(hazard.Finding) || slices.ContainsFunc(t.streamed, hazard.same) {
			continue
		}
		if written(t.now.ByOID(hazard.table), t.hazardsBy.first(hazard.key)) {
			hazard.Message += ", which exists only for a while, but long enough for a row to be streamed"
			hazard.Finding = t.locate(hazard)
			t.streamed = append(t.streamed, hazard)
		}
	}
}

// mayWrite reports whether a statement is of a kind that writes rows.
func mayWrite(s sqltext.Statement) bool {
	return s.Starts("insert|update|delete|merge|copy|truncate") || runsCode(s) || s.Starts("create table") && s.Has("as")
}

// writes reports whether a statement may write rows of the table. The sandbox
// cannot show that, since it lacks the rows that would be copied.
func (t *trace) writes(s sqltext.Statement, table *catalog.Table) bool {
	if table == nil || !mayWrite(s) {
		return false
	}
	// Code may write to any table, and a parent's rows are its children's.
	return callsCode(s) ||
		s.NamesAfter(table.Schema, table.Table, "into|update|copy|truncate|table", "delete from", "table if not exists") ||
		slices.ContainsFunc(table.Parents, func(parent uint32) bool { return t.writes(s, t.now.ByOID(parent)) })
}
