package electric_test

import (
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/electric"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

var lostNames = map[string]string{
	"drop": drop, "recreate": recreate, "rename": rename,
	"new schema": "CREATE SCHEMA attic; ALTER TABLE items SET SCHEMA attic",
	"swap":       "CREATE TABLE next (id int PRIMARY KEY); ALTER TABLE items RENAME TO old; ALTER TABLE next RENAME TO items",
}

const leftBaits = "SELECT relname FROM pg_class WHERE starts_with(relname, 'scratch_')"

// The stand-in's own checks are a minute away, and its stream stands still.
func TestALostNameNeedsNoRightAndNoDecoy(t *testing.T) {
	t.Parallel()
	for name, ddl := range lostNames {
		for mode, start := range map[string]func(*testing.T) *world{
			"manual":             newManualWorld,
			"too old for decoys": func(t *testing.T) *world { return newWorld(t, standin.Options{Version: "1.7.2"}, noDecoy) },
		} {
			t.Run(name+" "+mode, func(t *testing.T) {
				w := start(t)
				all, some, other := w.electric.Subscribe("items"), w.electric.Subscribe("items", "where", "id = 1"), w.electric.Subscribe("others")
				published := w.electric.Published()
				w.prepare()
				w.electric.SetStalled(true)
				w.confirms(w.change(ddl), electric.Witnessed)
				require.Equal(t, []bool{false, false, true}, []bool{w.electric.Has(all), w.electric.Has(some), w.electric.Has(other)})
				if name != "swap" {
					require.Equal(t, published, w.electric.Published())
				}
				require.Empty(t, w.db.Rows(leftBaits))
			})
		}
	}
}

// A client that comes while the check is removing shapes gets one with the old OID, which
// reads the new table and is sent none of its changes.
func TestAShapeMadeFromTheOldTableDuringTheNudgeGoesToo(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	w.prepare()
	markers := w.change(recreate)
	// The first nudge seems to do its work, but takes only the canary.
	w.electric.SetDeaf(true)
	late := w.electric.Subscribe("items", "where", "id > 0")
	end := sync.OnceFunc(func() { w.electric.Expire("false") })
	w.electric.Intercept(func(out http.ResponseWriter, r *http.Request, next http.Handler) {
		query := r.URL.Query()
		next.ServeHTTP(out, r)
		if strings.Contains(query.Get("table"), "scratch_") && query.Has("where") {
			end()
		}
	})
	w.leaves(markers, "still alive")
	w.electric.SetDeaf(false)
	w.confirms(markers, electric.Witnessed)
	require.False(t, w.electric.Has(late))
}

func TestNoLongerServedIsNoWitness(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{RequireWitness: true})
	shape := w.electric.Subscribe("items")
	w.prepare()
	w.restart(electric.Options{RequireWitness: true})
	w.electric.SetDeaf(true)
	markers := w.change(drop)
	// A request for a new filter fails, and makes Electric forget the table.
	shape.Ask(http.MethodGet, "offset", "-1", "where", "id = 7")
	require.False(t, shape.Served())
	w.sticks(markers, "no canary witnessed it")
	require.True(t, w.electric.Has(shape))
}

func TestANudgeThatIsNotAnsweredConfirmsNothing(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	markers := w.change(drop)
	w.answer(func(r *http.Request) bool {
		return strings.Contains(r.URL.RawQuery, "scratch_") && r.URL.Query().Has("where")
	},
		func(out http.ResponseWriter, _ *http.Request) { out.WriteHeader(http.StatusInternalServerError) })
	w.leaves(markers, "have Electric check its publication: answer 500")
	require.Empty(t, w.db.Rows(leftBaits))
}

// Without Prepare there is no history to call it unused.
func TestATableThatElectricDoesNotServeGetsNoDecoy(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.db.Exec("ALTER TABLE items REPLICA IDENTITY FULL")
	markers := w.change(rewrite)
	defer w.db.Begin("SELECT FROM items")()
	w.confirms(markers, electric.Consumed)
	require.Empty(t, w.electric.Published())
}

func TestATableUnpublishedByHand(t *testing.T) {
	t.Parallel()
	t.Run("is published again, and then gets a decoy", func(t *testing.T) {
		w := newWorld(t, standin.Options{}, electric.Options{})
		shape := w.electric.Subscribe("items")
		w.confirms(w.change("ALTER PUBLICATION "+w.electric.Publication+" DROP TABLE items; "+rewrite), electric.Witnessed)
		require.False(t, w.electric.Has(shape))
	})
	t.Run("loses its shapes under manual publishing", func(t *testing.T) {
		w := newManualWorld(t)
		shape := w.electric.Subscribe("items")
		w.prepare()
		w.db.Admin.Exec("ALTER PUBLICATION " + w.electric.Publication + " DROP TABLE items")
		w.confirms(w.change(rewrite), electric.Witnessed)
		require.False(t, w.electric.Has(shape))
	})
	t.Run("is not confirmed while Electric cannot get its lock", func(t *testing.T) {
		w := newWorld(t, standin.Options{}, electric.Options{})
		w.electric.Subscribe("items")
		markers := w.change("ALTER PUBLICATION " + w.electric.Publication + " DROP TABLE items; " + rewrite)
		defer w.db.Begin("LOCK items IN SHARE MODE")()
		w.leaves(markers, "have Electric check its publication")
	})
}

func TestABaitThatAKilledRunLeft(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	var bait string
	w.answer(func(r *http.Request) bool {
		if table := r.URL.Query().Get("table"); strings.Contains(table, "scratch_") {
			bait = table
		}
		return false
	}, nil)
	w.confirms(w.change(drop), electric.Consumed)
	w.electric.Intercept(nil)

	w.db.Exec("CREATE TABLE " + bait + " ()")
	w.restart(electric.Options{})
	w.until(nil, final)
	require.Empty(t, w.db.Rows(leftBaits))

	w.db.Exec("CREATE TABLE " + bait + " ()")
	removed, err := sql.Uninstall(t.Context(), w.db.Pool, nil)
	require.NoError(t, err)
	require.True(t, removed)
}

const renameAside = "ALTER TABLE items RENAME TO old; CREATE TABLE items (id int PRIMARY KEY, price int); INSERT INTO items VALUES (5, 5)"

// follows requires that a new shape on items is sent a write.
func (w *world) follows() {
	w.Helper()
	shape := w.electric.Subscribe("items")
	require.NotEmpty(w, w.membership("items"), "it is served from the old table's OID")
	w.db.Exec("INSERT INTO items VALUES (6, 6)")
	testutil.Eventually(w, "the write", func() bool { return len(shape.Rows("id")) == 2 })
}

func TestElectricForgetsTheOldNameOfARenamedTable(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	w.until(w.change(renameAside), func(r notify.Result) bool { return r.Evidence != "" })
	w.electric.Subscribe("old")
	w.follows()
}

// Once Electric has looked the table up by its new name, it cannot forget the old one.
func TestANameThatElectricHasWrongIsNotConfirmed(t *testing.T) {
	t.Parallel()
	for _, client := range []string{"has gone", "keeps coming back"} {
		t.Run(client, func(t *testing.T) {
			w := newWorld(t, standin.Options{}, electric.Options{})
			w.electric.Subscribe("items")
			w.prepare()
			markers := w.change(renameAside)
			w.electric.Subscribe("old")
			if client == "keeps coming back" {
				w.answer(func(r *http.Request) bool {
					if query := r.URL.Query(); strings.Contains(query.Get("table"), "items") && query.Get("offset") == "-1" {
						testutil.Eventually(t, "a shape on the old table", func() bool {
							return w.electric.Ask(http.MethodGet, url.Values{"table": {"old"}, "offset": {"-1"}}).Status == http.StatusOK
						})
					}
					return false
				}, nil)
			}
			const why = "still takes the name for that of public.old"
			w.sticks(markers, why)
			w.restart(electric.Options{})
			result := w.leaves(markers, why)
			require.Empty(t, w.decoys())

			_, fix, _ := strings.Cut(result.Note, "run confirm after: ")
			w.db.Exec(fix)
			testutil.Eventually(t, "Electric to read the write", func() bool { return len(w.electric.Filters("public.items")) == 0 })
			w.restart(electric.Options{})
			w.until(markers, func(r notify.Result) bool { return r.Evidence != "" })
			w.follows()
		})
	}
}
