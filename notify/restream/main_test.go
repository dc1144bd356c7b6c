package restream_test

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/restream"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

const (
	plain = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT g, g FROM generate_series(1, 1000) g;"
	// large is a table whose every tenth row has a value out of line.
	large = `CREATE TABLE t (id int PRIMARY KEY, v int, body text);
		INSERT INTO t SELECT g, g, CASE WHEN g % 10 = 0 THEN noise(g, 4000) END FROM generate_series(1, 1000) g;`
	// noise is text that does not compress. fail is for triggers that must not fire.
	functions = `CREATE FUNCTION noise(seed int, length int) RETURNS text IMMUTABLE LANGUAGE sql
			AS $$ SELECT string_agg(md5(seed || '/' || g), '') FROM generate_series(1, length / 32) g $$;
		CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'a trigger fired'; END $$;`
	trigger = "CREATE TRIGGER stamp BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION fail();"
)

// rig is a database with a published table t, and a copy of it that starts empty and upserts what slot "copy" is sent.
type rig struct {
	*testutil.DB
	t *testing.T
	// rows holds each row's values by its key. updates counts those that were sent.
	rows    map[string][]string
	updates int
	// lastCommit is where the commit record of the last transaction sent begins.
	lastCommit pglogrepl.LSN
}

func newRig(t *testing.T, setup string) *rig { return rigOn(t, testutil.NewDB(t), setup) }

func rigOn(t *testing.T, db *testutil.DB, setup string) *rig {
	r := &rig{DB: db, t: t, rows: map[string][]string{}}
	r.Exec(functions + setup)
	if !strings.Contains(setup, "PUBLICATION") {
		r.Exec("CREATE PUBLICATION pub FOR TABLE t")
	}
	r.Exec("SELECT pg_create_logical_replication_slot('copy', 'pgoutput')")
	return r
}

func (r *rig) installed() *rig {
	_, err := sql.Install(r.t.Context(), r.Pool, sql.InstallOptions{})
	require.NoError(r.t, err)
	return r
}

// capture returns the IDs of all markers.
func (r *rig) capture() []string {
	_, err := sql.Capture(r.t.Context(), r.Pool, sql.CaptureOptions{Source: "test"})
	require.NoError(r.t, err)
	return r.Rows("SELECT id FROM shapedrop.markers")
}

func (r *rig) oid(table string) uint32 {
	oid, err := strconv.ParseUint(r.Value("SELECT $1::text::regclass::oid", table), 10, 32)
	require.NoError(r.t, err)
	return uint32(oid)
}

func (r *rig) try(o restream.Options) (restream.Result, error) {
	return restream.Run(r.t.Context(), r.Pool, r.oid("t"), o)
}

func (r *rig) run(o restream.Options) restream.Result {
	r.t.Helper()
	result, err := r.try(o)
	require.NoError(r.t, err)
	return result
}

// after returns a Progress that calls do once, between two batches, as soon as that many rows are sent.
func after(rows int64, do func()) func(string, int64, int64) {
	done := false
	return func(_ string, sent, _ int64) {
		if sent >= rows && !done {
			done = true
			do()
		}
	}
}

// at returns a Progress that calls do once, at the first stage that has those words.
func at(words string, do func(sent int64)) func(string, int64, int64) {
	done := false
	return func(stage string, sent, _ int64) {
		if strings.Contains(stage, words) && !done {
			done = true
			do(sent)
		}
	}
}

// interrupt runs a restream for a batch or so, and returns the rows that it sent.
func (r *rig) interrupt(markers []string) int64 {
	ctx, cancel := context.WithCancel(r.t.Context())
	defer cancel()
	result, err := restream.Run(ctx, r.Pool, r.oid("t"), restream.Options{Markers: markers, Progress: after(1, cancel)})
	require.ErrorIs(r.t, err, context.Canceled)
	return result.Rows
}

func (r *rig) finished(markers []string) bool {
	_, ok, err := restream.Finished(r.t.Context(), r.Pool, r.oid("t"), markers)
	require.NoError(r.t, err)
	return ok
}

// read applies what the slot has to the copy.
func (r *rig) read() *rig {
	// Only what is flushed is decoded.
	r.Exec("SET LOCAL synchronous_commit = on; CREATE TEMP TABLE flush () ON COMMIT DROP")
	found, _ := r.Pool.Query(r.t.Context(), "SELECT data FROM pg_logical_slot_get_binary_changes('copy', NULL, NULL, 'proto_version', '1', 'publication_names', 'pub')")
	messages, err := pgx.CollectRows(found, pgx.RowTo[[]byte])
	require.NoError(r.t, err)
	relations := map[uint32]*pglogrepl.RelationMessage{}
	key := func(relation uint32, row *pglogrepl.TupleData) string {
		key := ""
		for i, column := range relations[relation].Columns {
			if column.Flags == 1 {
				key += "|" + string(row.Columns[i].Data)
			}
		}
		return key
	}
	upsert := func(relation uint32, old, row *pglogrepl.TupleData) {
		if old == nil {
			old = row
		}
		values := append(r.rows[key(relation, old)], make([]string, len(row.Columns))...)[:len(row.Columns)]
		for i, column := range row.Columns {
			if column.DataType != pglogrepl.TupleDataTypeToast {
				values[i] = string(column.Data)
			}
		}
		delete(r.rows, key(relation, old))
		r.rows[key(relation, row)] = values
	}
	changed := false
	for _, data := range messages {
		message, err := pglogrepl.Parse(data)
		require.NoError(r.t, err)
		switch m := message.(type) {
		case *pglogrepl.RelationMessage:
			relations[m.RelationID] = m
		case *pglogrepl.InsertMessage:
			upsert(m.RelationID, nil, m.Tuple)
		case *pglogrepl.UpdateMessage:
			upsert(m.RelationID, m.OldTuple, m.NewTuple)
			r.updates, changed = r.updates+1, true
		case *pglogrepl.DeleteMessage:
			delete(r.rows, key(m.RelationID, m.OldTuple))
		case *pglogrepl.CommitMessage:
			if changed {
				r.lastCommit, changed = m.CommitLSN, false
			}
		}
	}
	return r
}

// differences counts the rows that are in only one of the copy and a query.
func (r *rig) differences(query string) int {
	rows := map[string]bool{}
	for _, row := range r.Rows(query) {
		rows[row] = true
	}
	extra := 0
	for _, values := range slices.Collect(maps.Values(r.read().rows)) {
		if row := strings.Join(values, "|"); rows[row] {
			delete(rows, row)
		} else {
			extra++
		}
	}
	return extra + len(rows)
}

func (r *rig) requireCopied() {
	r.t.Helper()
	require.Zero(r.t, r.differences("SELECT * FROM t"), "the copy differs from the table")
}

// stranger returns the way in of a new role, which has only the given grants.
func (r *rig) stranger(grants ...string) (db *testutil.DB, role string) {
	role = r.Name + "_stranger"
	r.Admin.Exec("CREATE ROLE " + role + " LOGIN PASSWORD '" + testutil.Password + "'")
	for _, grant := range grants {
		r.Admin.Exec("GRANT " + grant + " TO " + role)
	}
	return testutil.Open(r.t, strings.Replace(r.URL, "//app:", "//"+role+":", 1)), role
}
