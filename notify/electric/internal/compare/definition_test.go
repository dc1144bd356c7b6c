package compare

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

func TestDefine(t *testing.T) {
	for text, want := range map[string]Definition{
		`columns=ID,"a,""B"&queryable_columns=c`: {columns: []string{"id", `a,"B`}, filter: "true"},
		"queryable_columns=id,c":                 {columns: []string{"id", "c"}, filter: "true"},
		`where=a=$1::int OR "$1" IN ('$1', $10) -- $1&params[1]=-1&params[10]=')$1`: {
			filter: `a=('-1')::int OR "$1" IN ('$1', (''')$1')) -- $1`,
		},
		"where=a IN (SELECT b FROM C WHERE d)": {filter: "a IN (SELECT b FROM C WHERE d)", Sources: []string{"c"}},
	} {
		query, err := url.ParseQuery(text)
		require.NoError(t, err)
		require.Equal(t, want, Define(pg.Name{}, query), text)
	}
}
