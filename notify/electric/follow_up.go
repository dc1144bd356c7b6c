package electric

import (
	"context"
	"errors"
	"slices"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/electric/internal/api"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
)

// maxRepeats is how often a decoy is sent again because its table did not stay published.
// The shapes that may lack a write go with the next decoy.
const maxRepeats = 2

const lostWrite = "the table left Electric's publication for a moment, so a write of that moment may be missing from its new shapes: " +
	"upgrade Electric to 1.8, which waits for such writes"

// followUp looks once more at each table whose canary has just died, and starts its
// purge over if a wrong shape may have come of the purge itself.
func (t *Target) followUp(ctx context.Context, purges []*tablePurge) error {
	purges = filter(purges, func(p *tablePurge) bool { return p.failure == nil && p.needsFollowUp() })
	if len(purges) == 0 {
		return nil
	}
	next := make([]*shape, len(purges))
	askEach(ctx, purges, func(ctx context.Context, i int, p *tablePurge) {
		if p.Nudged {
			next[i], p.failure = t.askAfterName(ctx, p)
			return
		}
		_, err := t.api.Subscribe(ctx, p.nextCanary(), false)
		if !hasNoShape(err) {
			p.failure = err
		}
	})
	if _, err := t.readTables(ctx, purges); err != nil {
		return err
	}
	for i, p := range purges {
		p.followedUp = p.failure == nil
		switch left := p.keeps() && p.current.membership != p.Canary.Membership && t.api.Version().LosesWrites(); {
		case next[i] != nil && !p.current.served():
			p.Canary = next[i]
			p.startOver()
		case left && p.followedUp && p.Repeats < maxRepeats:
			p.Repeats++
			p.startOver()
		case left:
			p.warning = lostWrite
		}
	}
	return nil
}

// needsFollowUp reports whether the canary is dead, and followUp has yet to look.
func (p *tablePurge) needsFollowUp() bool {
	if p.followedUp || !p.sent() || !p.allDead() || p.current.Table != nil && !electricdb.Inspectable(p.current.Table) {
		return false
	}
	renamed := slices.ContainsFunc(p.markers, func(m notify.Marker) bool { return m.Kind == notify.Renamed })
	return p.keeps() || p.Nudged && !p.keptName() && (p.current.Table != nil || renamed)
}

// askAfterName follows a nudge for a name that is in use again, or whose table lives on
// under another. The check leaves the old OID in Electric's cache. While any shape has
// that OID, Electric makes new ones from it, which read the new table once and are sent
// none of its changes. A request that is served so becomes the canary of another nudge.
// One that gets a 409 shows that there is no such shape, and most often clears the cache.
func (t *Target) askAfterName(ctx context.Context, p *tablePurge) (served *shape, err error) {
	for range 5 {
		// With no snapshot, it would be served even if no table had the name.
		served, err = t.watch(ctx, p.name, p.relID, withSnapshot(p.Canary.Definition), false)
		// Once the cache is clear, a request would publish the table that has the name.
		if !errors.Is(err, api.ErrRefetch) || p.current.Table != nil {
			break
		}
	}
	if hasNoShape(err) {
		return nil, nil
	}
	return served, err
}
