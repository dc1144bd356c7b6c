package sql_test

import (
	"fmt"
	"slices"
	"strings"

	"pgregory.net/rapid"
)

// world is the tables that a sequence starts from, in the schema w. The first
// is called top. In a family, a and b are below it, and loose could be.
type world struct {
	family  string // "plain", "partitioned" or "inherited"
	listed  bool   // the publication names its tables, and is not FOR ALL TABLES
	viaRoot bool
	toast   bool
	missing bool // a column has a default that is not stored in the rows
}

func drawWorld(t *rapid.T, listed, viaRoot bool) world {
	w := world{
		family:  rapid.SampledFrom([]string{"plain", "partitioned", "inherited"}).Draw(t, "family"),
		listed:  listed,
		viaRoot: viaRoot,
		toast:   rapid.Bool().Draw(t, "toast"),
		missing: rapid.Bool().Draw(t, "missing"),
	}
	if viaRoot {
		w.family = "partitioned"
	}
	return w
}

func (w world) setup() string {
	columns := "id int DEFAULT nextval('ids'), k int NOT NULL, v int, e size DEFAULT enum_first(NULL::size)"
	if w.toast {
		columns += ", note text"
	}
	// The schema stays, since a new one would make every session plan its queries again.
	script := `DO $$ BEGIN
			IF to_regnamespace('w') IS NULL THEN ALTER SCHEMA elsewhere RENAME TO w; END IF;
			EXECUTE (SELECT format('DROP TABLE IF EXISTS %s CASCADE', coalesce(string_agg(oid::regclass::text, ', '), 'top'))
			         FROM pg_class WHERE relnamespace = to_regnamespace('w') AND relkind IN ('r', 'p'));
		END $$;
		DROP TYPE IF EXISTS size; CREATE TYPE size AS ENUM ('s', 'm');`
	script += "CREATE TABLE top (" + columns + ", PRIMARY KEY (id, k))"
	switch w.family {
	case "partitioned":
		script += ` PARTITION BY LIST (k);
			CREATE TABLE a PARTITION OF top FOR VALUES IN (1);
			CREATE TABLE mid PARTITION OF top FOR VALUES IN (2) PARTITION BY LIST (k);
			CREATE TABLE b PARTITION OF mid DEFAULT;
			INSERT INTO top (k, v) VALUES (1, 1), (2, 2);`
	case "inherited":
		script += `;
			CREATE TABLE a (own int DEFAULT 1, PRIMARY KEY (id, k)) INHERITS (top);
			CREATE TABLE b (PRIMARY KEY (id, k)) INHERITS (a);
			INSERT INTO top (k, v) VALUES (1, 1); INSERT INTO a (k, v) VALUES (1, 1); INSERT INTO b (k, v) VALUES (2, 2);`
	default:
		script += "; INSERT INTO top (k, v) VALUES (1, 1), (2, 2);"
	}
	if w.missing {
		script += "ALTER TABLE top ADD COLUMN later int DEFAULT 7;"
	}
	script += "CREATE TABLE loose (LIKE top INCLUDING ALL); INSERT INTO loose (k, v) VALUES (3, 3);"
	if w.listed {
		script += "ALTER PUBLICATION feed SET TABLE top, loose;"
	}
	return script
}

// copies lists the tables that a consumer holds, each with the tables that the
// stream sends its rows under.
func (w world) copies() map[string][]string {
	switch {
	case w.family == "plain" || w.viaRoot:
		return map[string][]string{"top": {"top"}, "loose": {"loose"}}
	case w.family == "partitioned":
		return map[string][]string{"top": {"a", "b"}, "mid": {"b"}, "a": {"a"}, "b": {"b"}, "loose": {"loose"}}
	}
	return map[string][]string{"top": {"top", "a", "b"}, "a": {"a", "b"}, "b": {"b"}, "loose": {"loose"}}
}

// effect is what a step does, as far as the list of ambiguous mixes cares.
type effect int

const (
	breaks    effect = iota // it may call for a marker
	nothing                 // it keeps the storage and every row
	writes                  // it updates or deletes rows
	truncates               // TRUNCATE
	compacts                // CLUSTER or VACUUM FULL
	bears                   // it creates a child
)

// step is some SQL, in which $T is any table, $K a partition key that suits it,
// and $N a number that no other step has. Since no name is used twice, nothing
// is made and then undone, which docs/markers.md says that capture cannot see.
type step struct {
	effect effect
	sql    string
}

const insert = "INSERT INTO $T (k, v) VALUES ($K, $N)"

func (w world) steps() []step {
	steps := []step{
		{nothing, insert},
		{nothing, "CREATE INDEX ON $T (v)"},
		{nothing, "ALTER TABLE $T ALTER v SET DEFAULT $N"},
		{nothing, "ALTER TABLE $T ALTER v SET STATISTICS 5$N"},
		{nothing, "ALTER TABLE $T ADD CHECK (v > -$N)"},
		{nothing, "ALTER TABLE $T ALTER v TYPE int"},
		{nothing, "ALTER TABLE $T REPLICA IDENTITY FULL"},
		{nothing, "GRANT SELECT (v) ON $T TO PUBLIC"},
		{nothing, "ALTER TYPE size ADD VALUE 'new$N'"},
		{nothing, "CREATE TABLE other$N AS SELECT id FROM $T"},
		{writes, "UPDATE $T SET v = v + 1"},
		{writes, "UPDATE $T SET id = nextval('ids') WHERE id % 2 = 0"},
		{writes, "DELETE FROM $T WHERE k = $K"},
		{truncates, "TRUNCATE $T"},
		{truncates, "TRUNCATE $T; " + insert},
		{compacts, "CLUSTER $T USING $T_pkey"},
		{compacts, "VACUUM FULL $T"},

		{breaks, "ALTER TABLE $T SET UNLOGGED; " + insert},
		{breaks, "ALTER TABLE $T SET LOGGED"},
		{breaks, "ALTER TABLE $T ALTER v TYPE bigint"},
		{breaks, "ALTER TABLE $T ADD COLUMN c$N int DEFAULT $N"},
		{breaks, "ALTER TABLE $T ADD COLUMN c$N float8 DEFAULT random()"},
		{breaks, "ALTER TABLE $T DROP COLUMN v; ALTER TABLE $T ADD COLUMN v int"},
		{breaks, "ALTER TABLE $T RENAME e TO e$N"},
		{breaks, "ALTER TABLE $T RENAME TO renamed$N"},
		{breaks, "ALTER TYPE size RENAME VALUE 's' TO 's$N'"},
		{breaks, "DROP TYPE size CASCADE"},
		{breaks, "DROP TABLE $T CASCADE"},
		{breaks, "CREATE TABLE next$N (LIKE $T INCLUDING ALL); DROP TABLE $T CASCADE; ALTER TABLE next$N RENAME TO $T"},
		{breaks, "ALTER SCHEMA w RENAME TO elsewhere"},
		{breaks, "ALTER PUBLICATION feed SET (publish = 'update'); " + insert +
			"; ALTER PUBLICATION feed SET (publish = 'insert, update, delete, truncate')"},
	}
	// These leave the least trace, so they are drawn the most.
	steps = append(steps, slices.Repeat([]step{
		{breaks, "ALTER TABLE $T ALTER v TYPE int USING v + 100"},
		{breaks, "ALTER TABLE $T ALTER id TYPE int USING -id"},
		{breaks, "ALTER TABLE $T SET UNLOGGED; " + insert + "; ALTER TABLE $T SET LOGGED"},
	}, 4)...)
	publish := ""
	if w.listed {
		publish = "; ALTER PUBLICATION feed ADD TABLE born"
		steps = append(steps,
			step{breaks, "ALTER PUBLICATION feed DROP TABLE top; " + insert},
			step{breaks, "ALTER PUBLICATION feed DROP TABLE top; " + insert + "; ALTER PUBLICATION feed ADD TABLE top"})
	}
	var born string
	switch w.family {
	case "plain":
		return steps
	case "partitioned":
		born = "CREATE TABLE born PARTITION OF top FOR VALUES IN (4)"
		steps = append(steps,
			step{writes, "UPDATE top SET k = 3 - k WHERE k < 3"},
			step{breaks, "ALTER TABLE top DETACH PARTITION a"},
			step{breaks, "ALTER TABLE mid DETACH PARTITION b"},
			step{breaks, "ALTER TABLE top DETACH PARTITION a; " + insert + "; ALTER TABLE top ATTACH PARTITION a FOR VALUES IN (1)"},
			step{breaks, "ALTER TABLE top DETACH PARTITION mid; INSERT INTO b (k, v) VALUES (2, $N); ALTER TABLE top ATTACH PARTITION mid FOR VALUES IN (2)"},
			step{breaks, "ALTER TABLE top ATTACH PARTITION loose FOR VALUES IN (3)"})
	case "inherited":
		born = "CREATE TABLE born (PRIMARY KEY (id, k)) INHERITS (top)" + publish
		steps = append(steps,
			step{breaks, "ALTER TABLE a NO INHERIT top"},
			step{breaks, "ALTER TABLE b NO INHERIT a"},
			step{breaks, "ALTER TABLE a ALTER own TYPE int USING own + 1"},
			step{breaks, "ALTER TABLE loose INHERIT top"})
	}
	born += "; INSERT INTO born (k, v) VALUES (4, 4)"
	return append(steps,
		step{bears, born},
		step{breaks, born + "; ALTER TABLE top ALTER v TYPE int USING v * k"},
		step{breaks, "CREATE UNLOGGED TABLE unseen (LIKE top INCLUDING ALL); INSERT INTO unseen (k, v) VALUES (5, 5); " +
			map[string]string{
				"partitioned": "ALTER TABLE top ATTACH PARTITION unseen FOR VALUES IN (5)",
				"inherited":   "ALTER TABLE unseen INHERIT top",
			}[w.family]})
}

// move is a step made concrete.
type move struct {
	step
	// savepoint runs it in a subtransaction, which undo rolls back.
	savepoint, undo bool
	// commit ends the transaction after it, where a sequence may have several.
	commit bool
}

func (w world) drawMoves(t *rapid.T) []move {
	tables := []string{"top", "loose"}
	if w.family != "plain" {
		tables = []string{"top", "a", "b", "loose"}
	}
	all := w.steps()
	harmless := slices.DeleteFunc(slices.Clone(all), func(s step) bool { return s.effect == breaks })
	// One marker on a table would hide a second that is missing, so most
	// sequences get one breaking step, or none.
	allowed := rapid.SampledFrom([]int{0, 1, 1, 1, 2, 8}).Draw(t, "breaking steps")
	moves := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) move {
		return move{
			savepoint: rapid.Bool().Draw(t, "savepoint"),
			undo:      evenly(t, 8) == 7,
			commit:    rapid.Bool().Draw(t, "commit"),
		}
	}), 2, 8).Draw(t, "moves")
	for i := range moves {
		m := &moves[i]
		if m.step = all[evenly(t, len(all))]; m.effect == breaks && !m.undo {
			if allowed--; allowed < 0 {
				m.step = harmless[evenly(t, len(harmless))]
			}
		}
		table := tables[evenly(t, len(tables))]
		key := map[string]string{"top": "1", "a": "1", "b": "2", "loose": "3"}[table]
		m.sql = strings.NewReplacer("$T", table, "$K", key, "$N", fmt.Sprint(i+1)).Replace(m.sql)
	}
	return moves
}

// evenly draws a number below n. rapid's own integers favour the small ones.
func evenly(t *rapid.T, n int) int {
	return rapid.Custom(func(t *rapid.T) (number int) {
		for range 9 {
			if number *= 2; rapid.Bool().Draw(t, "bit") {
				number++
			}
		}
		return number % n
	}).Draw(t, "choice")
}

// ambiguous says whether harmless steps with these effects make one of the
// mixes that docs/markers.md lists as marked all the same.
func (w world) ambiguous(did map[effect]bool) bool {
	lostOldRows := did[writes] || did[truncates]
	return did[bears] && (did[truncates] || did[compacts]) ||
		w.viaRoot && (did[truncates] || did[compacts] && lostOldRows) ||
		!w.toast && did[compacts] && lostOldRows
}
