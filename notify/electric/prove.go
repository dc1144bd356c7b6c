package electric

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"
)

// prove gathers evidence until every job has its verdict or patience runs out,
// and leaves a result on each.
func (t *Target) prove(ctx context.Context, jobs []*job, patience time.Duration) error {
	if err := t.setBarriers(ctx, jobs); err != nil {
		return err
	}
	deadline := time.Now().Add(patience)
	for rest := time.Millisecond; ; rest = min(2*rest, 50*time.Millisecond) {
		confirmed, _, err := t.positions(ctx)
		if err != nil {
			return err
		}
		ripe := func(j *job) bool {
			return j.sent() && confirmed >= j.Barrier || !j.sent() && j.Armed && j.refused != nil
		}
		if err := t.inquire(ctx, only(jobs, ripe)); err != nil {
			return err
		}
		for _, j := range jobs {
			t.judge(j, ripe(j))
		}
		jobs = only(jobs, func(j *job) bool {
			return j.open() && !j.result.Stuck && j.failure == nil && (j.sent() || j.refused != nil)
		})
		if len(jobs) == 0 || time.Now().After(deadline) || !pause(ctx, rest) {
			return nil
		}
	}
}

// setBarriers gives each decoy that lacks one a position for the slot to pass.
func (t *Target) setBarriers(ctx context.Context, jobs []*job) error {
	jobs = only(jobs, func(j *job) bool { return j.sent() && j.Barrier == 0 })
	if len(jobs) == 0 {
		return nil
	}
	_, insert, err := t.positions(ctx)
	if err != nil {
		return err
	}
	for _, j := range jobs {
		j.Barrier = insert
	}
	// The fence only saves time, so it is no matter if it is refused.
	if old, err := t.tooOld(ctx); err == nil && old == nil && !t.options.NoDecoy {
		// Another instance's fence may have the name.
		for try := 0; try < lockTries && errors.Is(t.fence(ctx), errBusy); try++ {
			pause(ctx, lockRest)
		}
	}
	return nil
}

// inquire brings the jobs' probes up to date: from their polls each time, and
// once in a call from Postgres and Electric for what polls cannot tell.
func (t *Target) inquire(ctx context.Context, jobs []*job) error {
	for _, j := range jobs {
		for _, p := range j.probes() {
			wasAlive := p.Fate == alive
			if seen := t.refresh(p); wasAlive && unseen(p) {
				j.asked, j.Lost = false, j.Lost || seen.lost && p == j.Canary
			}
		}
	}
	jobs = only(jobs, func(j *job) bool { return !j.asked })
	for _, j := range jobs {
		j.asked = true
	}
	jobs = only(jobs, func(j *job) bool {
		return !j.sent() || j.Canary == nil || slices.ContainsFunc(j.probes(), unseen)
	})
	if len(jobs) == 0 {
		return nil
	}
	// The purge itself unpublishes a table, after which asking is not safe.
	if err := t.place(ctx, jobs); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, askBudget)
	defer cancel()
	deletable := sync.OnceValue(func() bool { return t.deletable(ctx) })
	each(jobs, func(_ int, j *job) {
		if err := t.askAfter(ctx, j, deletable); err != nil {
			j.failure = err
		}
	})
	return nil
}

func unseen(p *probe) bool { return p.Fate == unknown || p.Fate == unserved }

func (t *Target) askAfter(ctx context.Context, j *job, deletable func() bool) error {
	for _, p := range j.probes() {
		if !unseen(p) {
			continue
		}
		if err := t.ask(ctx, j.place, p, deletable); err != nil {
			return err
		}
		// Not with no decoy to explain it: a table unpublished by hand keeps its shapes.
		if unseen(p) && j.sent() && j.emptied() {
			p.Fate = dead
		}
		// DELETE found it, so the decoy had left it alive.
		j.Survived = j.Survived || j.sent() && p.Fate == deleted
	}
	// An Electric that has just been seen to act on a decoy needs no such check.
	if j.sent() && j.Canary == nil && !j.place.isTable() && !t.heeds {
		return t.askIfServed(ctx, j)
	}
	return nil
}

// askIfServed finds out whether Electric still knows a table that is gone, by
// a request that fails validation either way and so creates nothing. Removing a
// shape makes Electric forget its table. That it has forgotten proves nothing,
// but that it has not casts doubt on the purge.
func (t *Target) askIfServed(ctx context.Context, j *job) error {
	r, err := t.api.shape(ctx, canaryQuery(j.table, []string{"shapedrop_no_such_column"}), "offset", "-1")
	if err == nil && r.status != http.StatusBadRequest {
		err = t.api.unexpected(r)
	}
	j.stillServed = err == nil && !r.tableMissing()
	return err
}
