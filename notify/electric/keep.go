package electric

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Electric takes a table out of its publication when its last shape goes, and puts it
// back for the next. Up to 1.7.12, a write that is in flight just then reaches no shape,
// for good. A table that is out can also be stale in Electric's cache, where the next
// migration would take it for unused. So a decoy's table is given a new canary, and
// Electric is kept from editing its publication until it has that.

const (
	// holdBudget is how long a hold is waited for.
	holdBudget = 2 * time.Second
	// A hold then lasts for sendBudget and replaceBudget at most. Electric gives up an
	// edit after 5 s, and so does a client's request that waits for one.
	replaceBudget = 2 * time.Second
)

// keeps reports whether the table was published when its decoy was planned.
func (p *tablePurge) keeps() bool {
	return !p.Nudged && p.Canary != nil && p.Canary.Membership != 0 && p.current.Table != nil && p.current.OID == p.Canary.RelID
}

// keepPublished calls send, which sends the purges' decoys, and tries to keep their tables
// published meanwhile. It may fail unseen: followUp looks at what came of it.
func (t *Target) keepPublished(ctx context.Context, survey *electricdb.Survey, purges []*tablePurge, send func()) {
	purges = filter(purges, (*tablePurge).keeps)
	var release func()
	again := len(purges) > 0 && t.api.Version().LosesWrites() && survey.EditedByElectric(ctx, t.db)
	// A check that is under way can take the bait out of the publication, hence the tries.
	for try := 0; again && try < 3; try++ {
		release, again = t.holdPublication(ctx, survey)
	}
	if send(); release == nil {
		return
	}
	defer release()
	t.replaceCanaries(ctx, filter(purges, (*tablePurge).sent))
}

// replaceCanaries asks for a new canary as each one dies, and returns once Electric has counted them.
func (t *Target) replaceCanaries(ctx context.Context, purges []*tablePurge) {
	ctx, cancel := context.WithTimeout(ctx, replaceBudget)
	defer cancel()
	var last atomic.Pointer[tablePurge]
	askEach(ctx, purges, func(ctx context.Context, _ int, p *tablePurge) {
		if pg.Poll(ctx, 10*time.Millisecond, func() (bool, error) { return t.applyPoll(p.Canary) != polling, nil }) == nil {
			// A request with a dead handle makes the shape, and unlike any other is answered during a hold.
			_, _ = t.api.Resume(ctx, p.nextCanary(), p.Canary.Handle)
			last.Store(p)
		}
	})
	// Electric counts a shape a moment later. Of two on a table, it then serves the one that
	// it counted second, without waiting for any edit.
	if p := last.Load(); p != nil {
		askEach(ctx, []string{p.nextCanary(), withSnapshot(p.nextCanary())}, func(ctx context.Context, _ int, definition string) {
			_, _ = t.api.Subscribe(ctx, definition, false)
			cancel()
		})
	}
}

func (p *tablePurge) nextCanary() string { return canaryOn(p.name, electricdb.Key(p.current.Table)) }

// holdPublication keeps Electric from editing its publication until release is called.
// Electric makes one edit at a time, so it is given one to make on a table whose lock we
// hold. No table of the user's is locked, and if this process dies, the hold ends with it.
// release is nil if there is no hold, and again says that another try may get one.
func (t *Target) holdPublication(ctx context.Context, survey *electricdb.Survey) (release func(), again bool) {
	bait := electricdb.NewBait(t.name)
	trap, err := survey.Trap(ctx, t.db, bait)
	if err != nil {
		t.tidy = false // The next call drops the bait, if there is one.
		return nil, false
	}
	request, abandon := context.WithCancel(ctx)
	t.background.Go(func() {
		defer abandon()
		_, _ = t.api.Subscribe(request, noRows(bait.Name).Encode(), false)
	})
	release = func() {
		defer abandon()
		ending, cancel := pg.Detached(ctx, 5*time.Second)
		defer cancel()
		t.tidy = trap.Commit(ending) == nil && t.tidy
	}
	var waiting, locking bool
	deadline := time.Now().Add(holdBudget)
	_ = pg.Poll(ctx, 10*time.Millisecond, func() (_ bool, err error) {
		waiting, locking, err = electricdb.Trapped(ctx, trap)
		// Under manual publishing Electric makes no edit, and answers at once.
		return waiting || request.Err() != nil || time.Now().After(deadline), err
	})
	if !waiting || locking {
		release()
		return nil, locking
	}
	return release, false
}
