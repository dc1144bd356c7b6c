package publish

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzSavedLimits(f *testing.F) {
	f.Add("")
	f.Add("ours\n\nand more")
	f.Add("ours\n" + savedPrefix + `[{"table":"public.t","oid":7,"columns":["id"],"filter":"(v > '\n')"}]` + "\nlater")
	f.Add(savedPrefix + `[{"table":`)
	f.Fuzz(func(t *testing.T, comment string) {
		first, err := parseSaved("main", comment)
		if err != nil {
			require.ErrorContains(t, err, "is damaged")
			return
		}
		text, err := first.text()
		require.NoError(t, err)
		second, err := parseSaved("main", text)
		require.NoError(t, err)
		require.Equal(t, first.theirs, second.theirs)
		require.Len(t, second.tables, len(first.tables))
		for i, k := range first.tables {
			require.Equal(t, k.Table+k.clause(), second.tables[i].Table+second.tables[i].clause())
		}
	})
}
