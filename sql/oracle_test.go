package sql_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

// TestOracle runs random sequences of DDL and DML beside a copy that is fed by
// pgoutput alone. A table that differs from its copy must have a marker, and
// harmless sequences must leave none. For a long run, with a new seed:
//
//	go test ./sql -run TestOracle -timeout 0 -v -rapid.checks 2500 -rapid.seed 0
func TestOracle(t *testing.T) {
	testutil.Slow(t)
	defaults := map[string]string{"rapid.seed": "1", "rapid.checks": "20", "rapid.nofailfile": "true"}
	flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
	for name, value := range defaults {
		require.NoError(t, flag.Set(name, value))
	}
	t.Parallel()
	for i, listed := range []bool{true, false} {
		for j, viaRoot := range []bool{false, true} {
			t.Run(fmt.Sprintf("listed=%t,via_root=%t", listed, viaRoot), func(t *testing.T) {
				t.Parallel()
				// A cluster each, since another's transaction or OID can make harmless storage look new.
				cluster := testutil.NewCluster(t, map[string]string{"wal_sender_timeout": "0"})
				o := newOracle(t, cluster, listed, viaRoot)
				o.offset = 2*i + j
				rapid.Check(t, o.check)
				t.Log(o.tally)
			})
		}
	}
}

type oracle struct {
	db              *testutil.DB
	feed            *feed
	listed, viaRoot bool
	offset          int
	// The migration has a session of its own, so that the statistics which
	// narrow its capture do not count the set-up.
	stage, migration *pgx.Conn
	flush            string
	tally            map[string]int
}

func newOracle(t *testing.T, cluster *testutil.Cluster, listed, viaRoot bool) *oracle {
	db := cluster.NewDB(t)
	_, err := sql.Install(t.Context(), db.Admin.Pool, sql.InstallOptions{EventTriggers: true})
	require.NoError(t, err)
	db.Admin.Exec(fmt.Sprintf("CREATE SCHEMA w; CREATE SEQUENCE ids; CREATE PUBLICATION feed %s WITH (publish_via_partition_root = %t)",
		map[bool]string{false: "FOR ALL TABLES"}[listed], viaRoot))
	o := &oracle{
		db: db, feed: openFeed(t, db), listed: listed, viaRoot: viaRoot,
		stage: db.Admin.Conn(), migration: db.Admin.Conn(), tally: map[string]int{},
	}
	if db.Version() >= 15 {
		o.flush = "SELECT pg_stat_force_next_flush()"
	}
	// Only a superuser may alter a FOR ALL TABLES publication, so that is who migrates.
	db.Admin.Exec("ALTER ROLE app SUPERUSER")
	for _, conn := range []*pgx.Conn{o.stage, o.migration} {
		run(t, conn, "SET search_path = w, elsewhere, public; SET shapedrop.quiet = on")
	}
	return o
}

const (
	inTransaction = "in the transaction"
	later         = "later"
	recently      = "later, by what was recently written"
	byTriggers    = "by event triggers"
)

func (o *oracle) check(t *rapid.T) {
	// Each publication starts from the same seed, and should not get the same sequences.
	rapid.SliceOfN(rapid.Bool(), o.offset, o.offset).Draw(t, "offset")
	w := drawWorld(t, o.listed, o.viaRoot)
	when := []string{inTransaction, later, recently, byTriggers}[evenly(t, 4)]
	moves := w.drawMoves(t)
	t.Logf("%+v, captured %s", w, when)

	o.reset(t, w)
	held, known, relids := naiveCopy{}, map[string][]string{}, map[string]uint32{}
	for name, members := range w.copies() {
		from := "ONLY w." + name
		if w.viaRoot {
			from = "w." + name
		}
		snapshot := ask(t, o.stage.PgConn(), from)
		known[name] = snapshot.columns
		if slices.Contains(members, name) {
			var relid uint32
			require.NoError(t, o.stage.QueryRow(context.Background(), "SELECT $1::regclass::oid", name).Scan(&relid))
			relids[name] = relid
			for _, values := range snapshot.rows {
				held.put(relid, values)
			}
		}
	}

	did := o.migrate(t, moves, when)
	o.feed.drain(t, held)
	markers := o.db.Markers()
	t.Logf("markers: %q", markers)

	differed := false
	for name, members := range w.copies() {
		var parts []uint32
		for _, member := range members {
			parts = append(parts, relids[member])
		}
		// A consumer is taken to know where a table that is born a child belongs.
		for relid, relation := range o.feed.relations {
			if name == "top" && !w.viaRoot && relation.RelationName == "born" {
				parts = append(parts, relid)
			}
		}
		copied, actual := held.answer(known[name], parts), ask(t, o.stage.PgConn(), "w."+name)
		if reflect.DeepEqual(copied, actual) {
			continue
		}
		differed = true
		if !slices.ContainsFunc(markers, func(m string) bool { return strings.HasPrefix(m, "w."+name+" ") }) {
			t.Fatalf("%s has no marker\ncopy:  %v\ntable: %v", name, copied, actual)
		}
	}
	switch {
	case differed:
		o.tally["a copy differed"]++
	case did[breaks]:
		o.tally["breaking, but no copy differed"]++
	case w.ambiguous(did):
		o.tally["ambiguous"]++
	default:
		o.tally["harmless"]++
		require.Empty(t, markers, "every step was harmless")
	}
}

// reset builds the world anew, and leaves no marker and nothing in the stream.
func (o *oracle) reset(t *rapid.T, w world) {
	if o.tally["sequences"]++; o.tally["sequences"]%40 == 0 {
		run(t, o.stage, "CHECKPOINT") // which lets the slot release old catalog rows
		run(t, o.stage, "VACUUM")
	}
	run(t, o.migration, "ROLLBACK; "+o.flush)
	run(t, o.stage, w.setup()+"DELETE FROM shapedrop.baseline")
	run(t, o.stage, "SELECT shapedrop.capture_all('test'); DELETE FROM shapedrop.markers")
	o.feed.drain(t, naiveCopy{})
	maps.DeleteFunc(o.feed.relations, func(_ uint32, r *pglogrepl.RelationMessage) bool { return r.Namespace != "shapedrop" })
}

// migrate makes the moves and captures, and returns the effects that committed.
// Moves are drawn blind, so one may fail, and take its transaction with it.
func (o *oracle) migrate(t *rapid.T, moves []move, when string) map[effect]bool {
	try := func(statement string) bool {
		_, err := o.migration.Exec(context.Background(), statement)
		t.Logf("%s; -- %v", statement, err)
		require.True(t, err == nil || sqlState(err) != "", "%v", err)
		return err == nil
	}
	run(t, o.migration, fmt.Sprintf("SET shapedrop.quiet = %s", map[bool]string{true: "off", false: "on"}[when == byTriggers]))
	did := map[effect]bool{}
	var pending []effect
	commit := func() {
		try("COMMIT")
		for _, e := range pending {
			did[e] = true
		}
		pending = nil
	}

	try("BEGIN")
	for _, m := range moves {
		switch {
		case strings.HasPrefix(m.sql, "VACUUM"):
			if when != inTransaction {
				commit()
				did[compacts] = try(m.sql) || did[compacts]
				try("BEGIN")
			}
		case m.savepoint || m.undo:
			if try("SAVEPOINT s; "+m.sql) && !m.undo {
				try("RELEASE s")
				pending = append(pending, m.effect)
			} else {
				try("ROLLBACK TO s")
			}
		case try(m.sql):
			pending = append(pending, m.effect)
		default:
			try("ROLLBACK; BEGIN")
			pending = nil
		}
		if m.commit && when != inTransaction {
			commit()
			try("BEGIN")
		}
	}
	if when == inTransaction {
		run(t, o.migration, "SELECT shapedrop.capture_transaction('test')")
	}
	commit()
	// No event trigger fires for TRUNCATE, and the same goes for CLUSTER and VACUUM.
	if when == later || when == recently || when == byTriggers && (did[truncates] || did[compacts]) {
		run(t, o.stage, fmt.Sprintf("SELECT shapedrop.capture_all('test', recent => %t)", when == recently))
	}
	return did
}
