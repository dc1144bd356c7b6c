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
	// useSaved is set it has none, and any saved for it apply.
	limits   limits
	useSaved bool
}

// plan compares the catalog with how it was, and decides. It asks no database.
func (u *upkeep) plan(now tables) []step {
	// Ancestors go first, since listing one covers its partitions.
	ordered := slices.SortedFunc(maps.Values(now), func(a, b *table) int {
		return cmp.Or(cmp.Compare(len(a.Lineage()), len(b.Lineage())), cmp.Compare(a.Label, b.Label))
	})
	predecessors := map[string]*table{}
	listedPartitions := map[uint32]*table{}
	for _, t := range u.before {
		if len(t.listings) > 0 {
			predecessors[t.Label] = t
		}
	}
	for _, t := range ordered {
		if t.Partition && len(t.listings) > 0 {
			listedPartitions[t.root()] = t
		}
	}

	var steps []step
	for _, t := range ordered {
		s, ok := u.decide(now, t, predecessors[t.Label], listedPartitions[t.root()])
		if !ok {
			continue
		}
		s.table, s.Table = t, t.Label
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
// name, and sibling is a listed partition in its tree. Either may be nil. The
// table of rules is in docs/publications.md.
func (u *upkeep) decide(now tables, t, predecessor, sibling *table) (step, bool) {
	was := u.before[t.OID]
	if len(t.listings) > 0 {
		return u.moveByKey(was, t)
	}
	if t.Unlogged || now.listedAbove(t) != nil {
		return step{}, false
	}
	join := func(reason string, like *table) (step, bool) {
		s := step{Change: Change{To: u.publicationFor(t.keyed()), Reason: reason}, useSaved: true}
		if !t.Owned {
			// Another session's doing, most likely, and no reason to fail.
			s.To, s.Reason = "", reason+" and belongs to another role"
		} else if s.To == "" && t.keyed() {
			s.Reason += " and has a key"
		} else if s.To == "" {
			s.Reason += " and has no key"
		}
		if like != nil {
			s.limits, s.useSaved = like.listings[0].limits, false
		}
		return s, true
	}

	if unlisted, ok := u.unlisted[t.OID]; ok && (was == nil || len(was.listings) > 0) {
		// If taking it out was rolled back, the table is still listed.
		return join("is logged again", &table{listings: []listing{unlisted}})
	}
	if was != nil && len(was.listings) == 0 {
		above := u.before.listedAbove(was)
		if above != nil && u.covers(above.Schema) && !slices.Contains(now.ancestors(t), now[above.OID]) {
			return join("was detached", above)
		}
	}
	// A partition goes with its root, unless partitions are listed one by one.
	if t.Partition && sibling == nil || !u.covers(t.Schema) {
		return step{}, false
	}
	switch {
	case was == nil && predecessor != nil:
		return join("was recreated", predecessor)
	case was == nil && t.Partition:
		return join("is a new partition", sibling)
	case was == nil && sibling != nil:
		return step{}, false // the migration has listed its partitions
	case was == nil:
		return join("is new", nil)
	case len(was.listings) > 0:
		return step{}, false // the migration has taken it out
	case predecessor != nil:
		return join("took the name of a published table", predecessor)
	case !u.covers(was.Schema):
		return join("moved into the schema", nil)
	case was.Unlogged:
		return join("is logged", nil)
	case u.publicationFor(was.keyed()) == "" && u.publicationFor(t.keyed()) != "":
		return join(keyReason(t), nil)
	}
	return step{}, false
}

// moveByKey moves a listed table whose key came or went. A listing that the
// migration made itself is left alone.
func (u *upkeep) moveByKey(was, t *table) (step, bool) {
	if was == nil || was.keyed() == t.keyed() || !u.covers(t.Schema) {
		return step{}, false
	}
	from := u.publicationFor(was.keyed())
	_, before := was.listedIn(from)
	current, still := t.listedIn(from)
	// With nowhere better to go, publishing its inserts is still harmless.
	if !before || !still || t.keyed() && u.Publication == "" {
		return step{}, false
	}
	return step{Change: Change{From: from, To: u.publicationFor(t.keyed()), Reason: keyReason(t)}, limits: current.limits}, true
}

// publicationFor is the publication for a table with or without a key. It may be empty.
func (o Options) publicationFor(keyed bool) string {
	if keyed {
		return o.Publication
	}
	return o.InsertOnly
}

func keyReason(t *table) string {
	if t.keyed() {
		return "gained a key"
	}
	return "lost its key"
}
