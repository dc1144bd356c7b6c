package electric

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/electric/internal/decoy"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// resendAfter is how long one process waits to repeat a decoy that did nothing.
const resendAfter = time.Minute

// refuseDecoys sets refused on the purges that may have no decoy. It applies the guard
// ahead of time, so that a refusal takes no lock.
func (t *Target) refuseDecoys(ctx context.Context, purges []*tablePurge) (err error) {
	if len(purges) == 0 {
		return nil
	}
	always, err := t.instanceRefusal(ctx)
	if err != nil {
		return err
	}
	bySchema := map[string][]*decoy.Refusal{}
	for _, p := range purges {
		refusals, checked := bySchema[p.name.Schema]
		if !checked && always == nil {
			if refusals, err = t.decoys.Refusals(ctx, p.name.Schema); err != nil {
				return err
			}
			bySchema[p.name.Schema] = refusals
		}
		if p.refused = cmp.Or(always, cmp.Or(refusals...)); p.refused == nil && !p.holder.Permitted {
			p.refused = decoy.MissingRight("this role does not own the table, or may not CREATE beside it")
		}
	}
	return nil
}

// instanceRefusal returns a reason to send no decoy on any table: the user's option, or
// the version of an Electric that reads this one's publication.
func (t *Target) instanceRefusal(ctx context.Context) (*decoy.Refusal, error) {
	if t.options.NoDecoy {
		return &decoy.Refusal{What: "the decoy is turned off", Fix: "leave out --electric-no-decoy"}, nil
	}
	for _, instance := range t.instances {
		if instance.publication != t.publication || instance != t && instance.slot == t.slot {
			continue
		}
		if instance != t {
			if err := instance.api.CheckActive(ctx); err != nil {
				return nil, errors.New(instance.name + " shares the publication, and its version is needed: " + err.Error())
			}
		}
		if version := instance.api.Version(); !version.SurvivesDecoy() {
			return &decoy.Refusal{
				What: fmt.Sprintf("%s runs %s, and before 1.7.3 the decoy stalls Electric", instance.name, version),
				Fix:  "upgrade Electric",
			}, nil
		}
	}
	return nil, nil
}

// sendDecoys sends the purges' decoys, as many as there is time for.
func (t *Target) sendDecoys(ctx context.Context, purges []*tablePurge) error {
	// Tables that earlier calls found in use go last, or enough of them would use up
	// the time of every call.
	slices.SortStableFunc(purges, func(a, b *tablePurge) int { return a.FailedSends - b.FailedSends })
	var holders []decoy.Holder
	byName := map[pg.Name][]*tablePurge{}
	for _, p := range purges {
		if byName[p.name] == nil {
			holders = append(holders, p.holder)
		}
		byName[p.name] = append(byName[p.name], p)
	}
	now := time.Now()
	outcomes := t.decoys.Send(ctx, holders, func(tx pgx.Tx, names []pg.Name) error {
		// The notes commit with the decoy, so they are true whenever this process is killed.
		notes := map[string]any{}
		for _, name := range names {
			for _, p := range byName[name] {
				sent := p.progress
				sent.Sent, sent.Sender = now, t.runID
				notes[p.key()] = sent
			}
		}
		return t.putNotes(ctx, tx, notes)
	})
	for _, p := range purges {
		err, tried := outcomes[p.name]
		switch refused, isRefusal := errors.AsType[*decoy.Refusal](err); {
		case !tried:
		case err == nil:
			p.Sent, p.Sender = now, t.runID
		case isRefusal:
			p.refused = refused
		default:
			p.failure = fmt.Errorf("the decoy is not sent yet: %w", err)
			p.FailedSends++
		}
	}
	return ctx.Err()
}

// setBarriers gives each decoy that lacks one a position for the slot to pass.
func (t *Target) setBarriers(ctx context.Context, purges []*tablePurge) error {
	if purges = filter(purges, func(p *tablePurge) bool { return p.sent() && p.Barrier == 0 }); len(purges) == 0 {
		return nil
	}
	_, insert, err := t.positions(ctx)
	if err != nil {
		return err
	}
	for _, p := range purges {
		p.Barrier = insert
	}
	if refused, err := t.instanceRefusal(ctx); err == nil && refused == nil {
		t.decoys.Fence(ctx)
	}
	return nil
}

// recheckDecoys judges the decoys of earlier calls. One that the slot passed to no
// effect is made unsent again, if a second could be judged any better.
func (t *Target) recheckDecoys(ctx context.Context, purges []*tablePurge) error {
	if err := t.awaitEvidence(ctx, purges, 0); err != nil {
		return err
	}
	for _, p := range purges {
		old := p.Sender != t.runID || time.Since(p.Sent) > resendAfter
		provable := p.anyAlive() || p.stillKnown || p.current.acceptsShapes()
		if p.open() && p.asked && p.failure == nil && old && provable {
			p.Chosen, p.Sent, p.Barrier, p.Started = false, time.Time{}, 0, time.Now()
			p.asked, p.stillKnown = false, false
		}
	}
	return nil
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
