package commands

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzSplitAddresses(f *testing.F) {
	for value, want := range map[string][]address{
		"https://a/x?ids=1,2&k=v":           {{"", "https://a/x?ids=1,2&k=v"}},
		"one=https://a, two=http://b":       {{"one", "https://a"}, {"two", "http://b"}},
		" postgres://a/db\npostgres://b/db": {{"", "postgres://a/db"}, {"", "postgres://b/db"}},
		"host=a dbname=b":                   {{"", "host=a dbname=b"}},
	} {
		require.Equal(f, want, splitAddresses(value))
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		for _, a := range splitAddresses(value) {
			require.Contains(t, value, a.url)
			require.False(t, strings.ContainsAny(a.name, ":/@?"), "a name could hold a secret")
		}
	})
}
