package electric

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

const (
	// sendBudget is how long decoys go on being started under one hold, and roundsBudget
	// how long one call to Purge goes on starting holds.
	sendBudget   = time.Second
	roundsBudget = 5 * time.Second
	// A table that is in use is tried this often in one call, with a pause in
	// between for the queries that queued behind the try.
	lockTries = 3
	lockPause = 200 * time.Millisecond
)

// decoyTables purges the tables that need a decoy, as many as there is time for.
func (t *Target) decoyTables(ctx context.Context, purges []*tablePurge) error {
	purges, survey, err := t.route(ctx, filter(purges, func(p *tablePurge) bool { return p.failure == nil }))
	if purges = filter(purges, func(p *tablePurge) bool { return !p.nudging }); err != nil || len(purges) == 0 {
		return err
	}
	t.chooseShapes(ctx, purges)
	for _, p := range purges {
		// Electric forgets a table only as it removes a shape. With none to remove, it would
		// read the decoy by the table's old columns, and crash if its old key is not there.
		if p.Chosen && p.refused == nil && p.Canary == nil && slices.ContainsFunc(p.markers, noticedByElectric) {
			p.refused = &electricdb.Refusal{What: "the table's columns have changed, and Electric gives it no canary", Fix: "see why in Electric's log"}
		}
	}
	pending := filter(purges, func(p *tablePurge) bool { return p.Chosen && p.refused == nil })
	// Tables that earlier calls found in use go last, or enough of them would use up
	// the time of every call.
	slices.SortStableFunc(pending, func(a, b *tablePurge) int { return a.FailedSends - b.FailedSends })
	for deadline := time.Now().Add(roundsBudget); len(pending) > 0 && time.Now().Before(deadline) && ctx.Err() == nil; {
		t.keepPublished(ctx, survey, pending, func() { pending = t.sendDecoys(ctx, survey, pending) })
	}
	t.doWithoutDecoys(ctx, filter(purges, func(p *tablePurge) bool { return p.Chosen && p.refused != nil }))
	return t.awaitEvidence(ctx, purges, evidenceBudget)
}

// instanceRefusal returns a reason to send no decoy on any table: the user's option, or
// the version of an Electric that reads this one's publication.
func (t *Target) instanceRefusal(ctx context.Context) (*electricdb.Refusal, error) {
	if t.options.NoDecoy {
		return &electricdb.Refusal{What: "the decoy is turned off", Fix: "leave out --electric-no-decoy"}, nil
	}
	for _, instance := range t.instances {
		if other := instance.stream(); other.Publication != t.stream().Publication || instance != t && other.Name == t.stream().Name {
			continue
		}
		if instance != t {
			if err := instance.api.CheckActive(ctx); err != nil {
				return nil, errors.New(instance.name + " shares the publication, and its version is needed: " + err.Error())
			}
		}
		if version := instance.api.Version(); !version.SurvivesDecoy() {
			return &electricdb.Refusal{
				What: fmt.Sprintf("%s runs %s, and before 1.7.3 the decoy stalls Electric", instance.name, version),
				Fix:  "upgrade Electric",
			}, nil
		}
	}
	return nil, nil
}

// sendDecoys sends decoys for sendBudget, and returns the purges that it did not get to.
// Each has a transaction of its own, so that no table is locked while another is waited for.
func (t *Target) sendDecoys(ctx context.Context, survey *electricdb.Survey, purges []*tablePurge) []*tablePurge {
	for deadline := time.Now().Add(sendBudget); len(purges) > 0 && time.Now().Before(deadline); purges = purges[1:] {
		p := purges[0]
		decoy := survey.Plan(p.current.Table, p.markers)
		err := t.sendDecoy(ctx, decoy, p)
		for try := 1; try < lockTries && errors.Is(err, electricdb.ErrBusy) && pg.Sleep(ctx, lockPause) == nil; try++ {
			err = t.sendDecoy(ctx, decoy, p)
		}
		if p.refused, _ = errors.AsType[*electricdb.Refusal](err); err != nil && p.refused == nil {
			p.failure = fmt.Errorf("the decoy is not sent yet: %w", err)
			p.FailedSends++
		}
	}
	return purges
}

func (t *Target) sendDecoy(ctx context.Context, decoy electricdb.Decoy, p *tablePurge) error {
	// The note commits with the decoy, so it is true whenever this process is killed.
	sent := p.progress
	err := decoy.Send(ctx, t.db, func(tx pgx.Tx, committing pg.LSN) error {
		sent.attempt = attempt{Sent: time.Now(), Sender: t.runID, Committing: committing}
		return t.putNotes(ctx, tx, map[string]any{p.key(): sent})
	})
	if err == nil {
		p.attempt = sent.attempt
	}
	return err
}

// doWithoutDecoys says why there is no decoy, and deletes the named shapes if Electric
// allows that. It spares the canary, which has to witness what Electric does by itself.
func (t *Target) doWithoutDecoys(ctx context.Context, purges []*tablePurge) {
	for _, p := range purges {
		if !t.reported[*p.refused] {
			t.reported[*p.refused] = true
			notify.Progress(ctx, fmt.Sprintf("no decoy for %s, because %s", t.name, p.refused.What))
		}
	}
	t.askAbout(ctx, purges, func(ctx context.Context, p *tablePurge, canDelete func() bool) (err error) {
		for _, s := range p.Named {
			if t.applyPoll(s); !s.gone() && err == nil && canDelete() {
				err = t.deleteShape(ctx, s)
			}
		}
		return err
	})
}
