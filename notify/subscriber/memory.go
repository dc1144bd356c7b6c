package subscriber

import (
	"sync"

	"github.com/shapedrop/shapedrop/notify"
)

// memory is what this process has seen of a node, and no catalog keeps. Losing it
// costs a comparison or a refusal, and never confirms anything.
type memory struct {
	mu sync.Mutex
	// verdicts holds what a repair found of each marker's rows, by the marker's ID,
	// until the marker is next offered to the node.
	verdicts map[string]notify.Result
	// readers holds the role that each subscription was last seen to log in as.
	readers map[uint32]string
	// known holds the keys of the obstacles that were there at the first look.
	known map[string]bool
	// matched holds the keys of what the subscriber was seen to share with the
	// publisher. If the publisher loses one of those, a repair may follow.
	matched map[string]bool
}

func newMemory() *memory {
	return &memory{verdicts: map[string]notify.Result{}, readers: map[uint32]string{}, matched: map[string]bool{}}
}

func (m *memory) verdict(marker notify.Marker) (notify.Result, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	result, ok := m.verdicts[marker.ID]
	return result, ok
}

func (m *memory) setVerdict(marker notify.Marker, result notify.Result) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.verdicts[marker.ID] = result
}

// dropVerdicts keeps a marker that stays owed from being confirmed, much later, by
// what was seen now.
func (m *memory) dropVerdicts(markers []notify.Marker) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, marker := range markers {
		delete(m.verdicts, marker.ID)
	}
}
