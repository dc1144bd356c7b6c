package powersync_test

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/powersync"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/powersyncstandin"
)

func TestMain(m *testing.M) { testutil.Main(m) }

const (
	items = `CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE items (id int PRIMARY KEY, qty int, mood mood DEFAULT 'sad', note varchar(9));
		INSERT INTO items VALUES (1, 10), (2, 20);`
	others  = `CREATE TABLE others (id int PRIMARY KEY, qty int); INSERT INTO others VALUES (1, 10);`
	rewrite = `ALTER TABLE items ALTER qty TYPE int USING qty + 1;`
	rekey   = `ALTER TABLE items ALTER id TYPE int USING id + 100;`

	diagnosticsPath = "/api/admin/v1/diagnostics"
	rulesPath       = "/api/sync-rules/v1/current"
	reprocessPath   = "/api/sync-rules/v1/reprocess"
)

var (
	looking   = powersync.Options{}
	repairing = powersync.Options{Repair: true}
	reloading = powersync.Options{Repair: true, AllowReload: true}
)

type controls = powersyncstandin.Controls

// rig is a database with shapedrop installed, and a PowerSync on it.
type rig struct {
	powersyncstandin.Client
	// standIn is nil in a test that may have a real one.
	standIn *powersyncstandin.StandIn
}

func newRig(t *testing.T, given string, synced ...string) rig {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(given)
	standIn := powersyncstandin.Start(t, db)
	return rig{standIn.Client, standIn}.install(synced...)
}

func (r rig) install(synced ...string) rig {
	_, err := sql.Install(r.T.Context(), r.DB.Pool, sql.InstallOptions{AllTables: true})
	require.NoError(r.T, err)
	require.NoError(r.T, notify.Ledger{DB: r.DB.Pool}.Register(r.T.Context(), "sync", false))
	r.Sync(synced...)
	return r
}

func (r rig) change(statements string) { r.DB.Exec(statements + "; SELECT shapedrop.capture()") }

// target returns a new one each time, so nothing is remembered but in the database.
func (r rig) target(options powersync.Options) *powersync.Target {
	target, err := powersync.New(r.DB.Pool, powersync.Config{Name: "sync", URL: r.URL, Token: r.Token}, options)
	require.NoError(r.T, err)
	r.T.Cleanup(target.Close)
	return target
}

// purge offers it every marker once, and records no result.
func (r rig) purge(options powersync.Options) ([]notify.Result, error) {
	var markers []notify.Marker
	require.NoError(r.T, notify.Ledger{DB: r.DB.Pool}.History(r.T.Context(), notify.Filter{}, func(entry notify.Entry) error {
		markers = append(markers, entry.Marker)
		return nil
	}))
	require.NotEmpty(r.T, markers)
	return r.target(options).Purge(r.T.Context(), markers)
}

// awaits requires that one pass leaves the last marker unconfirmed, and worth asking about again.
func (r rig) awaits(options powersync.Options, note string) {
	r.T.Helper()
	results, err := r.purge(options)
	require.NoError(r.T, err)
	last := results[len(results)-1]
	require.Equal(r.T, notify.Result{Note: last.Note}, last)
	require.Contains(r.T, last.Note, note)
}

func (r rig) confirm(options powersync.Options) notify.Outcome {
	return notify.Confirmer{Ledger: notify.Ledger{DB: r.DB.Pool}, Targets: []notify.Target{r.target(options)}}.Confirm(r.T.Context())[0]
}

// confirms requires that nothing is left owed, and that the copy of items is right at that moment.
func (r rig) confirms(options powersync.Options, evidence string) {
	r.T.Helper()
	outcome := r.confirm(options)
	require.True(r.T, outcome.Done, outcome.Trouble)
	require.Equal(r.T, r.Wanted("items"), r.Rows("items"))
	require.Equal(r.T, evidence, r.evidence())
}

// evidence lists what the ledger has, but for the tables that it keeps no copy of.
func (r rig) evidence() string {
	return r.DB.Value("SELECT string_agg(DISTINCT coalesce(evidence, state), ' ') FROM shapedrop.ledger WHERE evidence IS DISTINCT FROM 'absent'")
}

// editing has the stand-in's replies to one path edited.
func editing(path, pattern, replacement string) controls {
	return intercepting(path, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		reply := httptest.NewRecorder()
		next.ServeHTTP(reply, r)
		_, _ = w.Write(regexp.MustCompile(pattern).ReplaceAll(reply.Body.Bytes(), []byte(replacement)))
	})
}

func intercepting(path string, handle func(http.ResponseWriter, *http.Request, http.Handler)) controls {
	return controls{Intercept: func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Path == path {
			handle(w, r, next)
		} else {
			next.ServeHTTP(w, r)
		}
	}}
}
