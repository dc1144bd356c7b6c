package plan

import (
	"maps"
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// A tableCopy is a table on the subscriber that has to be given the shape of one upstream.
type tableCopy struct {
	relID     uint32
	history   *History
	up, local *catalog.Table
	// recreated means that up is a new table under the copy's name, so columns
	// have nothing but their names in common.
	recreated bool
	// swapped means that a name passes from one table or column to another. The stream has
	// only names, so it does not show which of the two a row was meant for.
	swapped bool
}

// tables finds the copy of each marked table, and plans its drop, detach or rename. It returns
// the copies whose columns are to be planned, by their new names.
func (p *planner) tables() map[pg.Name]*tableCopy {
	aliases := p.matchTables()
	arriving := arrivals(aliases)
	toAlter, taken := map[pg.Name]*tableCopy{}, map[*catalog.Table]bool{}
	var moving, gone []*alias[pg.Name]
	for _, a := range aliases {
		relID, local, up := a.id, p.Local.Named(a.local), p.Upstream.Named(a.now)
		p.reportUnsubscribed(relID)
		switch {
		case !a.found:
			p.Copies[relID] = p.Copies[relID] || !a.gone && up.Carried()
			continue
		case a.gone:
			gone = append(gone, a)
		case a.both && p.Upstream.Named(a.oldName) == nil:
			p.block(relID, "the subscriber has a table under both the old name %s and the new name %s: "+
				"drop the one that is not the copy", a.oldName, a.now)
		case !up.Carried() && local.Partition && (up == nil || !up.Partition) && !local.Streamed:
			// It was sent only as a part of its parent, which it has left.
			p.detach(relID, local)
		case !up.Carried() && (local.Streamed || !local.Partitioned || up == nil || len(up.Children) > 0):
			p.reportUnpublished(relID, local, a.now)
		case local.Streamed && !up.Feeds(p.Local, local):
			p.block(relID, "the rows of %s are now sent under another name, %s, so its copy has stopped following: partition the copy "+
				"as the publisher does, or drop it, or see to publish_via_partition_root", a.now, up.Carriers()[0].Name)
		default:
			p.copies[a.now], moving = local, append(moving, a)
			toAlter[a.now] = &tableCopy{relID: relID, history: p.Histories[relID], up: up, local: local,
				swapped: a.moves() && (p.Local.Named(a.now) != nil || p.Upstream.Named(a.local) != nil)}
			if local.Partition && p.leftParent(up, local, aliases) {
				p.detach(relID, local)
			}
		}
		p.Copies[relID], taken[local] = true, true
	}
	for _, a := range gone {
		if c := p.dropOrReuse(a.id, p.Local.Named(a.local), arriving[a.local]); c != nil {
			p.copies[a.local], toAlter[a.local] = c.local, c
		}
	}
	renames(moving, func(n pg.Name) pg.Name { return pg.Name{Schema: n.Schema, Table: spareName} },
		func(a *alias[pg.Name], from, to pg.Name) { p.rename(a.id, from, to) })

	for _, up := range p.Upstream.Tables {
		if local := p.Local.Named(up.Name); local != nil && !taken[local] && p.copies[up.Name] == nil {
			p.copies[up.Name] = local
		}
	}
	for _, a := range aliases {
		relID, up := a.id, p.Upstream.Named(a.now)
		switch h := p.Histories[relID]; {
		case a.both && p.Upstream.Named(a.oldName) != nil:
			// The old name is another table's now, and may still have this one's rows.
			p.markStale(relID, p.Upstream.Named(a.oldName))
		case a.gone || a.found || p.copies[a.now] == nil || !up.Feeds(p.Local, p.copies[a.now]):
		case toAlter[a.now] == nil:
			// matchTables misses a copy that is not subscribed yet, which still needs its columns.
			toAlter[a.now] = &tableCopy{relID: relID, history: h, up: up, local: p.copies[a.now]}
		default:
			// It has taken the name of a dropped table, and so that table's copy.
			p.recordNames(relID)
			p.markStale(relID, up)
		}
	}
	return toAlter
}

// matchTables finds the subscriber's name for each marked table.
func (p *planner) matchTables() (aliases []*alias[pg.Name]) {
	wasCopy := map[pg.Name]bool{}
	for _, relID := range slices.Sorted(maps.Keys(p.Histories)) {
		h := p.Histories[relID]
		a := &alias[pg.Name]{id: relID, past: h.Names, gone: true}
		if source := p.Source.Table(relID); source != nil {
			a.now, a.gone = source.Name, false
		}
		for _, name := range h.Names {
			wasCopy[name] = wasCopy[name] || h.wasCopy
		}
		aliases = append(aliases, a)
	}
	// A table that merely shares a name with one of the publisher's is no copy.
	matchNames(aliases, func(name pg.Name) bool {
		local := p.Local.Named(name)
		return local.Carried() || local != nil && wasCopy[name]
	}, p.Swap)
	return aliases
}

// reportUnsubscribed reports a copy that a refresh has taken out of the subscription.
func (p *planner) reportUnsubscribed(relID uint32) {
	h := p.Histories[relID]
	if h.wasCopy || !slices.ContainsFunc(h.publications, func(name string) bool { return slices.Contains(p.Publications, name) }) {
		return
	}
	for _, name := range h.Names {
		// Only its name suggests that it is the copy, which is too little to drop it on.
		if local := p.Local.Named(name); local != nil && !local.Carried() && !p.Upstream.Named(name).Feeds(p.Local, local) {
			p.Copies[relID] = true
			p.report(relID, "%s is no longer in the subscription, and keeps its old rows: on the subscriber, "+
				"run DROP TABLE %[1]s, or rename it", name)
		}
	}
}

func (p *planner) reportUnpublished(relID uint32, local *catalog.Table, now pg.Name) {
	p.report(relID, "%s is no longer published, so its copy has stopped following: publish it again "+
		"(ALTER PUBLICATION … ADD TABLE %[1]s, or SET LOGGED), or run DROP TABLE %s on the subscriber", now, local.Name)
}

// leftParent reports whether a partition's copy is attached where the publisher's no longer
// is. A parent that only the subscriber has is left alone.
func (p *planner) leftParent(up, local *catalog.Table, aliases []*alias[pg.Name]) bool {
	i := slices.IndexFunc(aliases, func(a *alias[pg.Name]) bool { return a.found && a.local == local.Parent.Name })
	return i >= 0 && (up.Bound != local.Bound || up.Parent.Name != aliases[i].now)
}

func (p *planner) detach(relID uint32, local *catalog.Table) {
	p.detached[local] = true
	p.step(relID, "ALTER TABLE %s DETACH PARTITION %s", local.Parent.Name, local.Name)
}

// dropOrReuse plans for the copy of a table that the publisher has dropped. displaced means
// that another copy is about to be renamed to its name. The first case that fits decides:
//
//	its name is used again, and Drop is off    the plan is blocked
//	a new table has its name and partitioning  it is reused and returned, so its grants and views survive
//	an unpublished table has its name          it is reported
//	Drop is on                                 it is dropped
//	otherwise                                  it is kept
func (p *planner) dropOrReuse(relID uint32, local *catalog.Table, displaced bool) *tableCopy {
	h, up := p.Histories[relID], p.Upstream.Named(local.Name)
	reused := displaced || up.Carried()
	switch {
	case reused && !p.Drop:
		p.needsDrop(relID, "table "+local.String())
	case !displaced && up.Carried() && up.PartitionKey == local.PartitionKey && up.Bound == local.Bound:
		p.Known[relID] = &History{Seen: h.Seen}
		return &tableCopy{relID: relID, history: h, up: up, local: local, recreated: true}
	case !reused && p.Source.Named(local.Name) != nil:
		p.reportUnpublished(relID, local, local.Name)
	case p.Drop:
		p.Known[relID], p.dropped[local] = &History{Seen: h.Seen}, true
		step := p.step(relID, "DROP TABLE IF EXISTS %s", local.Name)
		step.drop, step.Destructive = &local.Name, true
	default:
		p.Known[relID] = &History{Names: []pg.Name{local.Name}, Columns: h.Columns, Seen: h.Seen}
	}
	return nil
}

func (p *planner) rename(relID uint32, from, to pg.Name) {
	if from.Table != to.Table {
		p.step(relID, "ALTER TABLE %s RENAME TO %s", from, pg.Ident(to.Table))
	}
	if from.Table = to.Table; from != to {
		p.schema(to.Schema)
		p.step(relID, "ALTER TABLE %s SET SCHEMA %s", from, pg.Ident(to.Schema))
	}
}

// recordNames records that, after the steps, a marked table's copy and its columns have the
// names that the publisher's have now.
func (p *planner) recordNames(relID uint32) {
	h, source := p.Histories[relID], p.Source.Table(relID)
	known := &History{Names: []pg.Name{source.Name}, Columns: map[int][]string{}, Seen: h.Seen}
	for num := range h.Columns {
		known.Columns[num] = nil
	}
	for _, column := range source.Columns {
		known.Columns[column.Num] = []string{column.Name}
	}
	p.Known[relID] = known
}
