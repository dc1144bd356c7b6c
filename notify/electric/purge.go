package electric

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/shapedrop/shapedrop/notify"
)

// Each stage of Purge has a budget. What it leaves undone stays owed, and the
// next call goes on from there.
const (
	askBudget   = 10 * time.Second
	sendBudget  = 5 * time.Second
	proveBudget = time.Second
	// resendAfter is how long one process waits to repeat a decoy that did nothing.
	resendAfter = time.Minute
)

// Purge implements notify.Target.
func (t *Target) Purge(ctx context.Context, markers []notify.Marker) ([]notify.Result, error) {
	if !t.tidied {
		if err := cmp.Or(t.exempt(ctx), t.tidy(ctx)); err != nil {
			return nil, err
		}
		t.tidied = true
	}
	jobs, byMarker, err := t.load(ctx, markers)
	if err != nil {
		return nil, err
	}
	t.noteUnused(ctx, jobs)
	if err := t.widen(ctx, jobs); err != nil {
		return nil, err
	}
	err = t.purge(ctx, only(jobs, (*job).open))

	// What was seen is kept even if time has run out, for it may not be seen again.
	saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err = cmp.Or(err, t.save(saving, jobs)); err != nil {
		return nil, err
	}
	results := make([]notify.Result, len(markers))
	for i, j := range byMarker {
		if results[i] = j.result; !j.open() {
			results[i] = notify.Result{Evidence: j.Evidence, Note: j.Note}
			t.forget(j.probes())
		}
	}
	return results, nil
}

func (t *Target) purge(ctx context.Context, jobs []*job) error {
	if len(jobs) == 0 {
		return nil
	}
	link, err := t.connect(ctx)
	if err != nil {
		return err
	}
	for _, j := range jobs {
		if link.fault != nil {
			j.result = notify.Result{Note: link.fault.What + ": " + link.fault.Fix, Stuck: true}
		} else if j.UnusedIn == link.publication {
			j.Evidence, j.Note = Unused, "Electric did not publish it before or after the change"
		}
	}
	if jobs = only(jobs, (*job).open); link.fault != nil || len(jobs) == 0 {
		return nil
	}
	if err := t.place(ctx, jobs); err != nil {
		return err
	}
	if err := t.review(ctx, only(jobs, (*job).sent)); err != nil {
		return err
	}
	jobs = only(jobs, (*job).open)
	unsent := only(jobs, func(j *job) bool { return !j.sent() })
	if err := t.permit(ctx, unsent); err != nil {
		return err
	}
	t.arm(ctx, unsent)
	if err := t.send(ctx, only(unsent, func(j *job) bool { return j.Armed && j.refused == nil })); err != nil {
		return err
	}
	t.fallBack(ctx, only(unsent, func(j *job) bool { return j.Armed && j.refused != nil }))
	return t.prove(ctx, jobs, proveBudget)
}

// connect checks that Electric is up and reading its slot.
func (t *Target) connect(ctx context.Context) (link, error) {
	err := t.api.greet(ctx)
	if errors.Is(err, errSecret) {
		return link{fault: &secretProblem}, nil
	}
	if err != nil {
		return link{}, err
	}
	l, err := t.survey(ctx)
	if err == nil && l.fault == nil && l.idle {
		err = fmt.Errorf("this Electric is active, but nothing reads slot %q: check --electric-stream-id", t.slot)
	}
	return l, err
}

// noteUnused records which tables nobody could have cached. It asks nothing of
// Electric, because only this process can tell, and Electric may be down.
func (t *Target) noteUnused(ctx context.Context, jobs []*job) {
	fresh := only(jobs, func(j *job) bool { return j.stored == "" })
	l := t.currentLookout()
	if len(fresh) == 0 || l == nil || !t.look(ctx, l) {
		return
	}
	for _, j := range fresh {
		// A table that had a canary not long ago may have been unpublished by
		// hand. It then keeps its shapes until Electric publishes it again.
		lately := j.Canary != nil && time.Since(j.Canary.Taken) < time.Hour
		if !lately && !j.Survived && !slices.ContainsFunc(j.markers, func(m notify.Marker) bool { return !l.neverSaw(m) }) {
			j.UnusedIn = l.publication
		}
	}
}

// place finds out what has become of each job's table, and of its name.
func (t *Target) place(ctx context.Context, jobs []*job) error {
	names, relIDs := make([]name, len(jobs)), make([]uint32, len(jobs))
	for i, j := range jobs {
		names[i], relIDs[i] = j.table, j.relID
	}
	places, err := t.locate(ctx, names)
	if err != nil {
		return err
	}
	memberships, err := t.memberships(ctx, relIDs)
	for i, j := range jobs {
		j.place = places[i]
		j.membership, j.exists = memberships[j.relID]
	}
	return err
}

// review looks at what came of the decoys of earlier calls, and clears the way
// to repeat those that Electric passed to no effect.
func (t *Target) review(ctx context.Context, jobs []*job) error {
	if len(jobs) == 0 {
		return nil
	}
	if err := t.prove(ctx, jobs, 0); err != nil {
		return err
	}
	for _, j := range jobs {
		due := j.Sender != t.run || time.Since(j.Sent) > resendAfter
		provable := j.anyAlive() || j.stillServed || j.place.published()
		if j.open() && j.asked && j.failure == nil && due && provable {
			j.Armed, j.Sent, j.Barrier, j.Started = false, time.Time{}, 0, time.Now()
			j.asked, j.stillServed = false, false
		}
	}
	return nil
}

// permit applies the guard ahead of time, so that a refusal takes no lock.
func (t *Target) permit(ctx context.Context, jobs []*job) (err error) {
	if len(jobs) == 0 {
		return nil
	}
	always := &refusal{What: "the decoy is turned off", Fix: "leave out --electric-no-decoy"}
	if !t.options.NoDecoy {
		if always, err = t.tooOld(ctx); err != nil {
			return err
		}
	}
	bySchema := map[string][]*refusal{}
	for _, j := range jobs {
		refusals, checked := bySchema[j.table.schema]
		if !checked && always == nil {
			if refusals, err = t.guard(ctx, t.db, j.table.schema, nil); err != nil {
				return err
			}
			bySchema[j.table.schema] = refusals
		}
		if j.refused = cmp.Or(always, cmp.Or(refusals...)); j.refused == nil && !j.place.ours {
			j.refused = &refusal{What: "this role does not own the table, or may not CREATE beside it", Fix: rightsAdvice}
		}
	}
	return nil
}

func only(jobs []*job, keep func(*job) bool) (kept []*job) {
	for _, j := range jobs {
		if keep(j) {
			kept = append(kept, j)
		}
	}
	return kept
}
