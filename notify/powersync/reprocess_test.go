package powersync_test

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/powersync"
)

func TestOneReprocessServesAllThatIsOwed(t *testing.T) {
	r := newRig(t, items+others, "items", "others")
	r.change(rewrite + `ALTER TABLE others DROP qty`)
	// More than are offered at once.
	r.DB.Exec("SELECT shapedrop.notify('others') FROM generate_series(1, 500)")
	before := r.DB.Rows("SELECT xmin FROM items")

	r.confirms(reloading, powersync.Reprocessed)
	require.True(t, r.Right("others"))
	require.Equal(t, 1, r.standIn.Reprocesses())
	require.Equal(t, before, r.DB.Rows("SELECT xmin FROM items"), "nothing was restreamed")

	r.change(rekey)
	r.confirms(reloading, powersync.Reprocessed)
	require.Equal(t, 2, r.standIn.Reprocesses())
	require.Equal(t, "1|1", r.DB.Value(`SELECT jsonb_array_length(value), jsonb_array_length(value->0->'markers') FROM shapedrop.notes WHERE key = 'sightings'`),
		"what is no longer owed is forgotten")
}

func TestAReprocessThatBeganBeforeTheChangeIsNoEvidence(t *testing.T) {
	r := newRig(t, items, "items")
	r.standIn.Set(controls{Holding: true})
	early := r.Reprocess()
	r.standIn.Held()
	r.change(rekey)
	r.awaits(reloading, "may have begun before the change")

	r.standIn.Set(controls{})
	r.AwaitActive(early)
	require.False(t, r.Right("items"))
	require.False(t, r.confirm(repairing).Done)
	r.confirms(reloading, powersync.Reprocessed)
	require.Equal(t, 2, r.standIn.Reprocesses())
}

func TestOurOwnReprocessIsNoEvidenceForALaterChange(t *testing.T) {
	r := newRig(t, items, "items")
	r.standIn.Set(controls{Holding: true})
	r.change(rekey)
	r.awaits(reloading, "it was asked to reprocess")
	r.standIn.Held()
	r.change(rekey)
	r.awaits(reloading, "may have begun before the change")

	r.standIn.Set(controls{})
	r.confirms(reloading, powersync.Reprocessed)
	require.Equal(t, 2, r.standIn.Reprocesses())
}

// Diagnostics reads the active stream and then the deploying one. A stream that takes
// over in between is neither.
func TestAReprocessThatDiagnosticsMissedIsNoEvidence(t *testing.T) {
	r := newRig(t, items, "items")
	stale := httptest.NewRecorder()
	r.standIn.Set(intercepting(diagnosticsPath, func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		next.ServeHTTP(stale, request)
		_, _ = w.Write(stale.Body.Bytes())
	}))
	r.Streams()
	r.standIn.Set(controls{Holding: true})
	early := r.Reprocess()
	r.standIn.Held()
	r.change(rekey)
	r.standIn.Set(controls{})
	r.AwaitActive(early)

	var once sync.Once
	r.standIn.Set(intercepting(diagnosticsPath, func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		once.Do(func() {
			next = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(stale.Body.Bytes()) })
		})
		next.ServeHTTP(w, request)
	}))
	for range 2 {
		require.Contains(t, r.confirm(looking).Trouble, "--allow-reload")
	}
}

func TestAReprocessAfterTheChangeCountsWhoeverAskedForIt(t *testing.T) {
	t.Parallel()
	hangUp := func(w http.ResponseWriter) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_ = conn.Close()
	}
	for name, begin := range map[string]func(rig){
		"an earlier run": func(r rig) { r.awaits(reloading, "it was asked to reprocess") },
		"a run whose reply was lost": func(r rig) {
			losing := intercepting(reprocessPath, func(w http.ResponseWriter, request *http.Request, next http.Handler) {
				next.ServeHTTP(httptest.NewRecorder(), request)
				hangUp(w)
			})
			losing.Holding = true
			r.standIn.Set(losing)
			_, err := r.purge(reloading)
			require.ErrorContains(r.T, err, reprocessPath)
		},
		"someone who got in first": func(r rig) {
			racing := intercepting(reprocessPath, func(w http.ResponseWriter, request *http.Request, next http.Handler) {
				next.ServeHTTP(httptest.NewRecorder(), request)
				next.ServeHTTP(w, request)
			})
			racing.Holding = true
			r.standIn.Set(racing)
			r.awaits(reloading, "it is deploying sync rules, or reprocessing")
		},
		"someone who was told that it is needed": func(r rig) {
			require.False(r.T, r.confirm(looking).Done)
			r.Reprocess()
		},
		"a deploy that replaced ours": func(r rig) {
			r.awaits(reloading, "it was asked to reprocess")
			r.Deploy("items", "others")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, items+others, "items", "others")
			r.standIn.Set(controls{Holding: true})
			r.change(`ALTER TABLE others ALTER qty TYPE int USING qty + 1`)
			r.change(rekey)
			begin(r)
			r.standIn.Held()
			r.awaits(reloading, "it is reprocessing")

			r.standIn.Set(controls{})
			r.confirms(looking, powersync.Reprocessed)
			require.Equal(t, 1, r.standIn.Reprocesses())
		})
	}
}

func TestARequestThatWasLostIsMadeAgain(t *testing.T) {
	r := newRig(t, items, "items")
	r.change(rekey)
	r.standIn.Set(intercepting(reprocessPath, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusBadGateway)
	}))
	_, err := r.purge(reloading)
	require.ErrorContains(t, err, "502")
	require.False(t, r.confirm(looking).Done)

	r.standIn.Set(controls{})
	r.confirms(reloading, powersync.Reprocessed)
}

func TestAFailedReprocessIsAClearError(t *testing.T) {
	r := newRig(t, items, "items")
	r.change(rekey + "REVOKE SELECT ON items FROM app")

	require.Regexp(t, `a reprocess is held up: .* has failed: .*permission denied for table items`, r.confirm(reloading).Trouble)
	require.Equal(t, "owed", r.evidence())
	require.Len(t, r.target(looking).Examine(t.Context()), 1)

	r.DB.Exec("GRANT SELECT ON items TO app")
	r.standIn.Set(controls{Stopped: true})
	r.standIn.Set(controls{})
	_, deploying := r.Streams()
	if deploying.Slot != "" {
		r.AwaitActive(deploying.Slot)
	}
	r.confirms(reloading, powersync.Reprocessed)
	require.Equal(t, 1, r.standIn.Reprocesses())
}

func TestANewStreamCountsOnlyOnceItIsConsistentAndWell(t *testing.T) {
	r := newRig(t, items, "items")
	r.change(rekey)
	require.False(t, r.confirm(looking).Done)
	r.AwaitActive(r.Reprocess())

	for note, odd := range map[string]controls{
		"is not consistent": editing(diagnosticsPath, `_done":true`, `_done":false`),
		"consistent yet":    editing(diagnosticsPath, `"last_lsn":"[^"]*"`, `"last_lsn":"00000000/00000000"`),
		"has failed: lost":  editing(diagnosticsPath, `("default"\}\],"errors":\[)`, `$1{"level":"fatal","message":"lost"}`),
	} {
		r.standIn.Set(odd)
		r.awaits(reloading, note)
	}
	require.Equal(t, 1, r.standIn.Reprocesses())
}

// The stand-in keeps values as text, so it cannot show the old fields that PowerSync would keep.
func TestAChangedCompositeTypeTakesAReprocess(t *testing.T) {
	r := newRig(t, items+`CREATE TYPE pair AS (a int); ALTER TABLE items ADD p pair DEFAULT '(1)'`, "items")
	r.change(`ALTER TYPE pair ADD ATTRIBUTE b int`)
	require.Contains(t, r.confirm(repairing).Trouble, "keeps the old fields of type")
	r.confirms(reloading, powersync.Reprocessed)
}
