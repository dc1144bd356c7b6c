package electric_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/electric"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

func TestAURLIsEnough(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]standin.Options{
		"a stream id":      {},
		"a temporary slot": {Temporary: true},
		"names of its own": {Slot: "embedded", Publication: "own"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, settings, electric.Options{})
			w.instance = electric.Instance{Name: "electric", URL: w.electric.URL, Secret: standin.Secret}
			w.restart(electric.Options{})
			shape := w.electric.Subscribe("items")
			if !settings.Temporary {
				w.electric.Sleep()
			}
			w.prepare()
			w.confirms(w.change(rewrite), electric.Witnessed)
			require.False(t, w.electric.Has(shape))
			slots, publications := w.target.Owned()
			require.Equal(t, []string{w.electric.Slot, w.electric.Publication}, append(slots, publications...))
		})
	}
}

func TestTheHintNamesAFlagThatWorks(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	second := standin.Start(t, w.db, standin.Options{Slot: "embedded_" + w.db.Name, Publication: "own"})
	w.instance = electric.Instance{Name: "electric", URL: second.URL, Secret: standin.Secret}
	w.restart(electric.Options{})
	shape := second.Subscribe("items")
	markers := w.change(rewrite)
	// Two Electrics show, and nothing says which is behind the URL.
	w.sticks(markers, "pass --electric-stream-id "+w.db.Name+" or --electric-slot "+second.Slot)

	w.instance.Slot = second.Slot
	w.restart(electric.Options{})
	w.confirms(markers, electric.Witnessed)
	require.False(t, second.Has(shape))
}

func TestAMistakenStreamIDIsNotGuessedAway(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.instance.StreamID = "mistaken"
	w.restart(electric.Options{})
	w.sticks(w.change(rewrite), "pass --electric-stream-id "+w.db.Name)
}

func TestTheDefaultSlotIsNotTakenOnTrustBesideAnother(t *testing.T) {
	w := newWorld(t, standin.Options{Slot: "electric_slot_default", Publication: "electric_publication_default"}, electric.Options{})
	eu := standin.Start(t, w.db, standin.Options{StreamID: "eu"})
	shape := eu.Subscribe("items")
	w.instance = electric.Instance{Name: "electric", URL: eu.URL, Secret: standin.Secret}
	w.restart(electric.Options{})
	require.Contains(t, w.problems(), "--electric-stream-id eu")
	w.prepare()
	markers := w.change(rewrite)
	w.sticks(markers, "--electric-stream-id eu")

	w.instance.StreamID = "eu"
	w.restart(electric.Options{})
	w.confirms(markers, electric.Witnessed)
	require.False(t, eu.Has(shape))
}

func TestSeveralInstances(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	second := standin.Start(t, w.db, standin.Options{StreamID: w.db.Name + "b"})
	here, there := w.electric.Subscribe("items"), second.Subscribe("items")
	// The second has the slot that the first does not claim.
	targets := w.restart(electric.Options{}, electric.Instance{URL: second.URL, Secret: standin.Secret})
	markers := w.change(rewrite)

	w.confirms(markers, electric.Witnessed)
	require.False(t, w.electric.Has(here))
	require.True(t, second.Has(there))
	w.target = targets[1]
	w.confirms(markers, electric.Witnessed)
	require.False(t, second.Has(there))
}

func TestNothingIsConfirmedOverAWaitingInstance(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"rewrite", "drop"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, standin.Options{}, electric.Options{})
			shape := w.electric.Subscribe("items")
			second := w.electric.Waiting()
			const why = "a second Electric is waiting"
			require.Contains(t, w.problems(), why)
			require.Contains(t, w.said(), why)
			markers := w.change(changes[name])
			require.False(t, w.leaves(markers, why).Stuck)
			require.False(t, w.electric.Has(shape), "the active one is purged all the same")
			w.leaves(markers, why)

			require.Regexp(t, `pg_terminate_backend\([1-9]`, w.problems())
			second.Stop()
			w.confirms(markers, electric.Witnessed)
		})
	}
}
