package plan

import (
	"maps"
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// A job is one copy that has to be given the shape of a table upstream.
type job struct {
	relID     uint32
	history   *History
	up, local *catalog.Table
	// recreated means that up is a new table under the copy's name, so columns
	// have nothing but their names in common.
	recreated bool
	// swapped means that a name changes hands. The stream has only names, so
	// nothing in it shows whether a row was meant for the old holder or the new.
	swapped bool
}

// tables finds the copy of each marked table, then drops, detaches and renames.
func (p *planner) tables() map[pg.Name]*job {
	aliases, relIDs := p.pairTables()
	arriving := arrivals(aliases)
	jobs, taken := map[pg.Name]*job{}, map[*catalog.Table]bool{}
	var moving, gone []*alias[pg.Name]
	for _, a := range aliases {
		relID, local, up := relIDs[a], p.Local.Named(a.local), p.Upstream.Named(a.now)
		p.abandoned(relID)
		switch {
		case !a.found:
			p.Copies[relID] = p.Copies[relID] || !a.gone && up.Carried()
			continue
		case a.gone:
			gone = append(gone, a)
		case a.torn && p.Upstream.Named(a.left) == nil:
			p.block(relID, "the subscriber has a table under both the old name %s and the new name %s: "+
				"drop the one that is not the copy", a.left, a.now)
		case !up.Carried() && local.Partition && (up == nil || !up.Partition) && !local.Streamed:
			// Its rows came through its parent, and leave with it.
			p.detach(relID, local)
		case !up.Carried() && (local.Streamed || !local.Partitioned || up == nil || len(up.Children) > 0):
			p.unpublished(relID, local, a.now)
		case local.Streamed && !up.Feeds(p.Local, local):
			p.block(relID, "the rows of %s are now sent under another name, %s, so its copy has stopped following: partition the copy "+
				"as the publisher does, or drop it, or see to publish_via_partition_root", a.now, up.Carriers()[0].Name)
		default:
			p.copies[a.now], moving = local, append(moving, a)
			jobs[a.now] = &job{relID: relID, history: p.Histories[relID], up: up, local: local,
				swapped: a.moves() && (p.Local.Named(a.now) != nil || p.Upstream.Named(a.local) != nil)}
			if local.Partition && p.leftParent(up, local, aliases) {
				p.detach(relID, local)
			}
		}
		p.Copies[relID], taken[local] = true, true
	}
	for _, a := range gone {
		if job := p.bury(relIDs[a], p.Local.Named(a.local), arriving[a.local]); job != nil {
			p.copies[a.local], jobs[a.local] = job.local, job
		}
	}
	renames(moving, func(n pg.Name) pg.Name { return pg.Name{Schema: n.Schema, Table: spareName} },
		func(a *alias[pg.Name], from, to pg.Name) { p.rename(relIDs[a], from, to) })

	for _, up := range p.Upstream.Tables {
		if local := p.Local.Named(up.Name); local != nil && !taken[local] && p.copies[up.Name] == nil {
			p.copies[up.Name] = local
		}
	}
	for _, a := range aliases {
		relID, up := relIDs[a], p.Upstream.Named(a.now)
		switch h := p.Histories[relID]; {
		case a.torn && p.Upstream.Named(a.left) != nil:
			// The old name is another table's now, and may still have this one's rows.
			p.doubt(relID, p.Upstream.Named(a.left))
		case a.gone || a.found || p.copies[a.now] == nil || !up.Feeds(p.Local, p.copies[a.now]):
		case jobs[a.now] == nil:
			// A copy that awaits its refresh is not found by pairing, but needs its columns.
			jobs[a.now] = &job{relID: relID, history: h, up: up, local: p.copies[a.now]}
		default:
			// It has taken the name of a dropped table, and so that table's copy.
			p.know(relID)
			p.doubt(relID, up)
		}
	}
	return jobs
}

func (p *planner) pairTables() ([]*alias[pg.Name], map[*alias[pg.Name]]uint32) {
	var aliases []*alias[pg.Name]
	relIDs, followed := map[*alias[pg.Name]]uint32{}, map[pg.Name]bool{}
	for _, relID := range slices.Sorted(maps.Keys(p.Histories)) {
		h := p.Histories[relID]
		a := &alias[pg.Name]{past: h.Names, gone: true}
		if source := p.Source.Table(relID); source != nil {
			a.now, a.gone = source.Name, false
		}
		for _, name := range h.Names {
			followed[name] = followed[name] || h.followed
		}
		aliases, relIDs[a] = append(aliases, a), relID
	}
	// A table that merely shares a name with one of the publisher's is no copy.
	pair(aliases, func(name pg.Name) bool {
		local := p.Local.Named(name)
		return local.Carried() || local != nil && followed[name]
	}, p.Swap)
	return aliases, relIDs
}

// abandoned looks for a copy that a refresh has taken out of the subscription.
func (p *planner) abandoned(relID uint32) {
	h := p.Histories[relID]
	if h.followed || !slices.ContainsFunc(h.publications, func(name string) bool { return slices.Contains(p.Publications, name) }) {
		return
	}
	for _, name := range h.Names {
		// Nothing shows that it is still the copy, so it is never dropped for them.
		if local := p.Local.Named(name); local != nil && !local.Carried() && !p.Upstream.Named(name).Feeds(p.Local, local) {
			p.Copies[relID] = true
			p.note(relID, "%s is no longer in the subscription, and keeps its old rows: on the subscriber, "+
				"run DROP TABLE %[1]s, or rename it", name)
		}
	}
}

func (p *planner) unpublished(relID uint32, local *catalog.Table, now pg.Name) {
	p.note(relID, "%s is no longer published, so its copy has stopped following: publish it again "+
		"(ALTER PUBLICATION … ADD TABLE %[1]s, or SET LOGGED), or run DROP TABLE %s on the subscriber", now, local.Name)
}

// leftParent reports whether a partition's copy is attached where it no longer
// belongs. A parent that the publisher never had is the subscriber's business.
func (p *planner) leftParent(up, local *catalog.Table, aliases []*alias[pg.Name]) bool {
	i := slices.IndexFunc(aliases, func(a *alias[pg.Name]) bool { return a.found && a.local == local.Parent.Name })
	return i >= 0 && (up.Bound != local.Bound || up.Parent.Name != aliases[i].now)
}

func (p *planner) detach(relID uint32, local *catalog.Table) {
	p.detached[local] = true
	p.step(relID, "ALTER TABLE %s DETACH PARTITION %s", local.Parent.Name, local.Name)
}

// bury deals with the copy of a dropped table. If the name is in use again the
// copy is kept and brought to the new table's shape and rows, so that its grants
// and readers survive, and however late this runs it loses nothing current.
func (p *planner) bury(relID uint32, local *catalog.Table, displaced bool) *job {
	h, up := p.Histories[relID], p.Upstream.Named(local.Name)
	reused := displaced || up.Carried()
	switch {
	case reused && !p.Drop:
		p.needsDrop(relID, "table "+local.String())
	case !displaced && up.Carried() && up.PartitionKey == local.PartitionKey && up.Bound == local.Bound:
		p.Known[relID] = &History{Seen: h.Seen}
		return &job{relID: relID, history: h, up: up, local: local, recreated: true}
	case !reused && p.Source.Named(local.Name) != nil:
		p.unpublished(relID, local, local.Name)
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
		p.step(relID, "ALTER TABLE %s RENAME TO %s", from, ident(to.Table))
	}
	if from.Table = to.Table; from != to {
		p.schema(to.Schema)
		p.step(relID, "ALTER TABLE %s SET SCHEMA %s", from, ident(to.Schema))
	}
}

// know records that the copy of a marked table is called as the table is now.
func (p *planner) know(relID uint32) *History {
	h, source := p.Histories[relID], p.Source.Table(relID)
	known := &History{Names: []pg.Name{source.Name}, Columns: map[int][]string{}, Seen: h.Seen}
	for num := range h.Columns {
		known.Columns[num] = nil
	}
	for _, column := range source.Columns {
		known.Columns[column.Num] = []string{column.Name}
	}
	p.Known[relID] = known
	return known
}
