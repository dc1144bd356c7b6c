package check

import (
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/live"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
)

// A finding's severity and advice follow who is downstream:
//
//	what is known                          severity                          advice
//	nothing, for want of --db              the rule's                        for any copy
//	nobody reads the table, or its column  note                              that nobody does
//	somebody does                          the rule's                        for any copy
//	a subscriber may                       also for what only one notices    also for subscribers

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
	if table := t.realTables[oid]; table != nil {
		publications = slices.Clone(t.shapes[table.OID])
	}
	for _, v := range t.versionsOf(oid, before) {
		for _, p := range v.Carrying(v.table) {
			publications = append(publications, p.Name)
		}
	}
	slices.Sort(publications)
	f.Reach = t.consumers(slices.Compact(publications), true)
	if table := t.realTables[oid]; table != nil {
		size := t.live.Size(table)
		if f.Reach.Bytes = &size.Bytes; size.Rows >= 0 {
			f.Reach.Rows = &size.Rows
		}
	}
	// A subscriber that says it receives the table is believed, whatever --db shows.
	if len(f.Reach.Publications)+len(f.Reach.Slots)+len(f.Reach.Electric) == 0 && !needsSubscriber(f.Rule) {
		return unnoticed(f, "Nothing replicates this table now.")
	}
	return f
}

func unnoticed(f finding.Finding, why string) finding.Finding {
	f.Severity, f.Downstream, f.Fix = finding.Note, why, "Nothing, for as long as that holds."
	f.Readers = finding.Readers{}
	return f
}

// tableVersion is a table as one catalog has it.
type tableVersion struct {
	*catalog.Catalog
	table *catalog.Table
}

// versionsOf returns a scratch table as the real database has it, as before does, and as it is now.
func (t *trace) versionsOf(oid uint32, before *catalog.Catalog) []tableVersion {
	versions := []tableVersion{{t.live.Catalog, t.realTables[oid]}, {before, before.Table(oid)}, {t.now, t.now.Table(oid)}}
	// If the real database has it only in schemas that the history does not fill, the deploy chooses those.
	if old := t.start.Table(oid); old != nil && t.realTables[oid] == nil {
		for _, table := range t.live.Tables {
			if table.Table == old.Table && t.start.Named(table.Name) == nil {
				versions = append(versions, tableVersion{t.live.Catalog, table})
			}
		}
	}
	return slices.DeleteFunc(versions, func(v tableVersion) bool { return v.table == nil })
}

// consumers finds who reads the publications. Electric publishes a table whenever a
// client asks for it, so it counts for every table. A slot counts as follows:
//
//	Electric's, or it ignores publications           if the finding is about a table
//	its publications are known                       if one of them is among these
//	otherwise                                        if one of these is not Electric's
func (t *trace) consumers(publications []string, aboutTable bool) *finding.Reach {
	reach := &finding.Reach{Publications: append([]string{}, publications...), Slots: []string{}, Electric: []string{}}
	for _, p := range t.live.Publications {
		if id, electric := strings.CutPrefix(p.Name, electricdb.PublicationPrefix); electric && (aboutTable || slices.Contains(publications, p.Name)) {
			reach.Electric = append(reach.Electric, id)
		}
	}
	for _, slot := range t.live.Slots {
		reads := slices.ContainsFunc(publications, func(name string) bool { return !electricdb.IsPublication(name) })
		if slot.DecodesEverything || aboutTable && slices.ContainsFunc(slot.Publications, electricdb.IsPublication) {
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

// weigh gives a part of a marker the severity that its readers call for.
func (t *trace) weigh(part markerPart) finding.Finding {
	f := t.withConsumers(part.Finding, part.table, t.previous)
	switch {
	case t.deployedTables != nil && !slices.Contains(t.deployedTables, part.table):
		f = unnoticed(f, "The table is created in the same transaction, so nobody has a copy of it.")
	case part.column != nil && t.withheld(part, f.Reach):
		f = unnoticed(f, "Every publication of this table leaves the column out.")
	case part.stopsSubscriber && t.maySubscribe(f):
		f.Severity = finding.Warning
	}
	// It is filled in again for each finding that the part leads to.
	f.Reach = nil
	return f
}

// withheld reports whether column lists keep a part's column from all who read its table.
func (t *trace) withheld(part markerPart, reach *finding.Reach) bool {
	ignoresLists := func(slot live.Slot) bool { return slot.Plugin != "pgoutput" && slices.Contains(reach.Slots, slot.Name) }
	if reach == nil || len(reach.Publications) == 0 || len(reach.Electric) > 0 || slices.ContainsFunc(t.live.Slots, ignoresLists) {
		return false
	}
	for _, v := range t.versionsOf(part.table, t.previous) {
		for _, p := range v.Carrying(v.table) {
			list := p.Members[v.table.OID].ColumnList
			if list == nil || slices.ContainsFunc(v.table.ColumnNames(list), func(name string) bool { return slices.Contains(part.column, name) }) {
				return false
			}
		}
	}
	return true
}

// maySubscribe reports whether a native subscriber may read what a finding is about.
// Postgres does not record what reads a slot, so any that is not known for another's counts.
func (a *analysis) maySubscribe(f finding.Finding) bool {
	if a.live == nil || needsSubscriber(f.Rule) {
		return len(a.subscribers) > 0
	}
	published := f.Reach == nil || slices.ContainsFunc(f.Reach.Publications, func(name string) bool { return !electricdb.IsPublication(name) })
	return published && len(a.subscribers) > 0 || slices.ContainsFunc(a.live.Slots, func(slot live.Slot) bool {
		return slot.Kind == mend.UnknownSlot && (f.Reach == nil || slices.Contains(f.Reach.Slots, slot.Name))
	})
}

// advise words the advice that a finding has from its rule for the readers that exist,
// and for the command that deploys the tool's migrations.
func (a *analysis) advise(f finding.Finding) finding.Finding {
	about, _ := f.Rule.About()
	fitted := about.For(a.maySubscribe(f), a.tool.Native)
	if f.Downstream == about.Downstream {
		f.Downstream = fitted.Downstream
	}
	if f.Fix == about.Fix {
		f.Fix = fitted.Fix
	}
	return f
}
