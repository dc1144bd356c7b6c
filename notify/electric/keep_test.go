package electric_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/electric"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

// The write is in flight from just after the purge until a client has its new shape.
func TestAPurgeLosesNoWrite(t *testing.T) {
	t.Parallel()
	w := newWorldOn(t, testutil.NewDB(t), standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	before := w.membership("items")
	w.confirms(w.change(rewrite), electric.Witnessed)
	w.electric.Reconcile()

	commit := w.db.Begin("INSERT INTO items VALUES (3, 3)")
	shape := w.electric.Subscribe("items")
	commit()
	w.db.Exec("INSERT INTO items VALUES (4, 4)")
	testutil.Eventually(t, "the later write", func() bool { return strings.Contains(strings.Join(shape.Rows("id"), ""), "4") })
	require.Equal(t, []string{"1", "2", "3", "4"}, shape.Rows("id"))
	require.Equal(t, before, w.membership("items"), "the table has left the publication")
	require.Len(t, w.decoys(), 1)
	require.Empty(t, w.db.Rows(leftBaits))
}

// withoutHold keeps the request for a hold from Electric, and has each new canary wait
// until the table has left the publication.
func (w *world) withoutHold() {
	w.answer(func(r *http.Request) bool {
		query := r.URL.Query()
		if query.Get("offset") == "-1" && len(w.decoys()) > 0 && len(w.electric.Filters("public.items")) == 0 {
			w.awaitUnpublished("items")
		}
		return strings.Contains(query.Get("table"), "scratch_")
	}, func(out http.ResponseWriter, _ *http.Request) { out.WriteHeader(http.StatusInternalServerError) })
}

func TestATableThatLeftThePublicationIsPurgedAgain(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	var lacking *standin.Shape
	// A client comes back in the gap, during a write.
	gap := sync.OnceFunc(func() {
		w.awaitUnpublished("items")
		commit := w.db.Begin("INSERT INTO items VALUES (3, 3)")
		defer commit()
		lacking = w.electric.Subscribe("items")
	})
	w.answer(func(r *http.Request) bool {
		query := r.URL.Query()
		if len(w.decoys()) == 1 && query.Get("where") == "false" && query.Get("offset") == "-1" {
			gap()
		}
		return len(w.decoys()) == 0 && strings.Contains(query.Get("table"), "scratch_")
	}, func(out http.ResponseWriter, _ *http.Request) { out.WriteHeader(http.StatusInternalServerError) })

	for _, result := range w.until(w.change(rewrite), final) {
		require.Equal(t, electric.Witnessed, result.Evidence)
		require.NotContains(t, result.Note, "upgrade")
	}
	require.Len(t, w.decoys(), 2)
	require.False(t, w.electric.Has(lacking))
	require.Equal(t, []string{"1", "2", "3"}, lacking.Rows("id"))
}

func TestALostWriteThatCannotBePreventedIsWarnedOf(t *testing.T) {
	t.Parallel()
	for version, decoys := range map[string]int{"1.7.12": 3, "1.8.0": 1} {
		t.Run(version, func(t *testing.T) {
			w := newWorld(t, standin.Options{Version: version}, electric.Options{})
			w.electric.Subscribe("items")
			w.withoutHold()
			result := w.until(w.change(rewrite), final)[0]
			require.Equal(t, electric.Witnessed, result.Evidence)
			require.Equal(t, decoys > 1, strings.Contains(result.Note, "upgrade Electric to 1.8"), result.Note)
			require.Len(t, w.decoys(), decoys)
		})
	}
}

// A decoy puts its table back in Electric's cache. Were the next change taken for one to
// an unused table, a new shape would have the old columns.
func TestTheChangeAfterADecoyIsNotUnused(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"1.7.12", "1.8.0"} {
		t.Run(version, func(t *testing.T) {
			w := newWorld(t, standin.Options{Version: version}, electric.Options{})
			w.electric.Subscribe("items")
			w.confirms(w.change(rewrite), electric.Witnessed)
			w.electric.Reconcile()

			w.restart(electric.Options{})
			w.prepare()
			w.confirms(w.change("ALTER TABLE items ADD note text DEFAULT 'new'"), electric.Witnessed)
			require.Equal(t, []string{"new", "new"}, w.electric.Subscribe("items").Rows("note"))
		})
	}
}
