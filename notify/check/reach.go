package check

import (
	"slices"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/catalog"
)

// audience tells findings who in the real database they reach.
type audience struct {
	database *catalog.Live
	// twins holds the real table behind each OID in the sandbox.
	twins map[uint32]*catalog.Table
}

// address completes a finding about the sandbox's table oid. views are states of
// the sandbox: a table counts as published if it was in any of them.
func (a audience) address(f finding.Finding, oid uint32, views ...*catalog.Catalog) finding.Finding {
	if a.database == nil {
		f.Reach = nil
		return f
	}
	if oid == 0 {
		if f.Reach != nil {
			f.Reach = a.listeners(f.Reach.Publications, false)
		}
		return f
	}
	var publications []string
	add := func(view *catalog.Catalog, table *catalog.Table) {
		if table != nil {
			for _, p := range view.Carrying(table) {
				publications = append(publications, p.Name)
			}
		}
	}
	twin := a.twins[oid]
	add(a.database.Catalog, twin)
	for _, view := range views {
		add(view, view.ByOID(oid))
	}
	slices.Sort(publications)
	f.Reach = a.listeners(slices.Compact(publications), true)
	if twin != nil {
		size := a.database.Size(twin)
		if f.Reach.Bytes = &size.Bytes; size.Rows >= 0 {
			f.Reach.Rows = &size.Rows
		}
	}
	// What a subscriber says that it receives outweighs what --db shows.
	if !f.Reach.Replicated() && !aboutSubscriber(f) {
		f.Severity, f.Downstream = finding.Note, "Nothing replicates this table now."
	}
	return f
}

// listeners finds who reads the publications. With everything set, that takes
// in the slots whose plugin ignores publications and decodes every table.
func (a audience) listeners(publications []string, everything bool) *finding.Reach {
	reach := &finding.Reach{Publications: append([]string{}, publications...), Slots: []string{}, Electric: []string{}}
	general := false
	for _, name := range publications {
		if id, electric := (catalog.Publication{Name: name}).Electric(); electric {
			reach.Electric = append(reach.Electric, id)
		} else {
			general = true
		}
	}
	for _, slot := range a.database.Slots {
		reads := general
		if slot.Plugin != "pgoutput" {
			reads = everything
		} else if slot.Publications != nil {
			reads = len(without(slot.Publications, publications)) < len(slot.Publications)
		}
		if reads {
			reach.Slots = append(reach.Slots, slot.Name)
		}
	}
	return reach
}
