package powersync

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/owed"
)

// sightingsKey is the note that holds the sightings.
const sightingsKey = "sightings"

// A sighting lists the slots that there were, or that PowerSync was about to make, at a moment
// when some markers had committed. Every stream has a slot with a new name and a snapshot of its
// own, so one that is not listed has those changes. It does not matter who asked for it, or
// whether the reply to our request arrived.
type sighting struct {
	Markers []string `json:"markers"`
	Slots   []string `json:"slots"`
}

// olderSlots holds the slots of each marker's sighting, by its ID.
type olderSlots map[string][]string

// precedes reports whether a marker is known to have committed before a stream began.
func (o olderSlots) precedes(marker string, s *stream) bool {
	slots, sighted := o[marker]
	return sighted && s != nil && !slices.Contains(slots, s.slot)
}

// lookAfter looks at the service, and records a sighting for the markers that have none.
func (t *Target) lookAfter(ctx context.Context, batch []notify.Marker) (service, olderSlots, error) {
	notes := notify.Notes{DB: t.mender.Pool, Target: t.Name()}
	var sightings []sighting
	if _, err := notes.Get(ctx, sightingsKey, &sightings); err != nil {
		return service{}, nil, err
	}
	// These are read before the look, so that each has committed by then.
	unsighted, err := t.stillOwed(ctx, batch, sightings)
	if err != nil {
		return service{}, nil, err
	}
	s, err := t.look(ctx)
	if err != nil {
		return s, nil, err
	}
	for i := range sightings {
		sightings[i].Markers = slices.DeleteFunc(sightings[i].Markers, func(id string) bool {
			owed := unsighted[id]
			delete(unsighted, id)
			return !owed
		})
	}
	sightings = slices.DeleteFunc(sightings, func(old sighting) bool { return len(old.Markers) == 0 })
	if len(unsighted) > 0 {
		sightings = append(sightings, sighting{slices.Sorted(maps.Keys(unsighted)), slices.AppendSeq(s.ownSlots(), maps.Keys(s.slots))})
		err = notes.Put(ctx, sightingsKey, sightings)
	}
	older := olderSlots{}
	for _, each := range sightings {
		for _, id := range each.Markers {
			older[id] = each.Slots
		}
	}
	return s, older, err
}

// stillOwed returns the IDs of the batch, of the sighted markers that are still owed, and of
// those in the batches to come, so that one reprocess serves for them all.
func (t *Target) stillOwed(ctx context.Context, batch []notify.Marker, sightings []sighting) (map[string]bool, error) {
	var sighted, found []string
	for _, each := range sightings {
		sighted = append(sighted, each.Markers...)
	}
	ids, last := map[string]bool{}, int64(0)
	for _, marker := range batch {
		ids[marker.ID], last = true, marker.Seq
	}
	err := t.mender.Pool.QueryRow(ctx, `SELECT ARRAY(SELECT m.id::text FROM shapedrop.markers m, shapedrop.targets t
		WHERE t.name = $1 AND (m.seq > $2 OR m.id = ANY ($3::text[]::uuid[])) AND `+owed.SQL+`)`, t.Name(), last, sighted).Scan(&found)
	if err != nil {
		return nil, fmt.Errorf("read the ledger: %w", err)
	}
	for _, id := range found {
		ids[id] = true
	}
	return ids, nil
}

// reprocess is mend.Reader's Reload, for changes that the active stream is older than. It
// never confirms one: Purge does, once a newer stream is the active one.
func (t *Target) reprocess(ctx context.Context, s service, older olderSlots, changes []*mend.Change, allowed bool) ([]notify.Result, error) {
	if s.deploying == nil && allowed {
		note, err := t.begin(ctx, s)
		return slices.Repeat([]notify.Result{{Note: note}}, len(changes)), err
	}
	results := make([]notify.Result, len(changes))
	for i, change := range changes {
		after := !slices.ContainsFunc(change.IDs(), func(id string) bool { return !older.precedes(id, s.deploying) })
		switch failure := s.deploying.failure(); {
		case !after && !allowed:
		case failure != nil:
			results[i] = notify.Result{Note: "a reprocess is held up: " + troubled(failure).Note, Stuck: true}
		case !after:
			results[i].Note = "the reprocess on slot " + s.deploying.label + " may have begun before the change, and has to end before another can begin"
		case !s.deploying.exists:
			results[i].Note = "its replication worker has yet to begin the reprocess, on slot " + s.deploying.label
		default:
			results[i].Note = "it is reprocessing, on slot " + s.deploying.label
		}
	}
	return results, nil
}

// begin asks for a reprocess, and says what came of it.
func (t *Target) begin(ctx context.Context, s service) (note string, err error) {
	var begun struct {
		Slot string `json:"slot_name"`
	}
	switch err := t.api.call(ctx, http.MethodPost, reprocessPath, &begun); {
	case errors.Is(err, errBusy):
		return err.Error(), nil
	case err != nil:
		return "", err
	case begun.Slot == "" || begun.Slot == s.active.slot:
		// Nothing would show that it had ended, and each pass would ask for another.
		return "", odd(reprocessPath)
	}
	return "it was asked to reprocess, on slot " + t.api.Redact(begun.Slot), nil
}
