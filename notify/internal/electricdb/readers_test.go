package electricdb_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

// readerCase is a table, those who read it, and what its decoy does to them.
type readerCase struct {
	name string
	// since is the first version of Postgres that can run it.
	since int

	// setup runs on both sides, and then publisher, as the superuser, and subscriber on one each.
	setup, publisher, subscriber string
	// table gets the decoy. The default is t.
	table string
	// electric and other follow FOR in the two publications. The defaults are that table, and ALL TABLES.
	electric, other string
	// reads is the subscription's publication, by default other, and with its options.
	reads, with string
	// migration runs on the publisher before the decoy, and on the subscriber after it, or
	// before it if early.
	migration string
	early     bool

	// refused is part of the reason for which the decoy goes only once it is vouched for.
	refused string
	// change is what it sends, and columns, if set, what it sends it with.
	change, columns string
	// stops is part of the error that stops the subscriber. It goes on once it has the migration, if there is one.
	stops string
	// then runs on the subscriber after the decoy, and must return true.
	then string
	// next is the table's next writes, each of which is awaited. Those that begin
	// with "subscriber:" run there. The default updates column v.
	next []string
	// rows is a query that must then give the same on both sides, unless diverges. The default is the table.
	rows     string
	diverges bool
}

const (
	echo  = "UPDATE"
	blank = "DELETE"
	// restart, among a case's next writes, restarts the subscription's worker.
	restart = "restart"

	electricSlot        = electricdb.SlotPrefix + "default"
	electricPublication = electricdb.PublicationPrefix + "default"
	quietly             = "SET LOCAL shapedrop.quiet = on; "
)

func TestWhatADecoyDoesToOtherReaders(t *testing.T) {
	t.Parallel()
	// CI runs only -short on the newest Postgres.
	old := slices.DeleteFunc(slices.Clone(readerCases), func(c readerCase) bool { return c.since > 15 })
	cases := append(testutil.Sample(old, 5), slices.DeleteFunc(slices.Clone(readerCases), func(c readerCase) bool { return c.since <= 15 })...)
	pairs := 3
	if testing.Short() {
		pairs = 1
	}
	for pair := range pairs {
		t.Run(fmt.Sprint("pair", pair), func(t *testing.T) {
			t.Parallel()
			publisher, subscriber := testutil.NewPair(t)
			install(t, publisher, subscriber)
			listWal2json(publisher)
			version := publisher.Version()
			for i := pair; i < len(cases); i += pairs {
				t.Run(cases[i].name, func(t *testing.T) {
					if version < cases[i].since {
						t.Skipf("needs Postgres %d", cases[i].since)
					}
					cases[i].run(t, borrow(t, publisher), borrow(t, subscriber))
				})
			}
		})
	}
}

// install gives the subscriber our tables too, since FOR ALL TABLES lists them.
func install(t *testing.T, publisher, subscriber *testutil.DB) {
	_, err := sql.Install(t.Context(), publisher.Admin.Pool, sql.InstallOptions{EventTriggers: true})
	require.NoError(t, err)
	_, err = sql.Install(t.Context(), subscriber.Pool, sql.InstallOptions{})
	require.NoError(t, err)
}

// borrow opens a database for a subtest, and empties it afterwards.
func borrow(t *testing.T, lent *testutil.DB) *testutil.DB {
	db := testutil.Open(t, lent.URL)
	db.Admin, db.Cluster = testutil.Open(t, lent.Admin.URL), lent.Cluster
	t.Cleanup(func() {
		for _, statement := range db.Admin.Rows(`
			SELECT 'DROP SUBSCRIPTION ' || subname FROM pg_subscription
			UNION ALL SELECT format('SELECT pg_drop_replication_slot(%L)', slot_name) FROM pg_replication_slots
			UNION ALL SELECT 'DROP PUBLICATION ' || pubname FROM pg_publication WHERE pubname NOT LIKE 'shapedrop%'
			UNION ALL SELECT format('DROP SCHEMA %I CASCADE', nspname) FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema|shapedrop)'
			UNION ALL SELECT 'CREATE SCHEMA public AUTHORIZATION app'`) {
			if !strings.HasPrefix(statement, "DROP SUBSCRIPTION") {
				statement = quietly + statement
			}
			db.Admin.Exec(statement)
		}
	})
	return db
}

func (c readerCase) run(t *testing.T, publisher, subscriber *testutil.DB) {
	name := cmp.Or(c.table, "t")
	rows := func(db *testutil.DB) string { return db.Admin.Checksum("(" + cmp.Or(c.rows, "TABLE "+name) + ")") }
	publisher.Exec(quietly + c.setup + "; CREATE PUBLICATION " + electricPublication + " FOR " + cmp.Or(c.electric, "TABLE ONLY "+name))
	publisher.Admin.Exec(quietly + "CREATE PUBLICATION other FOR " + cmp.Or(c.other, "ALL TABLES") + "; " + c.publisher)
	subscriber.Exec(c.setup + "; " + c.subscriber)
	capture(t, publisher)
	var markers []notify.Marker
	if c.migration != "" {
		publisher.Exec(quietly + c.migration)
		markers = capture(t, publisher)
		require.NotEmpty(t, markers)
	}
	if c.early {
		subscriber.Exec(c.migration)
	}
	worker := subscribe(t, subscriber, publisher, cmp.Or(c.reads, "other"), c.with)
	plugins := openSlots(t, publisher)
	catalogBefore, rowsBefore, copyBefore := publisher.Value(catalogQuery), rows(publisher), rows(subscriber)

	table, err := send(t, publisher, name, markers)
	if c.refused != "" {
		require.ErrorContains(t, err, c.refused)
		require.ErrorAs(t, err, new(*electricdb.Refusal))
		require.Empty(t, worker.catchUp(), "a refusal stopped the subscriber")
		table, err = send(t, publisher, name, markers, "other")
	}
	require.NoError(t, err)

	require.Equal(t, catalogBefore, publisher.Value(catalogQuery))
	require.Equal(t, rowsBefore, rows(publisher))
	kind, row := c.checkElectrics(t, publisher, table)
	// The test goes on, to show what the wrong kind does.
	assert.Equal(t, c.change, kind)
	checkPlugins(t, publisher, plugins, table, kind, row)

	if failure := worker.catchUp(); c.stops == "" {
		require.Empty(t, failure)
		require.Equal(t, copyBefore, rows(subscriber))
	} else if require.Contains(t, failure, c.stops); c.migration == "" || c.early {
		return
	}
	require.Empty(t, capture(t, publisher))
	if c.then != "" {
		require.Equal(t, "t", subscriber.Value(c.then), c.then)
	}
	if c.migration != "" && !c.early {
		subscriber.Exec(c.migration)
		testutil.Eventually(t, "a worker that goes on", func() bool {
			worker.await()
			return worker.catchUp() == ""
		})
		require.Equal(t, rows(publisher), rows(subscriber), "once the subscriber has the migration")
	}
	if c.next == nil {
		c.next = []string{"UPDATE " + name + " SET v = 'next'"}
	}
	for _, write := range c.next {
		if write, there := strings.CutPrefix(write, "subscriber:"); there {
			subscriber.Exec(write)
		} else if write == restart {
			subscriber.Admin.Exec("SELECT pg_terminate_backend($1::int, 60000)", worker.pid)
			worker.await()
		} else {
			publisher.Admin.Exec(quietly + write)
		}
		require.Empty(t, worker.catchUp(), write)
	}
	require.NotEqual(t, rowsBefore, rows(publisher), "the next write changed nothing")
	require.Equal(t, c.diverges, rows(publisher) != rows(subscriber), "whether the subscriber differs after the next write")
}

// catalogQuery describes all that a decoy touches or might break.
const catalogQuery = `
	SELECT concat_ws(' ', oid, oid::regclass, relfilenode, relowner, relacl, relpersistence, relreplident, relrowsecurity,
	                 relforcerowsecurity, CASE relkind WHEN 'v' THEN pg_get_viewdef(oid) END) FROM pg_class WHERE oid >= 16384
	UNION ALL SELECT concat_ws(' ', oid, typname) FROM pg_type WHERE oid >= 16384
	UNION ALL SELECT concat_ws(' ', oid, conrelid, pg_get_constraintdef(oid)) FROM pg_constraint WHERE oid >= 16384
	UNION ALL SELECT i::text FROM pg_inherits i
	UNION ALL SELECT p::text FROM pg_publication p
	UNION ALL SELECT r::text FROM pg_publication_rel r
	UNION ALL SELECT count(*) || ' markers' FROM shapedrop.markers
	ORDER BY 1`

func capture(t *testing.T, db *testutil.DB) []notify.Marker {
	t.Helper()
	markers, err := notify.Capture(t.Context(), db.Pool, sql.CaptureOptions{Source: "test"})
	require.NoError(t, err)
	return markers
}

func survey(t *testing.T, db *testutil.DB, sender electricdb.Sender, name string) (*electricdb.Survey, *catalog.Table) {
	t.Helper()
	var oid uint32
	require.NoError(t, db.Admin.Pool.QueryRow(t.Context(), "SELECT $1::text::regclass::oid", name).Scan(&oid))
	sender.Stream.Publication = electricPublication
	s, err := sender.Survey(t.Context(), db.Pool, []uint32{oid})
	require.NoError(t, err)
	return s, s.Table(oid)
}

// send sends a table's decoy, or returns the first refusal.
func send(t *testing.T, db *testutil.DB, name string, markers []notify.Marker, vouched ...string) (*catalog.Table, error) {
	t.Helper()
	s, table := survey(t, db, electricdb.Sender{Vouched: vouched}, name)
	if refusals := s.Refusals(table); len(refusals) > 0 {
		return table, refusals[0]
	}
	return table, s.Plan(table, markers).Send(t.Context(), db.Pool, recordNothing)
}

func recordNothing(pgx.Tx, pg.LSN) error { return nil }

// worker is a subscription's apply worker.
type worker struct {
	t                     *testing.T
	subscriber, publisher *testutil.DB
	pid                   string
}

// subscribe copies no rows, since both sides start with the same.
func subscribe(t *testing.T, subscriber, publisher *testutil.DB, publication, with string) *worker {
	subscriber.Subscribe(publisher, publication, strings.TrimSuffix("copy_data = false, "+with, ", "))
	w := &worker{t: t, subscriber: subscriber, publisher: publisher}
	w.await()
	return w
}

func (w *worker) await() {
	testutil.Eventually(w.t, "a worker", func() bool {
		w.pid = w.subscriber.Value("SELECT min(pid) FROM pg_stat_subscription WHERE received_lsn IS NOT NULL")
		return w.pid != ""
	})
}

// catchUp waits until the worker has applied all that is committed, or returns the error that ended it.
func (w *worker) catchUp() (failure string) {
	var fence, state string
	testutil.Eventually(w.t, "the worker to catch up or stop", func() bool {
		// Only a keepalive moves latest_end_lsn, and Postgres 14 may need more WAL to send one.
		fence = cmp.Or(fence, w.publisher.Value("SELECT pg_logical_emit_message(true, 'test', '')"))
		state = w.subscriber.Value("SELECT latest_end_lsn >= $1::pg_lsn IS TRUE FROM pg_stat_subscription WHERE pid = $2::int", fence, w.pid)
		return state != "f"
	})
	if state == "t" {
		return ""
	}
	log, err := os.ReadFile(filepath.Join(w.subscriber.Cluster.DataDir(), "..", "log"))
	require.NoError(w.t, err)
	_, logged, _ := strings.Cut(string(log), "["+w.pid+"] ERROR:")
	line, _, _ := strings.Cut(logged, "\n")
	return "the worker stopped:" + line
}

// listWal2json adds it to the plugins of a test's database, on a server that keeps a list of them.
func listWal2json(db *testutil.DB) {
	if db.Admin.Value("SELECT name FROM pg_settings WHERE name = 'output_plugin_libraries'") != "" {
		db.Admin.Exec("ALTER DATABASE " + db.Name + " SET output_plugin_libraries = pgoutput, test_decoding, wal2json")
		db.Pool.Reset()
	}
}

// openSlots creates a slot in Electric's stead, and one for each plugin that it returns.
func openSlots(t *testing.T, db *testutil.DB) (plugins []string) {
	db.Exec("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", electricSlot)
	for _, plugin := range []string{"test_decoding", "wal2json"} {
		_, err := db.Pool.Exec(t.Context(), "SELECT pg_create_logical_replication_slot($1, $1)", plugin)
		// Only Debian packages wal2json, and CI installs it there.
		const undefinedFile = "58P01"
		if plugin == "wal2json" && pg.HasCode(err, undefinedFile) && (!needsTools || !isDebians(db)) {
			continue
		}
		require.NoError(t, err)
		plugins = append(plugins, plugin)
	}
	return plugins
}

func isDebians(db *testutil.DB) bool {
	return strings.HasPrefix(db.Admin.Value("SELECT setting FROM pg_config WHERE name = 'BINDIR'"), "/usr/lib/postgresql/")
}

// checkElectrics checks what Electric is sent, and returns the kind of change and its row's values that are not NULL.
func (c readerCase) checkElectrics(t *testing.T, db *testutil.DB, table *catalog.Table) (kind string, row map[string]string) {
	found, _ := db.Pool.Query(t.Context(), `SELECT data FROM pg_logical_slot_get_binary_changes($1, NULL, NULL,
		'proto_version', '1', 'publication_names', $2) WHERE chr(get_byte(data, 0)) NOT IN ('B', 'C', 'Y')`, electricSlot, electricPublication)
	messages, err := pgx.CollectRows(found, func(row pgx.CollectableRow) (pglogrepl.Message, error) {
		var data []byte
		err := row.Scan(&data)
		message, unparsed := pglogrepl.Parse(data)
		return message, errors.Join(err, unparsed)
	})
	require.NoError(t, err)
	require.Len(t, messages, 2)
	relation := messages[0].(*pglogrepl.RelationMessage)
	require.Equal(t, table.Name, pg.Name{Schema: relation.Namespace, Table: relation.RelationName})
	require.NotEqual(t, table.OID, relation.RelationID)

	var old *pglogrepl.TupleData
	kind = echo
	switch change := messages[1].(type) {
	case *pglogrepl.UpdateMessage:
		require.EqualValues(t, pglogrepl.UpdateMessageTupleTypeOld, change.OldTupleType)
		old = change.OldTuple
		for i, column := range change.NewTuple.Columns {
			if column.DataType != pglogrepl.TupleDataTypeToast {
				require.Equal(t, old.Columns[i], column)
			}
		}
	case *pglogrepl.DeleteMessage:
		old, kind = change.OldTuple, blank
	default:
		t.Fatalf("Electric was sent a %T", change)
	}

	var names, same []string
	row = map[string]string{}
	for i, column := range relation.Columns {
		names = append(names, column.Name)
		condition := "num_nulls(" + pg.Ident(column.Name) + ") = 1"
		if old.Columns[i].DataType == pglogrepl.TupleDataTypeText {
			row[column.Name] = string(old.Columns[i].Data)
			condition = pg.Ident(column.Name) + "::text = " + pg.Literal(row[column.Name])
		}
		// A reader deletes by the key alone.
		if kind == echo || len(table.Key) == 0 || slices.Contains(table.Key, column.Name) {
			same = append(same, condition)
		}
	}
	require.Subset(t, names, electricdb.Key(table))
	if c.columns != "" {
		require.Equal(t, c.columns, strings.Join(names, " "))
	}
	own := "ONLY "
	if table.Partitioned {
		own = ""
	}
	there := db.Admin.Value("SELECT EXISTS (SELECT FROM " + own + table.String() + " WHERE " + strings.Join(same, " AND ") + ")")
	require.Equal(t, kind == echo, there == "t", "whether the table has the row")
	return kind, row
}

// checkPlugins checks that the plugins which ignore publications are sent that one change, and no other.
func checkPlugins(t *testing.T, db *testutil.DB, plugins []string, table *catalog.Table, kind string, row map[string]string) {
	lines := db.Rows("SELECT data FROM pg_logical_slot_get_changes('test_decoding', NULL, NULL) WHERE data LIKE 'table %'")
	require.Len(t, lines, 1)
	require.True(t, strings.HasPrefix(lines[0], "table "+table.Label+": "+kind+":"), lines[0])
	for _, value := range row {
		require.Contains(t, lines[0], value)
	}
	if !slices.Contains(plugins, "wal2json") {
		return
	}
	lines = db.Rows(`SELECT data FROM pg_logical_slot_get_changes('wal2json', NULL, NULL, 'format-version', '2', 'include-pk', 'on')
		WHERE data::json ->> 'action' NOT IN ('B', 'C', 'M')`)
	require.Len(t, lines, 1)
	var change struct {
		Action, Schema, Table string
		Identity, PK          []struct {
			Name  string
			Value any
		}
	}
	decoder := json.NewDecoder(strings.NewReader(lines[0]))
	decoder.UseNumber()
	require.NoError(t, decoder.Decode(&change))
	require.Equal(t, []string{kind[:1], table.Schema, table.Table}, []string{change.Action, change.Schema, change.Table})
	values, key := map[string]string{}, []string{}
	for _, column := range change.Identity {
		if column.Value != nil {
			values[column.Name] = fmt.Sprint(column.Value)
		}
	}
	require.Equal(t, row, values)
	for _, column := range change.PK {
		key = append(key, column.Name)
	}
	if !slices.ContainsFunc(table.Key, func(name string) bool { return row[name] == "" }) {
		require.ElementsMatch(t, table.Key, key)
	}
}
