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
	presume := func(fit func(Slot) []Replicator) {
		for i, slot := range d.Slots {
			if slot.Role != "" {
				continue
			}
			if roles := fit(slot); len(roles) == 1 {
				d.Slots[i].Role, d.Slots[i].Presumed = roles[0].Name, true
			}
		}
	}
	electrics := func(slot Slot) bool { return slices.ContainsFunc(slot.Publications, electricdb.IsPublication) }
	// The surest evidence goes first, and takes its role from the later ones: Electric creates its
	// own publication, another reader has grants on what it is sent, and Electric may read anything.
	presume(func(slot Slot) []Replicator {
		return slices.DeleteFunc(slices.Clone(d.Replicators), func(r Replicator) bool {
			return !electrics(slot) || r.Name != d.owners[slot.Publications[0]] || r.Name == d.Deployer && len(d.Unattached()) > 0
		})
	})
	presume(func(slot Slot) []Replicator {
		return slices.DeleteFunc(d.Unattached(), func(r Replicator) bool { return electrics(slot) || !d.readsSome(r, slot) })
	})
	presume(func(slot Slot) []Replicator {
		return slices.DeleteFunc(d.Unattached(), func(Replicator) bool { return !electrics(slot) })
	})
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
