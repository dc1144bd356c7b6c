package electric

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Every Result is decided in this file. The first row that applies wins.
//
//	decoy or nudge  what is known                                    result
//	any             the secret, slot or publication is wrong         stuck
//	any             not published since before the change            Unused
//	any             a request, the decoy or the nudge failed         wait
//	to come, or not yet delivered                                    wait
//	delivered       the name is in use, and Electric has it wrong    stuck
//	delivered       the canary is dead, and every named shape gone   Witnessed
//	delivered       a watched shape is alive                         wait and send again; in the end, stuck
//	delivered       one was alive too long, or was lost sight of     stuck
//	delivered       that is not yet certain, or was a moment ago     wait
//	delivered       anything else                                    Consumed; stuck under RequireWitness
//	refused         Electric's own checks have killed the canary     Witnessed
//	refused         they never notice such a change                  stuck
//	refused         there is no live canary on the marked table      stuck
//	refused         they have had reconcilerWait to notice           stuck
//	refused         anything else                                    wait
//
// Evidence of any kind is held back while a second instance is waiting for the slot.

const (
	// removalWait is how long Electric is given to remove a shape, which it does only
	// after it has acknowledged the decoy or answered the nudge.
	removalWait = 5 * time.Second
	// unseenWait is how long it is given where there may be shapes, and none can be watched.
	unseenWait = 500 * time.Millisecond
	// reconcilerWait is three periods of Electric's own checks.
	reconcilerWait = 3 * time.Minute
	// A canary that went unseen for longer than maxUnwatched may have died of expiry,
	// since Electric expires idle shapes first.
	maxUnwatched = 15 * time.Minute
)

// findUnused records which tables nobody could have cached. Only this process has the
// history that tells, so it is done even if Electric is down.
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

// weakest returns the result of a marker that waits for those purges.
func weakest(purges []*tablePurge, slot slotState) notify.Result {
	order := []string{"", Consumed, Witnessed, Unused}
	p := slices.MinFunc(purges, func(a, b *tablePurge) int {
		return cmp.Compare(slices.Index(order, a.Evidence), slices.Index(order, b.Evidence))
	})
	switch {
	case p.open():
		return p.result
	case slot.Waiter != 0:
		waiting := waitingInstance(slot.Slot)
		return notify.Result{Note: waiting.What + ": " + waiting.Fix}
	}
	return notify.Result{Evidence: p.Evidence, Note: p.Note}
}

// judgeSetUp applies the first two rows. A table counts as Unused only once Electric is
// seen to be running on the publication that it was absent from.
func (p *tablePurge) judgeSetUp(slot slotState) {
	if slot.problem != nil {
		p.result = notify.Result{Note: slot.problem.What + ": " + slot.problem.Fix, Stuck: true}
	} else if p.UnusedIn == slot.PublicationOID {
		p.Evidence, p.Note = Unused, "Electric did not publish it before or after the change"
	}
}

// due reports whether Electric has been delivered all that it is going to be.
func (p *tablePurge) due() bool {
	return !p.Delivered.IsZero() || !p.sent() && p.Chosen && p.refused != nil
}

// overdue reports whether the shapes should be gone by now.
func (p *tablePurge) overdue() bool {
	return !p.Delivered.IsZero() && time.Since(p.Delivered) > removalWait
}

// judge applies the other rows. confirmed is the position of Electric's slot.
func (t *Target) judge(p *tablePurge, confirmed pg.LSN) {
	if p.Canary.is(alive) {
		p.SeenAlive = time.Now()
	}
	// Electric's check spares a shape under the old name if the table has one under its new name too.
	p.misnamed = p.misnamed || p.moved != nil && p.Repeats > 0 && p.anyAlive() && p.overdue()
	switch {
	case p.failure != nil:
		p.result = notify.Result{Note: p.failure.Error()}
	case !p.due() && p.sent():
		p.result = notify.Result{Note: "waiting for slot " + t.stream().Name + " to pass the decoy"}
	case !p.due() && p.FailedSends > 0:
		p.result = notify.Result{Note: "the decoy is not sent yet: " + electricdb.ErrBusy.Error()}
	case !p.due():
		p.result = notify.Result{Note: "waiting its turn to be purged"}
	case p.misnamed && p.current.Table != nil:
		p.result = notify.Result{Stuck: true, Note: t.misnaming(p)}
	case p.sent() && p.anyAlive() && p.overdue() && p.Resends >= maxResends:
		p.result = notify.Result{Stuck: true, Note: "a shape on the table is still alive after several decoys: check that slot " +
			t.stream().Name + " is this Electric's, or " + t.resetAdvice(p)}
	case p.sent():
		if p.misnamed {
			p.warning = t.misnaming(p)
		}
		p.result = t.judgeDelivered(p, confirmed)
	default:
		p.result = t.judgeWithoutDecoy(p)
	}
	if p.result.Evidence != "" && p.warning != "" {
		p.result.Note += "; but " + p.warning
	}
	if p.result.Evidence != "" {
		p.Evidence, p.Note = p.result.Evidence, p.result.Note
	}
}

// resetAdvice is the way out that is always left.
func (t *Target) resetAdvice(p *tablePurge) string {
	return "restart Electric on empty storage, which purges every table, and run confirm once a client is back (if that still cannot tell: " +
		"shapedrop markers " + display.Shell(display.Name(p.name.Schema, p.name.Table)) + " --waive " + display.Shell(t.name) + ")"
}

func (t *Target) judgeDelivered(p *tablePurge, confirmed pg.LSN) notify.Result {
	done := "Electric has read the decoy, "
	if p.Nudged {
		done = "Electric has checked its publication, "
	}
	switch {
	case p.allDead():
		return notify.Result{Evidence: Witnessed, Note: done + "and the canary is dead"}
	case p.anyAlive():
		// Once another table has the name, a later process could not ask after the shape.
		p.Survived = p.Survived || p.overdue() || p.nameReused()
		return notify.Result{Note: done + "but a shape on the table is still alive"}
	case p.Survived:
		return notify.Result{Stuck: true, Note: done + "but a shape was alive afterwards, and has not been seen to die: " + t.resetAdvice(p)}
	case p.Lost && (p.Canary == nil || p.Canary.is(unknown)):
		return notify.Result{Stuck: true, Note: done + "but a failed poll lost sight of the canary: " + t.resetAdvice(p)}
	case !p.Nudged && confirmed < p.Barrier:
		return notify.Result{Note: "waiting for Electric's slot to pass the decoy"}
	case p.Nudged && p.nameReused() && time.Since(p.Delivered) < unseenWait:
		return notify.Result{Note: errRemoving.Error()}
	case t.options.RequireWitness:
		return notify.Result{Stuck: true, Note: done + "but no canary witnessed it: to settle for that, run confirm without --require witnessed"}
	}
	return notify.Result{Evidence: Consumed, Note: done + "and no canary could be watched"}
}

func (t *Target) judgeWithoutDecoy(p *tablePurge) notify.Result {
	noticed := slices.ContainsFunc(p.markers, noticedByElectric)
	// Electric's own checks go by OID, so only a canary on the marked table will do.
	witness := p.Canary != nil && p.Canary.RelID == p.relID
	// Electric takes a table out of its publication only when it has no shape left.
	emptied := witness && p.Canary.Membership != 0 && p.Canary.Membership != p.current.membership
	why := "no decoy, because " + p.refused.What
	switch {
	case witness && p.allDead() && (emptied || noticed && time.Since(p.SeenAlive) < maxUnwatched):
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
	return notify.Result{Stuck: true, Note: why + ". To have one sent, " + p.refused.Fix + ", and run confirm. Or " + t.resetAdvice(p)}
}

func (p *tablePurge) anyAlive() bool {
	return slices.ContainsFunc(p.shapes(), func(s *shape) bool { return s.is(alive) })
}

// allDead reports whether the canary died, not by our DELETE, and no named shape is left.
func (p *tablePurge) allDead() bool {
	return p.Canary.is(dead) && !slices.ContainsFunc(p.Named, func(s *shape) bool { return !s.gone() })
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
