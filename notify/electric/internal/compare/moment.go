package compare

import (
	"slices"

	"github.com/shapedrop/shapedrop/notify/electric/internal/api"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Moment tells which transactions a snapshot sees. It outlasts the snapshot.
type Moment struct {
	// End is a position in the WAL that follows the commits of them all.
	End pg.LSN
	// The transactions from xmax up to nextXID had not finished, and nor had those in running.
	xmax, nextXID uint64
	running       []uint64
}

// Sees reports whether a change was made before the moment. The stream has only the low
// 32 bits of a transaction's id, and a log can be old enough for those to have wrapped
// around. So they are only matched against the few that can have committed unseen before End.
func (m Moment) Sees(change api.Message) bool {
	return change.Headers.LSN < uint64(m.End) && !slices.ContainsFunc(change.Headers.TxIDs, func(xid uint64) bool {
		return uint32(xid-m.xmax) < uint32(m.nextXID-m.xmax) ||
			slices.ContainsFunc(m.running, func(running uint64) bool { return uint32(running) == uint32(xid) })
	})
}
