package pg

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMatchesStandby(t *testing.T) {
	for _, c := range []struct {
		setting, application string
		want                 bool
	}{
		{``, "a", false},
		{`*`, "a", true},
		{`b,"*"`, "a", true},
		{`FIRST 2 (b, A)`, "a", true},
		{`ANY 1 (a_2, b)`, "a", false},
		{`"The Replica"`, "the replica", true},
		{`"a east"`, "a", false},
		{`"a""b"`, `a"b`, true},
		{`""`, "", false},
	} {
		require.Equal(t, c.want, MatchesStandby(c.setting, c.application), c.setting)
	}
}
