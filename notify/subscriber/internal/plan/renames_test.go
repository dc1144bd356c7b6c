package plan

import (
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

// Things are renamed at random within a few names, so chains and cycles abound.
func TestRenamesReachAnyArrangement(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		from, to := random.Perm(6), random.Perm(6)
		holders, want := map[string]int{}, map[string]int{}
		var aliases []*alias[string]
		for i := range 1 + random.IntN(6) {
			a := &alias[string]{past: []string{strconv.Itoa(from[i])}, now: strconv.Itoa(to[i])}
			aliases, holders[a.past[0]], want[a.now] = append(aliases, a), i, i
		}
		before := maps.Clone(holders)
		matchNames(aliases, func(name string) bool { _, ok := before[name]; return ok }, true)
		renames(aliases, func(string) string { return spareName }, func(_ *alias[string], from, to string) {
			require.Contains(t, holders, from)
			require.NotContains(t, holders, to)
			holders[to] = holders[from]
			delete(holders, from)
		})
		require.Equal(t, want, holders, "from %v", before)
	}
}

func TestMatchNamesSeesWhatWasDoneByHand(t *testing.T) {
	for _, c := range []struct {
		name        string
		present     map[string]bool
		local       string
		found, both bool
	}{
		{"not yet", map[string]bool{"a": true}, "a", true, false},
		{"part of the way", map[string]bool{"b": true}, "b", true, false},
		{"done", map[string]bool{"c": true}, "c", true, false},
		{"made anew beside it", map[string]bool{"a": true, "c": true}, "c", true, true},
		{"never there", nil, "", false, false},
	} {
		a := &alias[string]{past: []string{"a", "b"}, now: "c"}
		matchNames([]*alias[string]{a}, func(name string) bool { return c.present[name] }, true)
		require.Equal(t, []any{c.local, c.found, c.both}, []any{a.local, a.found, a.both}, c.name)
	}
}
