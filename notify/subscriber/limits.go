package subscriber

import (
	"context"
	"maps"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/reach"
)

// limitsNote holds the keys of the obstacles that only limit what may be written,
// and that are taken as meant. Any other keeps every run from exit 0. A key's value
// is true if a person accepted it, and false if it was there when the target was
// first looked at, in which case doctor still names it.
const limitsNote = "accepted limits"

func (n *node) notes() notify.Notes { return notify.Notes{DB: n.group.publisher, Target: n.name} }

// acceptLimits says which of the view's obstacles are meant, and notes any new ones.
func (v *view) acceptLimits(ctx context.Context) error {
	stored := map[string]bool{}
	noted, err := v.notes().Get(ctx, limitsNote, &stored)
	if err != nil {
		return err
	}
	meant := maps.Clone(stored)
	for i, o := range v.obstacles {
		if o.acceptable() && v.group.options.AcceptLimits || o.Severity == reach.Limits && !noted && !o.fresh && !o.marked {
			meant[o.Key] = v.group.options.AcceptLimits
		}
		byPerson, found := meant[o.Key]
		v.obstacles[i].accepted = found && o.Severity == reach.Limits || byPerson && o.acceptable()
	}
	if noted && maps.Equal(meant, stored) {
		return nil
	}
	return v.notes().Put(ctx, limitsNote, meant)
}
