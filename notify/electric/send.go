package electric

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
)

const (
	// maxVolley keeps one transaction's locks well within max_locks_per_transaction
	// times max_connections.
	maxVolley = 200
	// A table that is in use is tried this often in one call, with a rest in
	// between for the queries that queued behind the attempt.
	lockTries = 3
	lockRest  = 200 * time.Millisecond
)

// volley is the decoys of one transaction, one for each name.
type volley struct {
	places []place
	jobs   []*job
}

// volleys shares out jobs. A name that is in use gets a transaction to itself,
// so that no real table is ever held while another is waited for.
func volleys(jobs []*job) []*volley {
	var free, inUse []*volley
	byName, filling := map[name]*volley{}, map[string]*volley{}
	for _, j := range jobs {
		v := byName[j.table]
		if v == nil {
			switch v = filling[j.table.schema]; {
			case j.place.relKind != "":
				v = &volley{}
				inUse = append(inUse, v)
			case v == nil || len(v.places) == maxVolley:
				v = &volley{}
				free, filling[j.table.schema] = append(free, v), v
			}
			v.places, byName[j.table] = append(v.places, j.place), v
		}
		v.jobs = append(v.jobs, j)
	}
	return append(free, inUse...)
}

// send sends the jobs' decoys, as far as the budget goes.
func (t *Target) send(ctx context.Context, jobs []*job) error {
	deadline := time.Now().Add(sendBudget)
	// Tables that earlier calls found busy go last, or enough of them would use
	// up every call's budget.
	slices.SortStableFunc(jobs, func(a, b *job) int { return a.Busy - b.Busy })
	pending := volleys(jobs)
	for try := 0; try < lockTries && len(pending) > 0; try++ {
		if try > 0 && !pause(ctx, lockRest) {
			break
		}
		pending = slices.DeleteFunc(pending, func(v *volley) bool {
			return time.Now().After(deadline) || !errors.Is(t.fire(ctx, v), errBusy)
		})
	}
	return ctx.Err()
}

func (t *Target) fire(ctx context.Context, v *volley) error {
	now := time.Now()
	err := t.sendDecoys(ctx, v.places, func(tx pgx.Tx) error {
		// With the decoy, so that a process killed at any moment leaves the truth.
		notes := map[string]any{}
		for _, j := range v.jobs {
			sent := j.attempt
			sent.Sent, sent.Sender = now, t.run
			notes[j.key()] = sent
		}
		return t.putNotes(ctx, tx, notes)
	})
	for _, j := range v.jobs {
		j.failure = nil
		switch refused, ok := errors.AsType[*refusal](err); {
		case err == nil:
			j.Sent, j.Sender = now, t.run
		case ok:
			j.refused = refused
		default:
			j.failure = fmt.Errorf("the decoy is not sent yet: %w", err)
			j.Busy++
		}
	}
	return err
}

// fallBack does what can be done with no decoy: it says why, and deletes the
// named shapes if Electric allows that. The canary is spared, to be the witness.
func (t *Target) fallBack(ctx context.Context, jobs []*job) {
	ctx, cancel := context.WithTimeout(ctx, askBudget)
	defer cancel()
	for _, j := range jobs {
		if !t.explained[*j.refused] {
			t.explained[*j.refused] = true
			notify.Progress(ctx, fmt.Sprintf("no decoy for %s, because %s", t.name, j.refused.What))
		}
	}
	deletable := sync.OnceValue(func() bool { return t.deletable(ctx) })
	each(jobs, func(_ int, j *job) {
		for _, p := range j.Named {
			if t.refresh(p); !p.gone() && j.failure == nil && deletable() {
				j.failure = t.delete(ctx, p)
			}
		}
	})
}
