package run

import "context"

// SlotReader is a target whose copies are fed through replication slots.
type SlotReader interface {
	// Slots names them. It changes nothing, and needs nothing installed.
	Slots(ctx context.Context) ([]string, error)
}
