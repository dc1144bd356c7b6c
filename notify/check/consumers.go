package check

import (
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
)

// withConsumers adds to a finding who in the real database reads its table, and
// lowers it to a note if nobody does. oid is the scratch table's, or 0. The table
// counts as published if it is so in the real database, in before, or now.
func (t *trace) withConsumers(f finding.Finding, oid uint32, before *catalog.Catalog) finding.Finding {
	if t.live == nil {
		f.Reach = nil
		return f
	}
	if oid == 0 {
		if f.Reach != nil {
			f.Reach = t.consumers(f.Reach.Publications, false)
		}
		return f
	}
	var publications []string
	add := func(c *catalog.Catalog, table *catalog.Table) {
		if table != nil {
			for _, p := range c.Carrying(table) {
				publications = append(publications, p.Name)
			}
		}
	}
	add(t.live.Catalog, t.realTables[oid])
	add(before, before.Table(oid))
	add(t.now, t.now.Table(oid))
	slices.Sort(publications)
	f.Reach = t.consumers(slices.Compact(publications), true)
	if table := t.realTables[oid]; table != nil {
		size := t.live.Size(table)
		if f.Reach.Bytes = &size.Bytes; size.Rows >= 0 {
			f.Reach.Rows = &size.Rows
		}
	}
	// A subscriber that says it receives the table is believed, whatever --db shows.
	if len(f.Reach.Publications)+len(f.Reach.Slots) == 0 && !aboutSubscriber(f) {
		f.Severity, f.Downstream = finding.Note, "Nothing replicates this table now."
	}
	return f
}

// consumers finds who reads the publications. A slot counts as follows:
//
//	its plugin ignores publications   if the finding is about a table
//	its publications are known        if one of them is among these
//	otherwise                         if one of these is not Electric's
func (t *trace) consumers(publications []string, aboutTable bool) *finding.Reach {
	reach := &finding.Reach{Publications: append([]string{}, publications...), Slots: []string{}, Electric: []string{}}
	for _, name := range publications {
		if id, electric := strings.CutPrefix(name, electricdb.PublicationPrefix); electric {
			reach.Electric = append(reach.Electric, id)
		}
	}
	for _, slot := range t.live.Slots {
		reads := len(reach.Electric) < len(publications)
		if slot.DecodesEverything() {
			reads = aboutTable
		} else if slot.Publications != nil {
			reads = len(without(slot.Publications, publications)) < len(slot.Publications)
		}
		if reads {
			reach.Slots = append(reach.Slots, slot.Name)
		}
	}
	return reach
}
