package electric

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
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
	if !t.tidy {
		if err := cmp.Or(t.deleteFinished(ctx), electricdb.DropBaits(ctx, t.db, t.name)); err != nil {
			return nil, err
		}
		t.tidy = true
	}
	// What Postgres alone can tell is worth keeping even if Electric is down.
	slot, down := t.checkRunning(ctx)
	purges, byMarker, err := t.group(ctx, markers)
	if err = cmp.Or(err, t.load(ctx, purges)); err != nil {
		return nil, err
	}
	t.findUnused(ctx, purges)
	if err := t.coverOwed(ctx, purges); err != nil {
		return nil, err
	}
	if open := filter(purges, (*tablePurge).open); len(open) > 0 {
		if err = down; err == nil {
			err = t.advance(ctx, slot, open)
		}
	}

	// What was seen is kept even if time has run out, since it may not be seen again.
	saving, cancel := pg.Detached(ctx, 5*time.Second)
	defer cancel()
	if err = cmp.Or(err, t.save(saving, purges)); err == nil {
		slot, err = t.readSlot(saving)
	}
	if err != nil {
		return nil, err
	}
	results := make([]notify.Result, len(markers))
	for i, awaited := range byMarker {
		results[i] = weakest(awaited, slot)
	}
	for _, p := range purges {
		if !p.open() {
			t.forgetEndedPolls(p.shapes())
		}
	}
	return results, nil
}

// advance takes each purge through the steps that it has left.
func (t *Target) advance(ctx context.Context, slot slotState, purges []*tablePurge) error {
	for _, p := range purges {
		p.judgeSetUp(slot)
	}
	if slot.problem != nil {
		return nil
	}
	if err := t.exemptPublication(ctx); err != nil {
		return err
	}
	// A nudge goes first, since it can show that a table needs a decoy after all.
	for _, step := range []func(context.Context, []*tablePurge) error{t.recheck, t.nudgeTables, t.decoyTables} {
		if err := step(ctx, filter(purges, (*tablePurge).open)); err != nil {
			return err
		}
	}
	return nil
}

// One process repeats a decoy that did nothing after resendAfter, and at most maxResends
// times, since each locks the table and may be purging another Electric.
const (
	resendAfter = time.Minute
	maxResends  = 2
)

// recheck judges what earlier calls sent. What has had no effect is sent again, if a
// second could be judged any better.
func (t *Target) recheck(ctx context.Context, purges []*tablePurge) error {
	if purges = filter(purges, (*tablePurge).sent); len(purges) == 0 {
		return nil
	}
	if _, err := t.readTables(ctx, purges); err != nil {
		return err
	}
	if err := t.awaitEvidence(ctx, purges, 0); err != nil {
		return err
	}
	for _, p := range filter(purges, (*tablePurge).sent) {
		ours := p.Sender == t.runID
		due := p.Nudged || !ours || time.Since(p.Sent) > resendAfter && p.Resends < maxResends
		alive := p.anyAlive()
		provable := alive && p.overdue() || !alive && (p.current.acceptsShapes() || p.current.Table != nil && p.doubted())
		if p.open() && p.asked && p.failure == nil && due && provable && (alive || p.result.Stuck) && !p.misnamed {
			if p.Resends++; p.Nudged || !ours {
				p.Resends = 0
			}
			p.startOver()
		}
	}
	return nil
}

// route decides how each purge that has nothing on its way is to go, and returns those.
//
//	the table                                                       way
//	has its name, and is published                                  decoy
//	has its name, and has left the publication with a live canary   decoy, if it may have one
//	has lost its name to another, and needs a new witness           decoy on the other, if it may have one
//	has its name, and is another Electric's, which may be this one  refused
//	anything else                                                   nudge
func (t *Target) route(ctx context.Context, purges []*tablePurge) ([]*tablePurge, *electricdb.Survey, error) {
	if purges = filter(purges, func(p *tablePurge) bool { return !p.sent() }); len(purges) == 0 {
		return nil, nil, nil
	}
	survey, err := t.readTables(ctx, purges)
	if err != nil {
		return nil, nil, err
	}
	always, err := t.instanceRefusal(ctx)
	for _, p := range purges {
		if p.refused, p.nudging = nil, true; p.current.Table == nil {
			continue
		}
		if p.Canary != nil {
			t.applyPoll(p.Canary)
		}
		refused := cmp.Or(always, cmp.Or(survey.Refusals(p.current.Table)...))
		if p.keptName() {
			p.nudging = !p.current.served() && (refused != nil || !p.Canary.is(alive))
		} else {
			// A decoy does not correct a name that Electric has wrong.
			needsWitness := p.doubted() && (p.moved == nil || p.current.acceptsShapes()) || t.options.RequireWitness && p.current.acceptsShapes()
			p.nudging = refused != nil || !needsWitness || p.Canary.is(alive, dead)
		}
		if !p.nudging {
			p.refused = refused
		} else if rival := t.rivalFor(survey, p); rival != nil {
			p.refused, p.nudging = rival, false
		}
	}
	return purges, survey, err
}

// awaitEvidence judges the purges again and again, until none is worth waiting for
// or the budget is spent.
func (t *Target) awaitEvidence(ctx context.Context, purges []*tablePurge, budget time.Duration) error {
	deadline := time.Now().Add(budget)
	for pause := time.Millisecond; len(purges) > 0; pause = min(2*pause, 50*time.Millisecond) {
		confirmed, err := t.noteDeliveries(ctx, purges)
		if err != nil {
			return err
		}
		due := filter(purges, (*tablePurge).due)
		if err := cmp.Or(t.observe(ctx, due), t.followUp(ctx, due)); err != nil {
			return err
		}
		for _, p := range purges {
			t.judge(p, confirmed)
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

// noteDeliveries records which decoys Electric's slot has reached, and returns its position.
func (t *Target) noteDeliveries(ctx context.Context, purges []*tablePurge) (pg.LSN, error) {
	confirmed, insert, err := t.positions(ctx)
	if err != nil {
		return 0, err
	}
	for _, p := range purges {
		if !p.sent() || p.Nudged {
			continue
		}
		p.Barrier = cmp.Or(p.Barrier, insert)
		if p.Delivered.IsZero() && (confirmed >= p.Barrier || p.Committing != 0 && confirmed > p.Committing) {
			p.Delivered = time.Now()
		}
	}
	return confirmed, nil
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
