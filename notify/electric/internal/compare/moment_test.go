package compare

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/electric/internal/api"
)

func TestMomentSeesAcrossAWraparound(t *testing.T) {
	const epoch = 5 << 32
	moment := Moment{End: 100, xmax: epoch - 2, nextXID: epoch + 9, running: []uint64{epoch - 7}}
	for name, c := range map[string]struct {
		xid, lsn uint64
		sees     bool
	}{
		"finished":                {1<<32 - 3, 99, true},
		"running":                 {1<<32 - 7, 99, false},
		"running, as 64 bits":     {epoch - 7, 99, false},
		"at xmax":                 {1<<32 - 2, 99, false},
		"after the wraparound":    {8, 99, false},
		"committed after the end": {20, 100, false},
		"billions of ids ago":     {1 << 30, 1, true},
	} {
		var change api.Message
		change.Headers.TxIDs, change.Headers.LSN = []uint64{c.xid}, c.lsn
		require.Equal(t, c.sees, moment.Sees(change), name)
	}
}
