package electric_test

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/electric"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

func TestMain(m *testing.M) { testutil.Main(m) }

const tables = `
	CREATE TABLE items (id int PRIMARY KEY, price int);
	INSERT INTO items VALUES (1, 1), (2, 2);
	CREATE TABLE others (id int PRIMARY KEY)`

const (
	drop     = "DROP TABLE items"
	recreate = "DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY, price int)"
	rename   = "ALTER TABLE items RENAME TO goods"
	rewrite  = "ALTER TABLE items ALTER price TYPE int USING price * 100"
)

var changes = map[string]string{"drop": drop, "recreate": recreate, "rename": rename, "rewrite": rewrite}

// world is a database, an Electric on it and a Target for that.
type world struct {
	*testing.T
	db       *testutil.DB
	electric *standin.Electric
	instance electric.Instance
	target   *electric.Target
}

// newWorld makes the test parallel, and skips it under -short. The few tests that
// run under -short call newWorldOn.
func newWorld(t *testing.T, settings standin.Options, options electric.Options) *world {
	t.Helper()
	testutil.Slow(t)
	t.Parallel()
	return newWorldOn(t, testutil.NewDB(t), settings, options)
}

func newWorldOn(t *testing.T, db *testutil.DB, settings standin.Options, options electric.Options) *world {
	t.Helper()
	db.Exec(tables)
	_, err := sql.Install(t.Context(), db.Pool, sql.InstallOptions{})
	require.NoError(t, err)
	settings.StreamID = db.Name
	w := &world{T: t, db: db, electric: standin.Start(t, db, settings)}
	w.instance = electric.Instance{
		Name: "electric", URL: w.electric.URL, Secret: standin.Secret,
		StreamID: db.Name, Slot: settings.Slot, Publication: settings.Publication,
	}
	w.restart(options)
	return w
}

// restart replaces the Target, as a new process would.
func (w *world) restart(options electric.Options, others ...electric.Instance) []*electric.Target {
	w.Helper()
	if w.target != nil {
		w.target.Close()
	}
	targets, err := electric.New(w.db.Pool, append([]electric.Instance{w.instance}, others...), options)
	require.NoError(w, err)
	for _, target := range targets {
		w.Cleanup(target.Close)
		w.db.Exec("INSERT INTO shapedrop.targets (name) VALUES ($1) ON CONFLICT DO NOTHING", target.Name())
	}
	w.target = targets[0]
	return targets
}

func (w *world) prepare() {
	w.Helper()
	require.NoError(w, w.target.Prepare(w.Context()))
}

// change commits ddl with its markers, as a migration does, and returns them.
func (w *world) change(ddl string) []notify.Marker {
	w.Helper()
	// The tables that the test has made since must be known first.
	w.db.Exec("SELECT shapedrop.capture()")
	return w.captured(ddl)
}

func (w *world) captured(ddl string) []notify.Marker {
	w.Helper()
	last := w.db.Value("SELECT coalesce(max(seq), 0) FROM shapedrop.markers")
	w.db.Exec(ddl + "; SELECT shapedrop.capture()")
	rows, _ := w.db.Pool.Query(w.Context(), `
		SELECT id::text, seq, kind, schema_name, table_name, relid, lsn::text, detail, source, migration, created_at
		FROM shapedrop.markers WHERE seq > $1::bigint ORDER BY seq`, last)
	markers, err := pgx.CollectRows(rows, pgx.RowToStructByPos[notify.Marker])
	require.NoError(w, err)
	require.NotEmpty(w, markers)
	return markers
}

// until purges again and again until each result is done.
func (w *world) until(markers []notify.Marker, done func(notify.Result) bool) (results []notify.Result) {
	w.Helper()
	testutil.Eventually(w, "the results", func() bool {
		var err error
		results, err = w.target.Purge(w.Context(), markers)
		require.NoError(w, err)
		require.Len(w, results, len(markers))
		for _, result := range results {
			if !done(result) {
				w.Log(result)
				return false
			}
		}
		return true
	})
	return results
}

func final(r notify.Result) bool { return r.Evidence != "" || r.Stuck }

func (w *world) confirms(markers []notify.Marker, evidence string) {
	w.Helper()
	for _, result := range w.until(markers, final) {
		require.Equal(w, evidence, result.Evidence, result.Note)
	}
}

// leaves requires that the markers stay unconfirmed, with a note that says why.
func (w *world) leaves(markers []notify.Marker, why string) notify.Result {
	w.Helper()
	results := w.until(markers, func(r notify.Result) bool { return final(r) || strings.Contains(r.Note, why) })
	for _, result := range results {
		require.Empty(w, result.Evidence, result.Note)
		require.Contains(w, result.Note, why)
	}
	return results[0]
}

func (w *world) sticks(markers []notify.Marker, why string) {
	w.Helper()
	require.True(w, w.leaves(markers, why).Stuck)
}

// decoys lists the real names under which Electric was sent a TRUNCATE.
func (w *world) decoys() (names []string) {
	for _, table := range w.electric.Truncated() {
		if table != "shapedrop.electric_fence" {
			names = append(names, table)
		}
	}
	return names
}

func (w *world) awaitUnpublished(table string) {
	w.Helper()
	testutil.Eventually(w, table+" to be unpublished", func() bool {
		return w.db.Value("SELECT count(*) FROM pg_publication_rel WHERE prrelid = $1::regclass", table) == "0"
	})
}

// answer has every request that matches answered by handle, in Electric's name.
func (w *world) answer(matches func(*http.Request) bool, handle http.HandlerFunc) {
	w.electric.Intercept(func(out http.ResponseWriter, r *http.Request, next http.Handler) {
		if !matches(r) {
			next.ServeHTTP(out, r)
			return
		}
		out.Header().Set("Electric-Server", "ElectricSQL/1.7.12")
		handle(out, r)
	})
}

func (w *world) whenCanaryIsTaken(do func()) {
	once := sync.OnceFunc(do)
	w.answer(func(r *http.Request) bool {
		if r.URL.Query().Get("where") == "false" {
			once()
		}
		return false
	}, nil)
}

// connectStandby streams WAL as a standby with no slot does.
func connectStandby(t *testing.T, db *testutil.DB, name string) {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), db.URL+"&replication=true&application_name="+name)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close(context.Background()) })
	system, err := pglogrepl.IdentifySystem(t.Context(), conn)
	require.NoError(t, err)
	conn.Frontend().Send(&pgproto3.Query{String: "START_REPLICATION " + system.XLogPos.String()})
	require.NoError(t, conn.Frontend().Flush())
	_, err = conn.ReceiveMessage(t.Context())
	require.NoError(t, err)
}
