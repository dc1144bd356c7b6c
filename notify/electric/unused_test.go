package electric_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/electric"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

func TestUnused(t *testing.T) {
	t.Parallel()
	for name, ddl := range changes {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, standin.Options{}, electric.Options{RequireWitness: true})
			w.electric.Subscribe("others")
			w.prepare()
			w.confirms(w.change(ddl), electric.Unused)
			require.Empty(t, w.electric.Relations())
		})
	}
}

func TestALockedTableDelaysNeitherGlanceNorPurge(t *testing.T) {
	w := newWorld(t, standin.Options{}, noDecoy)
	w.prepare()
	w.electric.Subscribe("items")
	markers := w.change(rewrite)
	w.sticks(markers, "never notices")
	unused := w.change("DROP TABLE others")

	defer w.db.Begin("LOCK items")()
	w.target.Glance(t.Context())
	w.confirms(unused, electric.Unused)
	w.sticks(markers, "never notices")
}

func TestUnusedIsKeptUntilElectricIsBack(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.electric.SetHealth("starting")
	require.ErrorContains(t, w.target.Prepare(t.Context()), "starting")
	markers := w.change(drop)
	_, err := w.target.Purge(t.Context(), markers)
	require.ErrorContains(t, err, "starting")

	w.electric.SetHealth("active")
	w.restart(electric.Options{})
	w.confirms(markers, electric.Unused)
}

func TestInDoubtItPurges(t *testing.T) {
	t.Parallel()
	t.Run("subscribed to since Prepare", func(t *testing.T) {
		w := newWorld(t, standin.Options{}, electric.Options{})
		w.prepare()
		shape := w.electric.Subscribe("items")
		w.target.Glance(t.Context())
		w.confirms(w.change(recreate), electric.Consumed)
		require.False(t, w.electric.Has(shape))
	})
	t.Run("dropped before Prepare and marked after", func(t *testing.T) {
		w := newWorld(t, standin.Options{}, electric.Options{})
		shape := w.electric.Subscribe("items")
		w.db.Exec(drop)
		w.prepare()
		w.confirms(w.captured("SELECT"), electric.Witnessed)
		require.False(t, w.electric.Has(shape))
	})
	t.Run("marked before Prepare", func(t *testing.T) {
		w := newWorld(t, standin.Options{}, electric.Options{})
		w.electric.Subscribe("items")
		markers := w.change(drop)
		w.prepare()
		w.confirms(markers, electric.Witnessed)
		w.confirms(w.change("SELECT shapedrop.notify('items')"), electric.Consumed)
	})
	t.Run("unpublished by the migration", func(t *testing.T) {
		w := newWorld(t, standin.Options{}, electric.Options{})
		shape := w.electric.Subscribe("items")
		w.prepare()
		w.confirms(w.change("ALTER PUBLICATION "+w.electric.Publication+" DROP TABLE items; "+rewrite), electric.Witnessed)
		require.False(t, w.electric.Has(shape))
		require.Empty(t, w.membership("items"))
	})
	t.Run("unpublished by the last migration", func(t *testing.T) {
		w := newWorld(t, standin.Options{}, electric.Options{})
		shape := w.electric.Subscribe("items")
		w.prepare()
		w.electric.Reconcile()
		w.db.Exec("ALTER PUBLICATION " + w.electric.Publication + " DROP TABLE items")
		w.restart(electric.Options{})
		w.prepare()
		w.until(w.change(rewrite), final)
		require.False(t, w.electric.Has(shape))
	})
	t.Run("a publication takes in tables without listing them", func(t *testing.T) {
		t.Parallel()
		w := newWorldOn(t, testutil.NewDB(t), standin.Options{}, noDecoy)
		w.db.Exec("SELECT shapedrop.capture()")
		wide := []string{"ALL TABLES"}
		if w.db.Version() >= 15 {
			wide = append(wide, "TABLES IN SCHEMA public")
		}
		for _, tables := range wide {
			w.prepare()
			w.db.Admin.Exec("CREATE PUBLICATION electric_publication_wide FOR " + tables)
			w.target.Glance(t.Context())
			w.db.Admin.Exec("DROP PUBLICATION electric_publication_wide")
			w.confirms(w.captured(rewrite), electric.Consumed)
		}
	})
	t.Run("the stream id is another Electric's", func(t *testing.T) {
		w := newWorld(t, standin.Options{}, electric.Options{})
		actual := standin.Start(t, w.db, standin.Options{StreamID: w.db.Name + "b"})
		shape := actual.Subscribe("items")
		w.instance.URL = actual.URL
		w.restart(electric.Options{})
		w.prepare()
		w.confirms(w.change(drop), electric.Witnessed)
		require.False(t, actual.Has(shape))
	})
	t.Run("the publication is not the slot's", func(t *testing.T) {
		testutil.Slow(t)
		t.Parallel()
		db := testutil.NewDB(t)
		w := newWorldOn(t, db, standin.Options{}, noDecoy)
		db.Exec("CREATE PUBLICATION mistaken")
		w.instance.Publication = "mistaken"
		w.restart(electric.Options{})
		w.sticks(w.change(rewrite), "--electric-publication")
		require.Empty(t, db.Rows("TABLE shapedrop.exempt_publications"))

		// What another role's slot reads cannot be seen.
		hidden := standin.Start(t, db.Admin, standin.Options{Slot: "own_" + db.Name, Publication: "own"})
		hidden.Subscribe("others")
		w.instance.URL, w.instance.Slot = hidden.URL, hidden.Slot
		w.restart(noDecoy)
		w.prepare()
		w.confirms(w.change("DROP TABLE others"), electric.Witnessed)
	})
}

func TestNamesOfItsOwn(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	w := newWorldOn(t, db, standin.Options{Slot: "own_" + db.Name, Publication: "own"}, electric.Options{})
	w.prepare()
	w.confirms(w.change("DROP TABLE others"), electric.Unused)

	w.electric.Subscribe("items")
	w.confirms(w.change(rewrite), electric.Witnessed)
	w.electric.Reset()
	w.awaitUnpublished("items")
	w.db.Exec("SELECT shapedrop.capture()")
	require.Empty(t, w.db.Rows("SELECT FROM shapedrop.markers WHERE kind = 'publication'"))
}
