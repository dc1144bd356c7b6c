package electric

import (
	"context"
	"slices"
	"time"

	"github.com/shapedrop/shapedrop/notify"
)

// Every Result is decided in this file. The first row that applies wins.
//
//	decoy        what is known                                    result
//	any          the secret, slot or publication is wrong         stuck
//	any          not published since before the change            Unused
//	any          a request or the decoy failed                    wait
//	to come, or not yet passed by the slot                        wait
//	passed       the canary is dead, and every named shape gone   Witnessed
//	passed       a watched shape is alive                         wait, and later resend
//	passed       one once outlived a decoy                        stuck
//	passed       a failed poll lost sight of the canary           stuck
//	passed       the table is gone, but Electric still knows it   wait, and later resend
//	passed       anything else                                    Consumed; stuck under RequireWitness
//	refused      Electric's own checks have killed the canary     Witnessed
//	refused      they never notice such a change                  stuck
//	refused      there is no live canary on the marked table      stuck
//	refused      they have had reconcilerWait to notice           stuck
//	refused      anything else                                    wait

const (
	// reconcilerWait is three periods of Electric's own checks.
	reconcilerWait = 3 * time.Minute
	// A canary that went unseen for longer than maxUnwatched may have died of expiry,
	// since Electric expires idle shapes first.
	maxUnwatched = 15 * time.Minute

	resetAdvice = "restart Electric on empty storage, which purges every table, and run confirm " +
		"once a client is back (if that still cannot tell: shapedrop markers TABLE --waive TARGET)"
)

// findUnused records which tables nobody could have cached. Only this process has the
// history that tells, so this comes before any request to Electric, which may be down.
func (t *Target) findUnused(ctx context.Context, purges []*tablePurge) {
	purges = filter(purges, func(p *tablePurge) bool { return p.stored == "" })
	h := t.history.Load()
	if len(purges) == 0 || h == nil || !t.sample(ctx, h) {
		return
	}
	for _, p := range purges {
		// A table that had a canary not long ago may have been unpublished by
		// hand. It then keeps its shapes until Electric publishes it again.
		hadCanary := p.Canary != nil && time.Since(p.Canary.Taken) < time.Hour
		if !hadCanary && !p.Survived && !slices.ContainsFunc(p.markers, h.mayHavePublished) {
			p.UnusedIn = h.publicationOID
		}
	}
}

// judgeSetUp applies the first two rows. A table counts as Unused only once Electric is
// seen to be running on the publication that it was absent from.
func (p *tablePurge) judgeSetUp(slot slotState) {
	if slot.problem != nil {
		p.result = notify.Result{Note: slot.problem.What + ": " + slot.problem.Fix, Stuck: true}
	} else if p.UnusedIn == slot.publicationOID {
		p.Evidence, p.Note = Unused, "Electric did not publish it before or after the change"
	}
}

// judge applies the other rows. due says that the slot has passed the purge's decoy,
// or that it is to have none.
func (t *Target) judge(p *tablePurge, due bool) {
	if p.Canary.is(alive) {
		p.SeenAlive = time.Now()
	}
	switch {
	case p.failure != nil:
		p.result = notify.Result{Note: p.failure.Error()}
	case !due && p.sent():
		p.result = notify.Result{Note: "waiting for slot " + t.slot + " to pass the decoy"}
	case !due:
		p.result = notify.Result{Note: "waiting its turn for a decoy"}
	case p.sent():
		p.result = p.judgeAfterDecoy(t.options.RequireWitness)
		t.actsOnDecoys = t.actsOnDecoys || p.result.Evidence == Witnessed
	default:
		p.result = p.judgeWithoutDecoy()
	}
	if p.result.Evidence != "" {
		p.Evidence, p.Note = p.result.Evidence, p.result.Note
	}
}

func (p *tablePurge) judgeAfterDecoy(requireWitness bool) notify.Result {
	const passed = "Electric's slot has passed the decoy, "
	switch {
	case p.allDead():
		return notify.Result{Evidence: Witnessed, Note: "the decoy was sent and the canary is dead"}
	case p.anyAlive():
		p.Survived = true
		return notify.Result{Note: passed + "but a shape on the table is still alive"}
	case p.Survived:
		return notify.Result{Stuck: true, Note: "a shape outlived the decoy and has not been seen to die: " + resetAdvice}
	case p.Lost && (p.Canary == nil || p.Canary.is(unknown)):
		return notify.Result{Stuck: true, Note: passed + "but a failed poll lost sight of the canary: " +
			"run confirm once a client has subscribed to the table again (or: shapedrop markers TABLE --waive TARGET)"}
	case p.stillKnown:
		return notify.Result{Note: passed + "but it still knows the table: waiting for its reconciler"}
	case requireWitness:
		return notify.Result{Stuck: true, Note: passed + "but no canary witnessed it: to settle for that, run confirm without --require witnessed"}
	}
	return notify.Result{Evidence: Consumed, Note: passed + "and no canary could be watched"}
}

func (p *tablePurge) judgeWithoutDecoy() notify.Result {
	noticed := slices.ContainsFunc(p.markers, noticedByElectric)
	// Electric's own checks go by OID, so only a canary on the marked table will do.
	witness := p.Canary != nil && p.Canary.RelID == p.relID
	// They cannot miss a table that has lost its name. They can miss a change to
	// one that has kept it, so there a canary's death may be mere expiry.
	notExpiry := p.holder.OID != p.relID || time.Since(p.SeenAlive) < maxUnwatched
	why := "no decoy, because " + p.refused.What
	switch {
	case witness && p.allDead() && (p.unpublishedSinceCanary() || noticed && notExpiry):
		return notify.Result{Evidence: Witnessed, Note: "Electric purged it by itself, and the canary is dead"}
	case !noticed:
		why += ", and Electric never notices this change by itself"
	case !witness || !p.anyAlive():
		why += ", and there is no canary to show what Electric did by itself"
	case time.Since(p.Started) > reconcilerWait:
		why += ", and Electric's reconciler has missed the change"
	default:
		return notify.Result{Note: why + ": waiting for Electric's reconciler, which runs every 60 s"}
	}
	// With no canary left, the next call takes one, to witness what the operator does.
	p.Chosen = p.Canary != nil && !p.Canary.gone()
	return notify.Result{Stuck: true, Note: why + ". To have one sent, " + p.refused.Fix + ", and run confirm. Or " + resetAdvice}
}

func (p *tablePurge) anyAlive() bool {
	return slices.ContainsFunc(p.shapes(), func(s *shape) bool { return s.is(alive) })
}

// allDead reports whether the canary died, not by our DELETE, and no named shape is left.
func (p *tablePurge) allDead() bool {
	return p.Canary.is(dead) && !slices.ContainsFunc(p.Named, func(s *shape) bool { return !s.gone() })
}

// unpublishedSinceCanary reports whether the table has left Electric's publication since
// the canary lived, even if it is back. Electric takes it out only when it has no shape left.
func (p *tablePurge) unpublishedSinceCanary() bool {
	c := p.Canary
	return c != nil && c.RelID == p.relID && p.marked.Table != nil && c.Membership != 0 && c.Membership != p.marked.membership
}

// noticedByElectric reports whether Electric's own checks can see a change. They
// compare a table's OID, name and key, and its columns' names, types and nullability.
func noticedByElectric(m notify.Marker) bool {
	change, err := m.Change()
	if err != nil || change.Before == nil {
		return m.Kind == notify.Dropped || m.Kind == notify.Renamed
	}
	before, after := change.Before, change.After
	return after == nil || before.Schema != after.Schema || before.Name != after.Name ||
		!slices.Equal(before.PrimaryKey, after.PrimaryKey) ||
		!slices.EqualFunc(before.Columns, after.Columns, func(a, b notify.Column) bool {
			// A column dropped and added again looks the same to Electric.
			a.Num = b.Num
			return a == b
		})
}
