package powersync_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/powersync"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/powersyncstandin"
)

func TestATableThatItHasNoCopyOfNeedsNothing(t *testing.T) {
	r := newRig(t, items+others+`CREATE TABLE unsent (id int); CREATE PUBLICATION powersync FOR TABLE items, others`, "items", "unsent")
	r.change(`DROP TABLE others, unsent`)

	require.True(t, r.confirm(reloading).Done)
	require.Equal(t, "absent\nabsent", r.DB.Value("SELECT evidence FROM shapedrop.ledger"))
	require.Zero(t, r.standIn.Reprocesses())
}

func TestATableCountsIfAnyRulesMaySelectFromIt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		active, deploying string
		controls          controls
	}{
		"a wildcard that no longer matches a table": {active: "it%"},
		"a wildcard schema":                         {active: "%.items"},
		"rules that are being deployed":             {active: "others", deploying: "items", controls: controls{Holding: true}},
		"rules that cannot be listed":               {active: "items", controls: editing(rulesPath, `"source_tables"`, `"errors"`)},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, items+others, c.active)
			if r.standIn.Set(c.controls); c.deploying != "" {
				r.Deploy(c.deploying)
				r.standIn.Held()
			}
			r.change(`DROP TABLE items`)
			require.Contains(t, r.confirm(looking).Trouble, "--allow-reload")
		})
	}
}

func TestATableThatLeavesThePublicationIsReprocessedAway(t *testing.T) {
	r := newRig(t, items+`CREATE PUBLICATION powersync FOR TABLE items`, "items")
	r.change(`ALTER PUBLICATION powersync DROP TABLE items`)

	// PowerSync calls that fatal for the table, and goes on with the others.
	require.True(t, r.confirm(reloading).Done)
	require.Empty(t, r.Rows("items"))
	problems := r.target(looking).Examine(t.Context())
	require.Len(t, problems, 1)
	require.Equal(t, notify.Warning, problems[0].Severity)
}

func TestRowsThatAFilterLeavesOutTakeAReprocess(t *testing.T) {
	r := newRig(t, items+`CREATE PUBLICATION powersync FOR TABLE items`, "items")
	if r.DB.Version() < 15 {
		t.Skip("row filters came with Postgres 15")
	}
	r.change(`ALTER PUBLICATION powersync SET TABLE items WHERE (id > 1)`)
	r.DB.Exec("DELETE FROM shapedrop.markers")
	r.change(rewrite)
	r.confirms(reloading, powersync.Reprocessed)
}

func TestWithoutRepairNothingIsWritten(t *testing.T) {
	r := newRig(t, items+others, "items", "others")
	r.change(rewrite + `ALTER TABLE others DROP qty`)
	before := r.DB.Rows("SELECT xmin, ctid FROM items")

	require.False(t, r.confirm(looking).Done)
	require.Regexp(t, `(?s)items needs a restream.* confirm --repair\n.*others.* confirm --repair --allow-reload$`,
		r.DB.Value("SELECT note FROM shapedrop.ledger JOIN shapedrop.markers ON id = marker ORDER BY table_name"))
	require.Equal(t, before, r.DB.Rows("SELECT xmin, ctid FROM items"))
	require.Zero(t, r.standIn.Reprocesses())
}

func TestARestreamCountsOnceItIsStored(t *testing.T) {
	r := newRig(t, items, "items")
	r.standIn.Set(controls{Lagging: true})
	r.change(rewrite)
	r.awaits(repairing, "its last_lsn is")
	r.awaits(repairing, "its last_lsn is")

	// This way, only a ping takes last_lsn past the last row.
	r.standIn.Set(controls{SharedStorage: true})
	r.confirms(repairing, powersync.Restreamed)
}

func TestAStoppedWorkerConfirmsNothing(t *testing.T) {
	t.Parallel()
	for evidence, c := range map[string]struct{ change, note string }{
		powersync.Unaffected:  {`ALTER TABLE items ADD extra int`, "nothing is reading its slot"},
		powersync.Restreamed:  {rewrite, "nothing is reading its slot"},
		powersync.Reprocessed: {rekey, "its replication worker has yet to begin"},
	} {
		t.Run(evidence, func(t *testing.T) {
			r := newRig(t, items, "items")
			require.Empty(t, r.target(looking).Examine(t.Context()))
			r.standIn.Set(controls{Stopped: true})
			r.change(c.change)
			r.awaits(reloading, "")
			r.awaits(reloading, c.note)
			problems := r.target(looking).Examine(t.Context())
			require.Len(t, problems, 1)
			require.Equal(t, notify.Problem{What: problems[0].What, Fix: "start its replication worker"}, problems[0])

			r.standIn.Set(controls{})
			r.confirms(reloading, evidence)
		})
	}
}

func TestAPowerSyncOfAnotherDatabaseIsNoEvidence(t *testing.T) {
	r := newRig(t, items, "items")
	// It is on the same server, so its slot is listed there, and its positions look right.
	other := r.DB.Name + "_other"
	r.DB.Admin.Exec("CREATE DATABASE " + other + " OWNER app")
	address, err := url.Parse(r.DB.URL)
	require.NoError(t, err)
	address.Path = other
	r.DB = testutil.Open(t, address.String())
	r.DB.Exec(items + others)
	r.install("items").change(rekey + "DROP TABLE others")

	require.Contains(t, r.confirm(reloading).Trouble, "which this database does not have")
	require.Equal(t, "owed\nowed", r.DB.Value("SELECT state FROM shapedrop.ledger"))
	require.Zero(t, r.standIn.Reprocesses())
}

func TestAnOddReplyIsAClearErrorAndLeavesTheDebt(t *testing.T) {
	r := newRig(t, items, "items")
	r.change(rekey)
	answering := func(path string, status int, body string) controls {
		return intercepting(path, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
			w.Header().Set("Location", "/login")
			w.WriteHeader(status)
			_, _ = fmt.Fprintf(w, body, r.Header.Get("Authorization"))
		})
	}
	const failure = `{"error":{"description":"no %s\u001b"}}`
	active, _ := r.Streams()
	for _, c := range []struct {
		controls controls
		says     string
		stuck    bool
	}{
		{answering(diagnosticsPath, 401, failure), "it refuses the token: set POWERSYNC_API_TOKEN", true},
		{answering(diagnosticsPath, 404, failure), "answered 404 Not Found (no Bearer ***): check that the URL", true},
		{answering(diagnosticsPath, 302, "%s"), "answered 302 Found", true},
		{answering(diagnosticsPath, 503, failure), "answered 503", false},
		{answering(diagnosticsPath, 200, "<html>%s"), "is not as expected", true},
		{answering(diagnosticsPath, 200, `{"data":{"echo":%q}}`), "is not as expected", true},
		{answering(rulesPath, 200, `{"data":{"echo":%q}}`), "is not as expected", true},
		{editing(diagnosticsPath, `initial_replication_done`, `ready`), "admin API of 1.25", true},
		{editing(diagnosticsPath, `"slot_name"`, `"stream"`), "admin API of 1.25", true},
		{editing(diagnosticsPath, `"last_lsn":"[^"]*"`, `"last_lsn":"16"`), "admin API of 1.25", true},
		{editing(diagnosticsPath, `"active_sync_rules"`, `"other"`), "it has no sync rules", true},
		{editing(diagnosticsPath, `true,"errors":\[`, `true,"errors":[{"level":"fatal","message":"no publication"}`), "no publication", true},
		{editing(diagnosticsPath, `true,"errors":\[`, `false,"errors":[{"level":"fatal","message":"refused"}`), "cannot reach its database", false},
		{editing(rulesPath, `"powersync_`, `"next_`), "switching", false},
		{answering(reprocessPath, 422, failure), "answered 422", true},
		{answering(reprocessPath, 200, `{"data":{"echo":%q}}`), "is not as expected", true},
		{answering(reprocessPath, 200, `{"data":{"slot_name":"`+active.Slot+`","echo":%q}}`), "is not as expected", true},
	} {
		r.standIn.Set(c.controls)
		_, err := r.purge(reloading)
		require.ErrorContains(t, err, c.says)
		require.NotContains(t, err.Error(), powersyncstandin.Token)
		_, stuck := err.(*notify.RetryError) //nolint:errorlint // It is not wrapped.
		require.Equal(t, c.stuck, stuck, err)
	}
	require.Zero(t, r.standIn.Reprocesses())

	r.standIn.Set(controls{})
	r.confirms(reloading, powersync.Reprocessed)
}

func TestNewRefusesWhatCouldNotWork(t *testing.T) {
	for says, config := range map[string]powersync.Config{
		"is not valid":          {URL: "sync.example", Token: "hunter2"},
		"a user or a password":  {URL: "https://me:hunter2@sync.example", Token: "token"},
		"needs a token":         {URL: "https://sync.example"},
		"and no spaces":         {URL: "https://sync.example", Token: "Bearer hunter2"},
		"credentials in its pa": {URL: "https://sync.example/token=hunter2", Token: "token"},
	} {
		_, err := powersync.New(nil, config, looking)
		require.ErrorContains(t, err, says)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func TestAServiceThatDoesNotListItsRulesMaySyncAnyTable(t *testing.T) {
	r := newRig(t, items+"; CREATE TABLE unsynced (id int PRIMARY KEY)", "items")
	r.standIn.Set(intercepting(rulesPath, func(w http.ResponseWriter, r *http.Request, _ http.Handler) { http.NotFound(w, r) }))
	r.change("DROP TABLE unsynced")
	r.confirms(reloading, powersync.Reprocessed)
	require.Equal(t, 1, r.standIn.Reprocesses())
}
