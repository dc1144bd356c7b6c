package httptarget

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNames(t *testing.T) {
	// An empty name is a refusal.
	for address, want := range map[string]string{
		"http://cache/purge;v=2":              "http://cache/purge;v=2",
		"http://cache/key=users":              "http://cache/key=users",
		"http://cache:80?notify=ops@corp.com": "http://cache:80",
		"http://me:123/x7q?x@cache/purge":     "",
		"http://cache/purge/auth=x7q":         "",
		"http://cache/purge%3Fanything=x7q":   "",
	} {
		var name string
		parsed, err := Parse(address)
		if err == nil {
			name, err = Name("", *parsed)
		}
		require.Equal(t, want, name, address)
		require.Equal(t, want == "", err != nil, address)
	}
}
