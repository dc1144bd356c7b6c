package electric

import (
	"context"
	"errors"
	"fmt"

	"github.com/shapedrop/shapedrop/notify/electric/internal/api"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// maxRepeats is how often a purge starts over because its follow-up found a fault.
const maxRepeats = 2

const lostWrite = "the table left Electric's publication for a moment, so a write of that moment may be missing from its new shapes: " +
	"upgrade Electric to 1.8, which waits for such writes"

// followUp looks once more at each table whose shapes have just gone, since a wrong shape
// can come of the purge itself. It may start the purge over.
func (t *Target) followUp(ctx context.Context, purges []*tablePurge) error {
	purges = filter(purges, func(p *tablePurge) bool { return p.failure == nil && p.needsFollowUp() })
	if len(purges) == 0 {
		return nil
	}
	served, errs := make([]*shape, len(purges)), make([]error, len(purges))
	askEach(ctx, purges, func(ctx context.Context, i int, p *tablePurge) {
		if p.Nudged {
			served[i], errs[i] = t.askAfterName(ctx, p)
		} else {
			_, errs[i] = t.api.Subscribe(ctx, p.nextCanary(), false)
		}
	})
	if _, err := t.readTables(ctx, purges); err != nil {
		return err
	}
	for i, p := range purges {
		switch p.followedUp = errs[i] == nil || hasNoShape(errs[i]); {
		case !p.followedUp:
			p.failure = errs[i]
		case p.Nudged:
			t.judgeName(p, served[i], errors.Is(errs[i], api.ErrRefetch))
		case !p.keeps() || p.current.membership == p.Canary.Membership || !t.api.Version().LosesWrites():
		case p.Repeats < maxRepeats:
			// The shapes that may lack a write go with the next decoy.
			p.Repeats++
			p.startOver()
		default:
			p.warning = lostWrite
		}
	}
	return nil
}

// needsFollowUp reports whether the shapes have gone, and followUp has yet to look. It asks
// after a name only if Electric has served that, since asking can publish a table.
func (p *tablePurge) needsFollowUp() bool {
	switch {
	case p.followedUp || !p.sent() || p.anyAlive() || p.current.Table != nil && !electricdb.Inspectable(p.current.Table):
		return false
	case !p.Nudged:
		return p.allDead() && p.keeps()
	case p.moved != nil:
		// Electric sets that identity, and never takes it back.
		return p.Canary != nil || p.moved.Identity == "f"
	}
	return p.allDead() && p.nameReused()
}

// askAfterName follows a nudge for a name that is in use again, or whose table lives on
// under another. The check leaves the old OID in Electric's cache under that name. While
// any shape has that OID, Electric makes new ones from it, which read the new table once and
// are sent none of its changes. Otherwise it answers 409, which most often clears the cache.
func (t *Target) askAfterName(ctx context.Context, p *tablePurge) (served *shape, err error) {
	var canary string
	if p.Canary != nil {
		canary = p.Canary.Definition
	} else {
		canary = canaryOn(p.name, electricdb.Key(p.moved))
	}
	for range 10 {
		// With no snapshot, it would be served even if no table had the name.
		served, err = t.watch(ctx, p.name, p.relID, withSnapshot(canary), false)
		// One 409 is enough for a table that is gone: Electric's reconciler forgets that too.
		if !errors.Is(err, api.ErrRefetch) || p.moved == nil {
			break
		}
	}
	return served, err
}

// judgeName acts on what askAfterName was answered. If Electric has looked a renamed table up
// by its new name before it forgot the old one, it never forgets the old one. Only a change
// to a published table of that name mends that.
func (t *Target) judgeName(p *tablePurge, served *shape, refetch bool) {
	stale := served != nil && !p.current.served()
	switch {
	case stale && (p.moved == nil || p.Repeats < maxRepeats):
		// It is the canary of another nudge.
		p.Repeats++
		p.Canary = served
		p.startOver()
	case p.moved != nil && (stale || refetch):
		p.misnamed = true
	case served != nil && p.doubted() && !p.allDead():
		p.startOver() // The table that has the name can now have a canary.
	}
}

// misnaming words what judgeName found, and the remedy.
func (t *Target) misnaming(p *tablePurge) string {
	what := fmt.Sprintf("Electric still takes the name for that of %s", p.moved.Label)
	if p.current.Table == nil || len(p.current.Columns) == 0 {
		return what + ", and would serve a later table of that name without its changes: before you create one, restart Electric on empty storage"
	}
	return fmt.Sprintf("%s, and would serve the new table without its changes. Any write mends that once the table is published, so run confirm after: "+
		"BEGIN; ALTER TABLE %s REPLICA IDENTITY FULL; ALTER PUBLICATION %s ADD TABLE %[2]s; "+
		"UPDATE %[2]s SET %[4]s = %[4]s WHERE ctid = (SELECT ctid FROM %[2]s LIMIT 1); COMMIT",
		what, p.name, pg.Ident(t.stream().Publication), pg.Ident(p.current.Columns[len(p.current.Columns)-1].Name))
}
