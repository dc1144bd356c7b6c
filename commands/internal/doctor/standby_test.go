package doctor

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMatchesStandby(t *testing.T) {
	for setting, want := range map[string]bool{
		``:                            false,
		`*`:                           true,
		`"*"`:                         true,
		`a, b`:                        false,
		`a,ShapeDrop`:                 true,
		`shapedrop2`:                  false,
		`ANY 1 (a, *)`:                true,
		`FIRST 2 (a, "shapedrop", c)`: true,
		`2(a,b)`:                      false,
		`"a, shapedrop"`:              false,
		`"a(", shapedrop`:             true,
		`"a"" *"`:                     false,
	} {
		require.Equal(t, want, matchesStandby(setting, "shapedrop"), setting)
	}
	require.False(t, matchesStandby("ANY 1 (a)", "any"))
}

func FuzzMatchesStandby(f *testing.F) {
	for _, seed := range []string{"a", `a"b`, "a, (b)", "ANY 1 (*)", `"`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		matchesStandby(name, "shapedrop")
		listed := `ANY 1 (other, "` + strings.ReplaceAll(name, `"`, `""`) + `")`
		require.True(t, matchesStandby(listed, name))
		require.Equal(t, name == "*" || strings.EqualFold(name, "shapedrop"), matchesStandby(listed, "shapedrop"))
	})
}
