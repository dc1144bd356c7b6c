package electric_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/electric"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

// These tests are of what is left when no decoy may be sent.

var noDecoy = electric.Options{NoDecoy: true}

const (
	waiting   = "waiting for Electric's reconciler"
	addColumn = "ALTER TABLE items ADD note text"
)

func TestWaitsForTheReconciler(t *testing.T) {
	t.Parallel()
	for name, ddl := range map[string]string{"new column": addColumn, "new type": "ALTER TABLE items ALTER price TYPE bigint"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, standin.Options{}, noDecoy)
			shape := w.electric.Subscribe("items", "columns", "id")
			w.prepare()
			w.electric.SetDeaf(true)
			markers := w.change(ddl)
			w.electric.Reconcile()
			require.False(t, w.leaves(markers, waiting).Stuck)

			w.electric.SetDeaf(false)
			w.electric.Reconcile()
			w.confirms(markers, electric.Witnessed)
			require.False(t, w.electric.Has(shape))
			require.Empty(t, w.electric.Relations())
		})
	}
}

func TestElectricWasQuickerThanWeWere(t *testing.T) {
	w := newWorld(t, standin.Options{}, noDecoy)
	w.electric.Subscribe("items")
	w.prepare()
	testutil.Eventually(t, "the poll", func() bool { return w.electric.Polled() > 0 })
	markers := w.change(rename)
	// Not in the same transaction, which a slot can carry before its marker is visible.
	w.db.Exec("INSERT INTO goods VALUES (3, 3)")
	w.awaitUnpublished("goods")
	w.confirms(markers, electric.Witnessed)
}

func TestDoesNotWaitInVain(t *testing.T) {
	t.Parallel()
	for name, ddl := range map[string]string{
		"rewrite":    rewrite,
		"enum label": "ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'",
		"re-added":   "ALTER TABLE items DROP mood, ADD mood mood",
		"manual":     "SELECT shapedrop.notify('items')",
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, standin.Options{}, noDecoy)
			w.db.Exec("CREATE TYPE mood AS ENUM ('ok'); ALTER TABLE items ADD mood mood")
			shape := w.electric.Subscribe("items")
			w.prepare()
			markers := w.change(ddl)
			w.electric.Reconcile()
			require.True(t, w.electric.Has(shape))
			w.sticks(markers, "never notices")

			// The operator takes the advice.
			w.restart(noDecoy)
			w.electric.Reset()
			w.awaitUnpublished("items")
			w.electric.Subscribe("items")
			w.confirms(markers, electric.Witnessed)
		})
	}
}

func TestATableUnpublishedByHandKeepsItsShapes(t *testing.T) {
	w := newWorld(t, standin.Options{}, noDecoy)
	shape := w.electric.Subscribe("items")
	markers := w.change(rewrite)
	w.sticks(markers, "never notices")
	w.restart(noDecoy)
	w.db.Exec("ALTER PUBLICATION " + w.electric.Publication + " DROP TABLE items")
	w.sticks(markers, "never notices")
	w.sticks(markers, "never notices")
	require.True(t, shape.Served())
}

func TestAnExpiredCanaryIsNoWitness(t *testing.T) {
	w := newWorld(t, standin.Options{}, noDecoy)
	w.electric.Subscribe("items")
	markers := w.change(rewrite)
	w.sticks(markers, "never notices")
	w.electric.Expire("false")
	w.restart(noDecoy)
	w.sticks(markers, "never notices")
}

func TestACanaryTruncatedBeforeTheChangeIsNoWitness(t *testing.T) {
	w := newWorld(t, standin.Options{}, noDecoy)
	w.electric.Subscribe("items")
	w.prepare()
	w.restart(noDecoy)
	w.db.Exec("TRUNCATE items")
	w.awaitUnpublished("items")
	w.electric.Subscribe("items")
	w.electric.SetDeaf(true)
	w.leaves(w.change(drop), "still alive")
}

func TestOurOwnDeleteIsNoProof(t *testing.T) {
	options := electric.Options{NoDecoy: true, Shapes: []string{"items?where=id = 1"}}
	w := newWorld(t, standin.Options{AllowDelete: true}, options)
	named := w.electric.Subscribe("items", "where", "id = 1")
	w.electric.Subscribe("items")
	w.prepare()
	w.leaves(w.change(addColumn), waiting)
	require.False(t, w.electric.Has(named))
	require.Equal(t, []string{"", "false"}, w.electric.Filters("public.items"))
}

func TestALaterProcessSeesTheReconcilersWork(t *testing.T) {
	w := newWorld(t, standin.Options{}, noDecoy)
	w.electric.Subscribe("items")
	w.prepare()
	markers := w.change(addColumn)
	w.leaves(markers, waiting)
	w.restart(noDecoy)
	w.leaves(markers, waiting)
	w.restart(noDecoy)
	w.electric.Reconcile()
	w.electric.Subscribe("items")
	w.confirms(markers, electric.Witnessed)
}
