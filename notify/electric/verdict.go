package electric

import (
	"slices"
	"time"

	"github.com/shapedrop/shapedrop/notify"
)

const (
	// reconcilerPatience is three of Electric's periods.
	reconcilerPatience = 3 * time.Minute
	// maxUnwatched is how long a canary can go unseen and still vouch, alone, for
	// the reconciler. An idle shape is the first to expire.
	maxUnwatched = 15 * time.Minute

	resetAdvice = "restart Electric on empty storage, which purges every table, and run confirm " +
		"once a client is back (if that still cannot tell: shapedrop markers TABLE --waive TARGET)"
)

// judge gives a job its evidence, or a result that says what is missing. ripe
// says that the slot has passed its decoy, or that it will have none.
func (t *Target) judge(j *job, ripe bool) {
	if j.Canary != nil && j.Canary.Fate == alive {
		j.SeenAlive = time.Now()
	}
	switch {
	case j.failure != nil:
		j.result = notify.Result{Note: j.failure.Error()}
	case !ripe && j.sent():
		j.result = notify.Result{Note: "waiting for slot " + t.slot + " to pass the decoy"}
	case !ripe:
		j.result = notify.Result{Note: "waiting its turn for a decoy"}
	case j.sent():
		j.result = j.afterDecoy(t.options.RequireWitness)
		t.heeds = t.heeds || j.result.Evidence == Witnessed
	default:
		j.result = j.withoutDecoy()
	}
	if j.result.Evidence != "" {
		j.Evidence, j.Note = j.result.Evidence, j.result.Note
	}
}

func (j *job) anyAlive() bool {
	return slices.ContainsFunc(j.probes(), func(p *probe) bool { return p.Fate == alive })
}

// emptied reports whether Electric has unpublished the table since the canary
// lived, which it does only when no shape on it is left.
func (j *job) emptied() bool {
	c := j.Canary
	return c != nil && c.RelID == j.relID && j.exists && c.Membership != 0 && c.Membership != j.membership
}

// allDead reports whether the canary died, not by our hand, and no named shape is left.
func (j *job) allDead() bool {
	return j.Canary != nil && j.Canary.Fate == dead && !slices.ContainsFunc(j.Named, func(p *probe) bool { return !p.gone() })
}

func (j *job) afterDecoy(requireWitness bool) notify.Result {
	switch {
	case j.allDead():
		return notify.Result{Evidence: Witnessed, Note: "the decoy was sent and the canary is dead"}
	case j.anyAlive():
		j.Survived = true
		return notify.Result{Note: "Electric's slot has passed the decoy, but a shape on the table is still alive"}
	case j.Survived:
		return notify.Result{Stuck: true, Note: "a shape outlived the decoy and has not been seen to die: " + resetAdvice}
	case j.Lost && (j.Canary == nil || j.Canary.Fate == unknown):
		return notify.Result{Stuck: true, Note: "Electric's slot has passed the decoy, but a failed poll lost sight of the canary: " +
			"run confirm once a client has subscribed to the table again (or: shapedrop markers TABLE --waive TARGET)"}
	case j.stillServed:
		return notify.Result{Note: "Electric's slot has passed the decoy, but it still knows the table: waiting for its reconciler"}
	case requireWitness:
		return notify.Result{Stuck: true, Note: "Electric's slot has passed the decoy, but no canary witnessed it: " +
			"to settle for that, run confirm without --require witnessed"}
	}
	return notify.Result{Evidence: Consumed, Note: "Electric's slot has passed the decoy, and no canary could be watched"}
}

func (j *job) withoutDecoy() notify.Result {
	noticed := slices.ContainsFunc(j.markers, noticedByElectric)
	// Electric's own checks go by OID, so only a canary on the same one will do.
	witness := j.Canary != nil && j.Canary.RelID == j.relID
	// They cannot miss a table that is gone. On one that stays they can, so its
	// canary may merely have expired.
	gone := j.place.relID != j.relID
	if witness && j.allDead() && (j.emptied() || noticed && (gone || time.Since(j.SeenAlive) < maxUnwatched)) {
		return notify.Result{Evidence: Witnessed, Note: "Electric purged it by itself, and the canary is dead"}
	}
	why := "no decoy, because " + j.refused.What
	advice := ". To have one sent, " + j.refused.Fix + ", and run confirm. Or " + resetAdvice
	switch {
	case !noticed:
		why += ", and Electric never notices this change by itself"
	case !witness || !j.anyAlive():
		why += ", and there is no canary to show what Electric did by itself"
	case time.Since(j.Started) > reconcilerPatience:
		why += ", and Electric's reconciler has missed the change"
	default:
		return notify.Result{Note: why + ": waiting for Electric's reconciler, which runs every 60 s"}
	}
	// The next call takes a new canary if it can, to witness what the operator does.
	j.Armed = j.Canary != nil && !j.Canary.gone()
	return notify.Result{Note: why + advice, Stuck: true}
}

// noticedByElectric reports whether Electric's periodic checks can see a change.
// They compare a table's OID, name and key, and its columns' names, types and
// nullability.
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
