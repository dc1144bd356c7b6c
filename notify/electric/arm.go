package electric

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/shapedrop/shapedrop/notify"
)

// armPatience is how long a purge is put off for want of a canary. After that,
// purging matters more than witnessing it.
const armPatience = 30 * time.Second

// arm chooses each job's probes, ahead of its decoy. What Prepare stored is only
// a candidate: a canary can die before the change, of a TRUNCATE or of expiry,
// and its death then says nothing of the shapes made since.
func (t *Target) arm(ctx context.Context, jobs []*job) {
	ctx, cancel := context.WithTimeout(ctx, askBudget)
	defer cancel()
	deletable := sync.OnceValue(func() bool { return t.deletable(ctx) })
	// A decoy's witness has to be alive now, however it was when last armed.
	each(only(jobs, func(j *job) bool { return !j.Armed || j.refused == nil }), func(_ int, j *job) {
		j.Armed = false
		if j.failure = t.armCanary(ctx, j, deletable); j.failure == nil {
			j.failure = t.armNamed(ctx, j)
		} else if time.Since(j.Started) > armPatience {
			j.Canary = nil
		}
		if j.failure == nil || time.Since(j.Started) > armPatience {
			j.Armed, j.failure, j.SeenAlive = true, nil, time.Now()
		}
	})
}

func (t *Target) armCanary(ctx context.Context, j *job, deletable func() bool) (err error) {
	canary := j.Canary
	var seen poll
	if canary != nil {
		seen = t.refresh(canary)
	}
	diedSince := seen.fate == dead && seen.outlived >= j.LastSeq
	// A new canary makes a better witness of a decoy. With no decoy to come, it
	// would wait for a purge that is over.
	replaceable := j.refused == nil && j.place.published()
	switch {
	case diedSince && !replaceable:
		return nil
	case canary != nil && canary.Fate == alive:
		// Its poll is still held.
	case j.place.published():
		canary, err = t.takeCanary(ctx, j.place, j.place.key)
		if key := keyBefore(j.markers[0]); errors.Is(err, errInvalid) && !slices.Equal(key, j.place.key) {
			// Electric may still be going by the table as it was.
			canary, err = t.takeCanary(ctx, j.place, key)
		}
	case canary != nil && !canary.gone():
		err = t.ask(ctx, j.place, canary, deletable)
	}
	if canary != nil && canary.Fate != unknown {
		j.Lost = false
	} else if seen.lost {
		j.Lost = true
	}
	if err != nil && !errors.Is(err, errInvalid) {
		return err
	}
	if j.Canary = nil; canary != nil && canary.Fate == alive {
		// If the migration unpublished the table, its absence will prove nothing.
		j.Canary, canary.Membership = canary, j.membership
	}
	return nil
}

func keyBefore(m notify.Marker) []string {
	if change, err := m.Change(); err == nil && change.Before != nil {
		return change.Before.PrimaryKey
	}
	return nil
}

// armNamed finds the handles of the named shapes that Prepare did not.
func (t *Target) armNamed(ctx context.Context, j *job) error {
	if !j.place.published() {
		return nil
	}
	for _, shape := range t.shapesOn(j.table) {
		same := func(p *probe) bool { return p.Query == shape.query }
		if i := slices.IndexFunc(j.Named, same); i >= 0 {
			if seen := t.refresh(j.Named[i]); seen.fate == alive || seen.fate == dead {
				continue
			}
		}
		p, err := t.takeNamed(ctx, j.place, shape)
		// The change may be what made the definition invalid.
		if errors.Is(err, errInvalid) {
			continue
		} else if err != nil {
			return err
		}
		j.Named = append(slices.DeleteFunc(j.Named, same), p)
	}
	return nil
}
