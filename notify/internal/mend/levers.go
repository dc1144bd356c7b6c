package mend

import (
	"maps"
	"slices"
)

// Lever is a way to put a copy right. Each mends all that the ones before it do.
type Lever int

const (
	// Nothing is for a change that leaves the copy right, or that its reader follows by itself.
	Nothing Lever = iota
	// Restream sends each row again. It mends values, and neither adds nor removes a row or a column.
	Restream
	// Reload has the reader copy the table afresh, which its clients notice.
	Reload
)

// Levers gives the lever that each effect needs for one kind of reader. An effect that is
// left out needs Reload.
type Levers map[Effect]Lever

// ForReader is for a reader of which nothing is known but that it upserts by key.
var ForReader = Levers{
	Constrained: Nothing, Added: Nothing, WholeRow: Nothing,
	Filled: Restream, Retyped: Restream, Values: Restream,
}

// Needs returns the mildest lever that mends all of the change, and the effect that calls for it, in words.
func (c *Change) Needs(levers Levers) (lever Lever, why string) {
	for _, effect := range slices.Sorted(maps.Keys(c.effects)) {
		needed, listed := levers[effect]
		if !listed {
			needed = Reload
		}
		// Of two that need the same, the later effect is the greater change.
		if needed >= lever {
			lever, why = needed, c.effects[effect]
		}
	}
	return lever, why
}
