package electric_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/electric"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

// Markers from tail, confirm, reconcile and notify come with no Prepare.
func TestPurgeUnprepared(t *testing.T) {
	t.Parallel()
	for name, evidence := range map[string]string{
		"drop": electric.Witnessed, "recreate": electric.Consumed, "rename": electric.Witnessed, "rewrite": electric.Witnessed,
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, standin.Options{}, electric.Options{})
			shape, other := w.electric.Subscribe("items", "where", "id = 1"), w.electric.Subscribe("others")
			w.confirms(w.change(changes[name]), evidence)
			require.False(t, w.electric.Has(shape))
			require.True(t, w.electric.Has(other))
			require.Equal(t, []string{"public.items", "public.others"}, w.electric.Published())
		})
	}
}

func TestAnElectricThatPurgesNothing(t *testing.T) {
	t.Parallel()
	for name, ddl := range changes {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, standin.Options{}, electric.Options{})
			shape := w.electric.Subscribe("items")
			w.electric.SetDeaf(true)
			w.prepare()
			markers := w.change(ddl)
			w.leaves(markers, "still alive")
			require.LessOrEqual(t, len(w.decoys()), 1, "one process sends one decoy")

			// The next process has no poll, and must not settle for less.
			w.restart(electric.Options{})
			w.leaves(markers, "still alive")
			require.Equal(t, []string{"public.items"}, w.electric.Published())

			w.electric.SetDeaf(false)
			w.restart(electric.Options{})
			w.confirms(markers, electric.Witnessed)
			require.False(t, w.electric.Has(shape))
		})
	}
	for _, name := range []string{"drop", "rename", "rewrite"} {
		t.Run(name+" unprepared", func(t *testing.T) {
			w := newWorld(t, standin.Options{}, electric.Options{})
			w.electric.Subscribe("items")
			w.electric.SetDeaf(true)
			w.leaves(w.change(changes[name]), "still alive")
		})
	}
}

func TestTheSlotMustPassTheDecoy(t *testing.T) {
	w := newWorld(t, standin.Options{Version: "1.8.0"}, electric.Options{})
	shape := w.electric.Subscribe("items")
	markers := w.change(rewrite)
	w.electric.SetStalled(true)
	w.leaves(markers, "to pass the decoy")
	w.electric.Expire("false")
	w.leaves(markers, "to pass the decoy")
	w.electric.SetStalled(false)
	w.confirms(markers, electric.Witnessed)
	testutil.Eventually(t, "the purge", func() bool { return !w.electric.Has(shape) })
}

// With no canary, the slot is all the evidence that there is.
func TestADecoyIsConsumedOnlyOnceTheSlotHasPassedIt(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	shape := w.electric.Subscribe("items")
	w.answer(func(r *http.Request) bool { return r.URL.Query().Get("log") == "changes_only" }, func(out http.ResponseWriter, _ *http.Request) {
		out.WriteHeader(http.StatusBadRequest)
	})
	markers := w.change(rewrite)
	w.electric.SetStalled(true)
	w.leaves(markers, "to pass the decoy")
	w.electric.SetStalled(false)
	w.confirms(markers, electric.Consumed)
	testutil.Eventually(t, "the purge", func() bool { return !w.electric.Has(shape) })
}

func TestALaterProcessFinishesWithoutASecondDecoy(t *testing.T) {
	w := newWorld(t, standin.Options{Version: "1.8.0"}, electric.Options{})
	w.electric.Subscribe("items")
	w.prepare()
	w.electric.SetStalled(true)
	markers := w.change(rewrite)
	w.leaves(markers, "to pass the decoy")
	w.restart(electric.Options{})
	w.electric.SetStalled(false)
	w.awaitUnpublished("items")

	w.confirms(markers, electric.Witnessed)
	require.Equal(t, []string{"public.items"}, w.decoys())
}

// Electric acknowledges a decoy before it removes a shape. A process that comes in between
// must neither take the canary for a survivor, nor delete it, nor send another decoy.
func TestASlowRemovalIsNoSurvival(t *testing.T) {
	w := newWorld(t, standin.Options{Version: "1.8.0", AllowDelete: true, RemovalDelay: 1500 * time.Millisecond}, electric.Options{})
	shape := w.electric.Subscribe("items")
	markers := w.change(rewrite)
	w.until(markers, func(r notify.Result) bool { return final(r) || strings.Contains(r.Note, "still alive") })
	require.Empty(t, w.db.Rows("SELECT FROM shapedrop.notes WHERE value ? 'survived'"))
	w.restart(electric.Options{})
	w.confirms(markers, electric.Witnessed)
	testutil.Eventually(t, "the purge", func() bool { return !w.electric.Has(shape) })
	require.Equal(t, []string{"public.items"}, w.decoys())
}

func TestACanaryThatDiedBeforeTheChangeIsNoWitness(t *testing.T) {
	t.Parallel()
	for _, process := range []string{"same", "later"} {
		t.Run(process, func(t *testing.T) {
			w := newWorld(t, standin.Options{}, electric.Options{})
			w.electric.Subscribe("items")
			w.prepare()
			w.electric.Expire("false")
			w.electric.SetDeaf(true)
			if process == "later" {
				w.restart(electric.Options{})
			}
			w.leaves(w.change(rewrite), "still alive")
		})
	}
}

func TestRequireWitness(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{RequireWitness: true})
	w.electric.Subscribe("items")
	markers := w.change(recreate)
	w.sticks(markers, "--require witnessed")
	w.restart(electric.Options{})
	w.confirms(markers, electric.Consumed)
	w.restart(electric.Options{RequireWitness: true})
	w.sticks(markers, "--require witnessed")

	// Once the new table has a shape, it can have a canary.
	w.electric.Reconcile()
	w.electric.Subscribe("items")
	w.confirms(markers, electric.Witnessed)
}

func TestOneDecoyForEachTableInABatch(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	w.prepare()
	markers := append(w.change(rewrite), w.change("ALTER TABLE items ADD note text")...)
	for range 2 {
		w.confirms(markers, electric.Witnessed)
	}
	require.Equal(t, []string{"public.items"}, w.decoys())

	shape := w.electric.Subscribe("items")
	w.confirms(w.change("ALTER TABLE items DROP note"), electric.Witnessed)
	require.False(t, w.electric.Has(shape), "an earlier purge was taken for this one")
}

func TestABacklogInSeveralBatchesGetsOneDecoy(t *testing.T) {
	w := newWorld(t, standin.Options{Version: "1.8.0"}, electric.Options{})
	w.electric.Subscribe("items")
	first, second := w.change(rewrite), w.change(rewrite)
	w.electric.SetStalled(true)
	w.leaves(first, "to pass the decoy")
	w.leaves(second, "to pass the decoy")
	w.electric.SetStalled(false)
	w.confirms(first, electric.Witnessed)
	w.confirms(second, electric.Witnessed)
	require.Equal(t, []string{"public.items"}, w.decoys())
}

func TestProgressIsKeptUntilTheLedgerClearsItsMarkers(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	markers := w.change(drop)
	w.confirms(markers, electric.Consumed)
	notesAfterRestart := func() string {
		w.restart(electric.Options{})
		w.until(nil, final)
		return w.db.Value("SELECT count(*) FROM shapedrop.notes")
	}
	require.Equal(t, "1", notesAfterRestart())
	w.db.Exec("INSERT INTO shapedrop.ledger (marker, target, state) VALUES ($1, 'electric', 'waived')", markers[0].ID)
	require.Equal(t, "0", notesAfterRestart())
}

func TestTheDecoyLeavesNoTrace(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	_, err := sql.Install(t.Context(), w.db.Admin.Pool, sql.InstallOptions{EventTriggers: true})
	require.NoError(t, err)
	w.db.Exec(`
		CREATE VIEW dear AS SELECT * FROM items WHERE price > 100;
		CREATE TABLE orders (item int REFERENCES items);
		INSERT INTO orders VALUES (1);
		CREATE PUBLICATION mine FOR TABLE items`)
	w.electric.Subscribe("items")
	markers := w.change("UPDATE items SET price = 200; SELECT shapedrop.notify('items')")
	state := func() []string {
		return w.db.Rows(`
			SELECT concat_ws(' ', oid, relname, relfilenode, reltype) FROM pg_class WHERE oid > 16383
			UNION ALL SELECT concat_ws(' ', oid, typname) FROM pg_type WHERE oid > 16383
			UNION ALL SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE oid > 16383
			UNION ALL SELECT tablename FROM pg_publication_tables WHERE pubname = 'mine'
			UNION ALL SELECT dear::text FROM dear UNION ALL SELECT orders::text FROM orders
			UNION ALL SELECT id::text FROM shapedrop.markers ORDER BY 1`)
	}
	before := state()
	w.confirms(markers, electric.Witnessed)
	w.db.Exec("SELECT shapedrop.capture()")
	require.Equal(t, before, state())
}

func TestWhateverHasTheNameNow(t *testing.T) {
	t.Parallel()
	const table = `"Odd ""s"" ;--"."it's.a%b&c"`
	for name, then := range map[string]string{
		"nothing":   "SELECT",
		"no schema": `DROP SCHEMA "Odd ""s"" ;--"`,
		"view":      "CREATE VIEW " + table + " AS SELECT 1 AS one",
		"sequence":  "CREATE SEQUENCE " + table,
		"enum":      "CREATE TYPE " + table + " AS ENUM ('a')",
		"composite": "CREATE TYPE " + table + " AS (a int)",
		"domain":    "CREATE DOMAIN " + table + " AS int[]",
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, standin.Options{}, electric.Options{})
			w.db.Exec(`CREATE SCHEMA "Odd ""s"" ;--"; CREATE TABLE ` + table + ` ("K,ey" int PRIMARY KEY)`)
			shape := w.electric.Subscribe(table)
			w.prepare()
			markers := w.change("DROP TABLE " + table + "; " + then)
			const catalog = `SELECT oid, typname FROM pg_type UNION ALL SELECT oid, relname FROM pg_class
				UNION ALL SELECT oid, nspname FROM pg_namespace ORDER BY 1`
			before := w.db.Rows(catalog)
			w.confirms(markers, electric.Witnessed)
			require.False(t, w.electric.Has(shape))
			require.Equal(t, before, w.db.Rows(catalog))
		})
	}
}

func TestOddTablesGetACanary(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, change string }{
		"no key":  {"ALTER TABLE items DROP CONSTRAINT items_pkey", rewrite},
		"include": {"ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (id) INCLUDE (price)", rewrite},
		"new key": {"SELECT", "ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (price)"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, standin.Options{}, electric.Options{})
			w.db.Exec(c.before)
			w.electric.Subscribe("items")
			if name != "new key" {
				w.prepare()
			}
			w.confirms(w.change(c.change), electric.Witnessed)
		})
	}
}

func TestABusyTableIsWaitedForBriefly(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	markers := w.change(rewrite)
	reader, err := w.db.Conn().Begin(t.Context())
	require.NoError(t, err)
	_, err = reader.Exec(t.Context(), "SELECT FROM items")
	require.NoError(t, err)

	require.False(t, w.leaves(markers, "the table is in use").Stuck)
	require.Equal(t, "2", w.db.Value("SELECT count(*) FROM items"))
	require.NoError(t, reader.Rollback(t.Context()))
	w.confirms(markers, electric.Witnessed)
}

func TestNamedShapes(t *testing.T) {
	t.Parallel()
	options := electric.Options{Shapes: []string{"items?where=id = $1&params[1]=1&columns=id,price"}}
	t.Run("are found and die", func(t *testing.T) {
		w := newWorld(t, standin.Options{}, options)
		w.electric.Subscribe("items", "where", "id = $1", "params[1]", "1", "columns", "id,price")
		w.prepare()
		require.Equal(t, []string{"false", "id = '1'"}, w.electric.Filters("public.items"))
		w.confirms(w.change(drop), electric.Witnessed)
	})
	t.Run("must die too", func(t *testing.T) {
		w := newWorld(t, standin.Options{}, options)
		w.electric.Subscribe("items")
		w.electric.SetDeaf(true)
		markers := w.change(rewrite)
		w.leaves(markers, "still alive")
		w.electric.Expire("false")
		w.leaves(markers, "still alive")
	})
	t.Run("never publish a table", func(t *testing.T) {
		w := newWorld(t, standin.Options{}, options)
		w.prepare()
		w.confirms(w.change(rewrite), electric.Unused)
		require.Empty(t, w.electric.Published())
	})
	t.Run("are reported if invalid", func(t *testing.T) {
		w := newWorld(t, standin.Options{}, electric.Options{Shapes: []string{"items?columns=id,colour"}})
		w.electric.Subscribe("items")
		require.ErrorContains(t, w.target.Prepare(t.Context()), "colour")
		w.confirms(w.change(drop), electric.Witnessed)
	})
}

func TestPollsOutlastElectricsTimeout(t *testing.T) {
	w := newWorld(t, standin.Options{LongPoll: 200 * time.Millisecond}, electric.Options{})
	w.electric.Subscribe("items")
	var polls atomic.Int64
	w.answer(func(r *http.Request) bool {
		if r.URL.Query().Has("live") {
			polls.Add(1)
		}
		return false
	}, nil)
	w.prepare()
	testutil.Eventually(t, "three polls", func() bool { return polls.Load() >= 3 })
	w.electric.SetDeaf(true)
	w.leaves(w.change(recreate), "still alive")
}

func TestManyTablesStayBounded(t *testing.T) {
	const count, canaries = 450, 20
	w := newWorld(t, standin.Options{}, electric.Options{Canaries: canaries})
	var create, names []string
	for i := range count {
		names = append(names, fmt.Sprintf("t%d", i))
		create = append(create, fmt.Sprintf("CREATE TABLE t%d (id int); ALTER TABLE t%[1]d REPLICA IDENTITY FULL", i))
	}
	w.db.Exec(strings.Join(create, ";"))
	for _, table := range names[:3*canaries] {
		w.electric.Subscribe(table)
	}
	var held, most atomic.Int64
	w.electric.Intercept(func(out http.ResponseWriter, r *http.Request, next http.Handler) {
		now := held.Add(1)
		defer held.Add(-1)
		for old := most.Load(); now > old && !most.CompareAndSwap(old, now); old = most.Load() {
		}
		next.ServeHTTP(out, r)
	})
	w.prepare()
	// A new process cannot tell which were unused, so it asks after each.
	w.restart(electric.Options{Canaries: canaries})
	markers := w.change("DROP TABLE " + strings.Join(names, ", "))
	for _, result := range w.until(markers, final) {
		require.NotEmpty(t, result.Evidence, result.Note)
	}
	for _, table := range names {
		require.Empty(t, w.electric.Filters("public."+table))
	}
	require.LessOrEqual(t, most.Load(), int64(2*canaries+8), "requests in flight")
}

// A canary that selected every column would die of a new column, which a shape on
// fewer columns survives.
func TestACanarySelectsOnlyTheKey(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.electric.Subscribe("items")
	var columns atomic.Value
	w.answer(func(r *http.Request) bool {
		if query := r.URL.Query(); strings.Contains(query.Get("table"), "items") && query.Get("offset") == "-1" {
			columns.Store(query.Get("columns"))
		}
		return false
	}, nil)
	w.prepare()
	assert.Equal(t, `"id"`, columns.Swap("no canary"), "before a change")

	// A new process holds no poll, so it takes the canary again.
	w.restart(electric.Options{})
	w.confirms(w.change(rewrite), electric.Witnessed)
	assert.Equal(t, `"id"`, columns.Load(), "after a change")
}

// A manual marker names one table, but a partition's rows are also in its root's shapes.
func TestAManualMarkerReachesTheTablesThatShareItsRows(t *testing.T) {
	w := newWorld(t, standin.Options{}, electric.Options{})
	w.db.Exec(`
		CREATE TABLE root (id int PRIMARY KEY) PARTITION BY LIST (id);
		CREATE TABLE one PARTITION OF root FOR VALUES IN (1);
		CREATE TABLE two PARTITION OF root FOR VALUES IN (2)`)
	root, two := w.electric.Subscribe("root"), w.electric.Subscribe("two")
	w.prepare()
	w.confirms(w.change("SELECT shapedrop.notify('one')"), electric.Witnessed)
	require.False(t, w.electric.Has(root))
	require.True(t, w.electric.Has(two))

	w.confirms(w.change("SELECT shapedrop.notify('root')"), electric.Witnessed)
	require.False(t, w.electric.Has(two))

	w.electric.SetDeaf(true)
	w.leaves(w.change("SELECT shapedrop.notify('one')"), "still alive")
}

func TestOneProcessGivesUpResending(t *testing.T) {
	w := newWorld(t, standin.Options{Version: "1.8.0"}, electric.Options{})
	w.electric.Subscribe("items")
	w.electric.SetDeaf(true)
	markers := w.change(rewrite)
	w.until(markers, func(r notify.Result) bool {
		// As if an hour had passed.
		w.db.Exec(`UPDATE shapedrop.notes SET value = value || jsonb_build_object('sent', t, 'delivered', t)
			FROM (SELECT now() - interval '1 hour') AS earlier (t) WHERE value ? 'delivered'`)
		return r.Stuck
	})
	w.sticks(markers, "after several decoys")
	require.Len(t, w.decoys(), 3)
}
