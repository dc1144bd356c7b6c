package live

import (
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
)

// Replicator returns the one of that name, or nil.
func (d *Database) Replicator(name string) *Replicator {
	if i := slices.IndexFunc(d.Replicators, func(r Replicator) bool { return r.Name == name }); i >= 0 {
		return &d.Replicators[i]
	}
	return nil
}

// Unattached returns the roles that an idle slot may be for: those that can replicate and read a
// table, and have no slot. The Deployer is not one, since shapedrop itself needs it to replicate.
func (d *Database) Unattached() []Replicator {
	return slices.DeleteFunc(slices.Clone(d.Replicators), func(r Replicator) bool {
		return r.Name == d.Deployer || len(r.Reads) == 0 || slices.ContainsFunc(d.Slots, func(s Slot) bool { return s.Role == r.Name })
	})
}

// PresumeRoles gives an idle slot the role that it must be for, if only one fits. Postgres shows
// a slot's role only while it is connected, and a verdict should not change when it reconnects.
func (d *Database) PresumeRoles() {
	// Electric's go first, since the owner of its publication can decide between several roles.
	for _, electric := range []bool{true, false} {
		for i, slot := range d.Slots {
			if slot.Role != "" || slices.ContainsFunc(slot.Publications, electricdb.IsPublication) != electric {
				continue
			}
			fit := slices.DeleteFunc(d.Unattached(), func(r Replicator) bool { return !electric && !d.readsSome(r, slot) })
			if electric {
				if owner := d.Replicator(d.owners[slot.Publications[0]]); owner != nil && (owner.Name != d.Deployer || len(fit) == 0) {
					fit = []Replicator{*owner}
				}
			}
			if len(fit) == 1 {
				d.Slots[i].Role, d.Slots[i].Presumed = fit[0].Name, true
			}
		}
	}
}

// readsSome reports whether r can read a table that the slot may be sent.
func (d *Database) readsSome(r Replicator, slot Slot) bool {
	feeds := func(p *catalog.Publication) bool {
		return slices.Contains(slot.Publications, p.Name) || slot.Publications == nil && !electricdb.IsPublication(p.Name)
	}
	return slices.ContainsFunc(d.Tables, func(t *catalog.Table) bool {
		return r.Reads[t.OID] && (slot.DecodesEverything || slices.ContainsFunc(d.Carrying(t), feeds))
	})
}

// ReaderMayEdit is false if a publication's reader is known to lack its owner's rights.
func (d *Database) ReaderMayEdit(publication string) bool {
	return !slices.ContainsFunc(d.Slots, func(slot Slot) bool {
		r := d.Replicator(slot.Role)
		return r != nil && slices.Contains(slot.Publications, publication) && !slices.Contains(r.ActsAs, d.owners[publication])
	})
}

// HasElectric reports whether an Electric syncs the database, whether it is connected or not.
func (d *Database) HasElectric() bool {
	return len(d.Electrics) > 0 || slices.ContainsFunc(d.Publications, func(p *catalog.Publication) bool { return electricdb.IsPublication(p.Name) })
}
