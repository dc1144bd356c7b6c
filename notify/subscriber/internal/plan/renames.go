package plan

import "slices"

// An alias is one table, column or label: what it was called, and what the
// publisher calls it now.
type alias[N comparable] struct {
	// id is a table's OID or a column's number, in the migrated database.
	id   uint32
	past []N
	now  N
	// gone means that the publisher has dropped it.
	gone bool

	// local is its name on the subscriber, if found.
	local N
	found bool
	// both means that the subscriber has something under the new name, and also under oldName.
	both    bool
	oldName N
}

func (a *alias[N]) moves() bool { return a.found && !a.gone && a.local != a.now }

// matchNames finds what the subscriber calls each alias. Someone may have made any of the
// renames by hand already, so an alias is taken to be under an old name only if its new name
// is free, or is about to be. Names alone cannot tell whether a swap has been made: with swap
// set, it is taken not to have been.
func matchNames[N comparable](aliases []*alias[N], present func(N) bool, swap bool) {
	holder := map[N]*alias[N]{}
	for _, a := range aliases {
		if i := slices.IndexFunc(a.past, func(name N) bool { return present(name) && holder[name] == nil }); i >= 0 {
			a.local, a.found = a.past[i], true
			holder[a.local] = a
		}
	}
	// free reports whether the new name of a is unused, or will be after other renames and
	// drops.
	free := func(a *alias[N]) bool {
		for at := a; present(at.now); {
			switch at = holder[at.now]; {
			case at == a:
				return swap
			case at != nil && at.gone:
				return true
			case at == nil || !at.moves():
				return false
			}
		}
		return true
	}
	var renamed []*alias[N]
	for _, a := range aliases {
		if !a.gone && present(a.now) && (!a.found && holder[a.now] == nil || a.moves() && !free(a)) {
			renamed = append(renamed, a)
		}
	}
	for _, a := range renamed {
		a.both, a.oldName = a.found, a.local
		a.local, a.found = a.now, true
	}
}

// renames calls rename to put each alias under its new name, in an order in which each name is
// free when it is taken. spare gives a temporary name, to break a cycle.
func renames[N comparable](aliases []*alias[N], spare func(N) N, rename func(a *alias[N], from, to N)) {
	holder := map[N]*alias[N]{}
	for _, a := range aliases {
		if a.moves() {
			holder[a.local] = a
		}
	}
	for _, first := range aliases {
		if !first.moves() || holder[first.local] != first {
			continue
		}
		var chain []*alias[N]
		for a := first; a != nil; a = holder[a.now] {
			delete(holder, a.local)
			chain = append(chain, a)
		}
		from := first.local
		if chain[len(chain)-1].now == first.local {
			from = spare(first.local)
			rename(first, first.local, from)
		}
		for _, a := range slices.Backward(chain[1:]) {
			rename(a, a.local, a.now)
		}
		rename(first, from, first.now)
	}
}

// arrivals returns the names that some alias is about to be renamed to.
func arrivals[N comparable](aliases []*alias[N]) map[N]bool {
	names := map[N]bool{}
	for _, a := range aliases {
		if a.moves() {
			names[a.now] = true
		}
	}
	return names
}

// spareName is held for one statement, while two things swap names.
const spareName = "shapedrop_swap"
