package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// plan divides the migrations by when check runs them.
type plan struct {
	// deployed bring the scratch database, empty or restored from a baseline, to where
	// the real one is. merged are neither deployed nor under review.
	deployed, merged, pending []*migration
	// onlyInBaseline are the files that a baseline has run, and the real database has not.
	onlyInBaseline []*migration
	// basis says in words what makes a migration pending.
	basis string
	// newest is the highest version that is not pending, or "".
	newest string
}

// makePlan takes the versions that a baseline records as applied. A dump without
// rows records none.
func (a *analysis) makePlan(dumped map[string]bool) plan {
	applied, where := dumped, "the baseline"
	if a.live != nil {
		applied, where = a.applied, "the database"
	}
	known := a.live != nil || len(dumped) > 0

	p := plan{basis: "all of them, for want of --db, --since or --git-base"}
	pending := func(string) bool { return true }
	switch {
	case a.Since != "":
		p.basis = "newer than version " + a.Since
		pending = func(version string) bool { return a.Source.Compare(version, a.Since) > 0 }
	case a.git != nil:
		p.basis, p.newest = "added since "+a.git.ref, highest(a.Source, a.git.tip)
		pending = func(version string) bool { return a.git.files[version] == "" }
	case known:
		p.newest = highest(a.Source, applied)
		p.basis = fmt.Sprintf("%s is at version %s", where, cmp.Or(p.newest, "0"))
		pending = func(version string) bool { return !applied[version] }
	}
	for _, m := range a.migrations {
		switch {
		case pending(m.Version):
			p.pending = append(p.pending, m)
		case dumped[m.Version]:
			if !applied[m.Version] {
				p.onlyInBaseline = append(p.onlyInBaseline, m)
			}
		case known && !applied[m.Version]:
			p.merged = append(p.merged, m)
		case a.baseline == nil || len(dumped) > 0:
			// A dump that records no version is taken to have run all the older files.
			p.deployed = append(p.deployed, m)
		}
	}
	return p
}

// highest returns the highest version among the keys, or "".
func highest[V any](source Source, byVersion map[string]V) string {
	return slices.MaxFunc(append(slices.Collect(maps.Keys(byVersion)), ""), source.Compare)
}
