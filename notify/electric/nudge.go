package electric

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shapedrop/shapedrop/notify/electric/internal/api"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Electric checks its publication whenever the set of tables with shapes changes. The
// check removes every shape on a table that is gone or renamed. A table that has shapes
// and is not published it publishes, or if it may not, it removes those shapes too.

// nudgeTimeout is below the 5 s after which Electric gives up on a table's lock and goes
// on. So an answer in time also says that no step ahead of it was given up.
const nudgeTimeout = 4 * time.Second

// nudgeTables purges the tables that need no decoy.
func (t *Target) nudgeTables(ctx context.Context, purges []*tablePurge) error {
	purges, _, err := t.route(ctx, purges)
	if purges = filter(purges, func(p *tablePurge) bool { return p.nudging }); err != nil || len(purges) == 0 {
		return err
	}
	t.chooseShapes(ctx, purges)
	chosen := filter(purges, func(p *tablePurge) bool { return p.Chosen })
	if len(chosen) > 0 {
		err = t.nudge(ctx)
	}
	// The answer to a nudge comes before the check publishes anything, but after the
	// check before it has ended.
	if err == nil && slices.ContainsFunc(chosen, (*tablePurge).keptName) {
		if err = t.nudge(ctx); err == nil {
			_, err = t.readTables(ctx, chosen)
		}
	}
	for _, p := range chosen {
		switch now := time.Now(); {
		case err != nil:
			p.failure = fmt.Errorf("have Electric check its publication: %w", err)
		case p.keptName() && p.current.served():
			p.startOver() // It had shapes, and Electric has published it again.
		default:
			p.attempt = attempt{Sent: now, Sender: t.runID, Nudged: true, Delivered: now}
		}
	}
	return t.awaitEvidence(ctx, purges, evidenceBudget)
}

// nudge has Electric check its publication now. It asks for a shape on a table that
// Electric remembers, and that is gone. That needs no right, of ours or of Electric's, and
// leaves nothing behind. The answer is 409 once the check has found the table missing.
func (t *Target) nudge(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, nudgeTimeout)
	defer cancel()
	bait := electricdb.NewBait(t.name)
	if err := bait.Create(ctx, t.db); err != nil {
		return err
	}
	err := t.api.Introduce(ctx, bait.Name)
	dropping, cancel := pg.Detached(ctx, nudgeTimeout)
	defer cancel()
	if err := cmp.Or(err, bait.Drop(dropping, t.db)); err != nil {
		return err
	}
	if _, err = t.api.Subscribe(ctx, noRows(bait.Name).Encode(), false); errors.Is(err, api.ErrRefetch) {
		return nil
	}
	return cmp.Or(err, errors.New("it served a shape on a table that is gone"))
}
