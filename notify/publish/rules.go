package publish

import (
	"cmp"
	"maps"
	"slices"
)

// step is one table's move.
type step struct {
	Change
	table *table
	// limits are the table's own, or those of what it takes the place of. If
	// recall is set it has none, and any remembered for it apply.
	limits limits
	recall bool
}

// plan compares the catalog with how it was, and decides. It asks no database.
func (u *upkeep) plan(now catalog) []step {
	// Ancestors go first, since listing one covers its partitions.
	depth := func(t *table) (n int) {
		for ; now[t.parent] != nil; t = now[t.parent] {
			n++
		}
		return n
	}
	tables := slices.SortedFunc(maps.Values(now), func(a, b *table) int {
		return cmp.Or(cmp.Compare(depth(a), depth(b)), cmp.Compare(a.name, b.name))
	})
	predecessors := map[string]*table{}
	piecemeal := map[uint32]*table{}
	for _, t := range u.before {
		if len(t.listings) > 0 {
			predecessors[t.name] = t
		}
	}
	for _, t := range tables {
		if t.parent != 0 && len(t.listings) > 0 {
			piecemeal[now.root(t).oid] = t
		}
	}

	var steps []step
	for _, t := range tables {
		s, ok := u.decide(now, t, predecessors[t.name], piecemeal[now.root(t).oid])
		if !ok {
			continue
		}
		s.table, s.Table = t, t.name
		t.listings = slices.DeleteFunc(t.listings, func(l listing) bool { return l.publication == s.From })
		if _, listed := t.listedIn(s.To); listed {
			s.To = ""
		} else if s.To != "" {
			t.listings = append(t.listings, listing{s.To, s.limits})
		}
		steps = append(steps, s)
	}
	return steps
}

// decide says what to do about t. predecessor is the listed table that had its
// name, and sibling is a listed partition in its tree. Either may be nil.
func (u *upkeep) decide(now catalog, t, predecessor, sibling *table) (step, bool) {
	was := u.before[t.oid]
	if len(t.listings) > 0 {
		return u.follow(was, t)
	}
	if !t.logged || now.listedAbove(t) != nil {
		return step{}, false
	}
	join := func(reason string, like *table) (step, bool) {
		s := step{Change: Change{To: u.home(t.keyed), Reason: reason}, recall: true}
		if !t.owned {
			// Another session's doing, most likely, and no reason to fail.
			s.To, s.Reason = "", reason+" and belongs to another role"
		} else if s.To == "" && t.keyed {
			s.Reason += " and has a key"
		} else if s.To == "" {
			s.Reason += " and has no key"
		}
		if like != nil {
			s.limits, s.recall = like.listings[0].limits, false
		}
		return s, true
	}

	if lifted, ok := u.lifted[t.oid]; ok && (was == nil || len(was.listings) > 0) {
		// If the lifting was rolled back, the table is still listed.
		return join("is logged again", &table{listings: []listing{lifted}})
	}
	if was != nil && len(was.listings) == 0 {
		above := u.before.listedAbove(was)
		if above != nil && u.covers(above.schema) && !now.isUnder(t, above.oid) {
			return join("was detached", above)
		}
	}
	// A partition goes with its root, unless partitions are listed one by one.
	if t.parent != 0 && sibling == nil || !u.covers(t.schema) {
		return step{}, false
	}
	switch {
	case was == nil && predecessor != nil:
		return join("was recreated", predecessor)
	case was == nil && t.parent != 0:
		return join("is a new partition", sibling)
	case was == nil && sibling != nil:
		return step{}, false // the migration has listed its partitions
	case was == nil:
		return join("is new", nil)
	case len(was.listings) > 0:
		return step{}, false // the migration has taken it out
	case predecessor != nil:
		return join("took the name of a published table", predecessor)
	case !u.covers(was.schema):
		return join("moved into the schema", nil)
	case !was.logged:
		return join("is logged", nil)
	case u.home(was.keyed) == "" && u.home(t.keyed) != "":
		return join(keyReason(t), nil)
	}
	return step{}, false
}

// follow moves a listed table whose key came or went. A listing that the
// migration made itself is left alone.
func (u *upkeep) follow(was, t *table) (step, bool) {
	if was == nil || was.keyed == t.keyed || !u.covers(t.schema) {
		return step{}, false
	}
	from := u.home(was.keyed)
	_, before := was.listedIn(from)
	current, still := t.listedIn(from)
	// With nowhere better to go, publishing its inserts is still harmless.
	if !before || !still || t.keyed && u.Publication == "" {
		return step{}, false
	}
	return step{Change: Change{From: from, To: u.home(t.keyed), Reason: keyReason(t)}, limits: current.limits}, true
}

// home is the publication for a table with or without a key. It may be empty.
func (o Options) home(keyed bool) string {
	if keyed {
		return o.Publication
	}
	return o.InsertOnly
}

func keyReason(t *table) string {
	if t.keyed {
		return "gained a key"
	}
	return "lost its key"
}

func (c catalog) isUnder(t *table, ancestor uint32) bool {
	for above := c[t.parent]; above != nil; above = c[above.parent] {
		if above.oid == ancestor {
			return true
		}
	}
	return false
}
