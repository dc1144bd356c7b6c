package electric

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/electric/internal/api"
	"github.com/shapedrop/shapedrop/notify/internal/httptarget"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Each step has a budget. What it leaves undone stays owed, and the next call to
// Purge goes on from there.
const (
	askBudget      = 10 * time.Second
	evidenceBudget = time.Second
)

// Purge implements notify.Target.
func (t *Target) Purge(ctx context.Context, markers []notify.Marker) ([]notify.Result, error) {
	if !t.purgedBefore {
		if err := cmp.Or(t.exemptPublication(ctx), t.deleteFinished(ctx)); err != nil {
			return nil, err
		}
		t.purgedBefore = true
	}
	purges, byMarker, err := t.load(ctx, markers)
	if err != nil {
		return nil, err
	}
	t.findUnused(ctx, purges)
	if err := t.coverOwed(ctx, purges); err != nil {
		return nil, err
	}
	err = t.advance(ctx, filter(purges, (*tablePurge).open))

	// What was seen is kept even if time has run out, since it may not be seen again.
	saving, cancel := pg.Detached(ctx, 5*time.Second)
	defer cancel()
	if err = cmp.Or(err, t.save(saving, purges)); err != nil {
		return nil, err
	}
	results := make([]notify.Result, len(markers))
	for i, p := range byMarker {
		if results[i] = p.result; !p.open() {
			results[i] = notify.Result{Evidence: p.Evidence, Note: p.Note}
			t.forgetEndedPolls(p.shapes())
		}
	}
	return results, nil
}

// advance takes each purge through the steps that it has left.
func (t *Target) advance(ctx context.Context, purges []*tablePurge) error {
	if len(purges) == 0 {
		return nil
	}
	slot, err := t.checkRunning(ctx)
	if err != nil {
		return err
	}
	for _, p := range purges {
		p.judgeSetUp(slot)
	}
	if purges = filter(purges, (*tablePurge).open); slot.problem != nil || len(purges) == 0 {
		return nil
	}
	if err := t.readTables(ctx, purges); err != nil {
		return err
	}
	if err := t.recheckDecoys(ctx, filter(purges, (*tablePurge).sent)); err != nil {
		return err
	}
	purges = filter(purges, (*tablePurge).open)
	unsent := filter(purges, func(p *tablePurge) bool { return !p.sent() })
	if err := t.refuseDecoys(ctx, unsent); err != nil {
		return err
	}
	t.chooseShapes(ctx, unsent)
	if err := t.sendDecoys(ctx, filter(unsent, func(p *tablePurge) bool { return p.Chosen && p.refused == nil })); err != nil {
		return err
	}
	t.doWithoutDecoys(ctx, filter(unsent, func(p *tablePurge) bool { return p.Chosen && p.refused != nil }))
	return t.awaitEvidence(ctx, purges, evidenceBudget)
}

// checkRunning checks that Electric is up and reading its slot. An error may pass
// by itself, and the state's problem will not.
func (t *Target) checkRunning(ctx context.Context) (slotState, error) {
	if err := t.api.CheckActive(ctx); errors.Is(err, api.ErrSecret) {
		return slotState{problem: &api.SecretProblem}, nil
	} else if err != nil {
		return slotState{}, err
	}
	slot, err := t.readSlot(ctx)
	if err == nil && slot.problem == nil && slot.idle {
		err = fmt.Errorf("this Electric is active, but nothing reads slot %q: check --electric-stream-id", t.slot)
	}
	return slot, err
}

// awaitEvidence judges the purges again and again, until none is worth waiting for
// or the budget is spent.
func (t *Target) awaitEvidence(ctx context.Context, purges []*tablePurge, budget time.Duration) error {
	if err := t.setBarriers(ctx, purges); err != nil {
		return err
	}
	deadline := time.Now().Add(budget)
	for pause := time.Millisecond; len(purges) > 0; pause = min(2*pause, 50*time.Millisecond) {
		confirmed, _, err := t.positions(ctx)
		if err != nil {
			return err
		}
		// A purge is due once the slot has passed its decoy, or it is to have none.
		due := func(p *tablePurge) bool {
			return p.sent() && confirmed >= p.Barrier || !p.sent() && p.Chosen && p.refused != nil
		}
		if err := t.observe(ctx, filter(purges, due)); err != nil {
			return err
		}
		for _, p := range purges {
			t.judge(p, due(p))
		}
		purges = filter(purges, func(p *tablePurge) bool {
			return p.open() && !p.result.Stuck && p.failure == nil && (p.sent() || p.refused != nil)
		})
		if len(purges) == 0 || time.Now().After(deadline) || pg.Sleep(ctx, pause) != nil {
			break
		}
	}
	return nil //nolint:nilerr // If ctx has ended, the results so far still stand.
}

// askEach calls ask for every item, a few at a time and all within askBudget.
func askEach[T any](ctx context.Context, items []T, ask func(context.Context, int, T)) {
	ctx, cancel := context.WithTimeout(ctx, askBudget)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(httptarget.Parallelism)
	for i, item := range items {
		group.Go(func() error {
			ask(ctx, i, item)
			return nil
		})
	}
	_ = group.Wait()
}

func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
