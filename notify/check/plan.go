package check

import (
	"fmt"
	"maps"
	"slices"
)

// plan divides the migrations into the three runs that check makes of them.
type plan struct {
	// deployed bring the sandbox, empty or restored from a baseline, to where the
	// real database is. merged are neither deployed nor under review.
	deployed, merged, pending []*migration
	// early are the files that a baseline has run, and the real database has not.
	early []*migration
	// basis says in words what makes a migration pending.
	basis string
	// newest is the highest version that is not pending.
	newest int64
}

// divide makes the plan. dumped holds the versions that a baseline records as
// applied, if it has any rows to say so.
func (a *analysis) divide(dumped map[int64]bool) plan {
	applied, where := dumped, "the baseline"
	if a.live != nil {
		applied, where = a.live.Applied, "the database"
	}
	known := a.live != nil || dumped != nil

	p := plan{basis: "all of them, for want of --db, --since or --git-base"}
	pending := func(int64) bool { return true }
	switch {
	case a.Since != nil:
		p.basis = fmt.Sprintf("newer than version %d", *a.Since)
		pending = func(version int64) bool { return version > *a.Since }
	case a.git != nil:
		p.basis, p.newest = "added since "+a.git.ref, highest(a.git.tip)
		pending = func(version int64) bool { return a.git.files[version] == "" }
	case known:
		p.newest = highest(applied)
		p.basis = fmt.Sprintf("%s is at version %d", where, p.newest)
		pending = func(version int64) bool { return !applied[version] }
	}
	for _, m := range a.migrations {
		switch {
		case pending(m.version):
			p.pending = append(p.pending, m)
		case dumped[m.version]:
			if !applied[m.version] {
				p.early = append(p.early, m)
			}
		case known && !applied[m.version]:
			p.merged = append(p.merged, m)
		case a.baseline == nil || dumped != nil:
			// A dump that records no version is taken to have run these.
			p.deployed = append(p.deployed, m)
		}
	}
	return p
}

// highest returns the highest version among the keys, or 0.
func highest[V any](byVersion map[int64]V) int64 {
	return slices.Max(append(slices.Collect(maps.Keys(byVersion)), 0))
}
