//go:build tools && linux

package zero_test

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/realzero"
)

// In the SQL, {t} is the table, and {n} its name without the schema.
const (
	plain = `CREATE TABLE {t} (id int PRIMARY KEY, v int, s varchar(10)); INSERT INTO {t} VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 3, NULL)`
	parts = `CREATE TABLE {t} (id int PRIMARY KEY, v int) PARTITION BY LIST (id);
		CREATE TABLE {t}a PARTITION OF {t} FOR VALUES IN (1); CREATE TABLE {t}b PARTITION OF {t} FOR VALUES IN (2);
		INSERT INTO {t} VALUES (1, 1), (2, 2)`
	moods    = `CREATE TYPE {t}mood AS ENUM ('sad', 'ok'); CREATE TABLE {t} (id int PRIMARY KEY, m {t}mood); INSERT INTO {t} VALUES (1, 'sad'), (2, 'ok')`
	listed   = `; ALTER PUBLICATION by_name ADD TABLE {t}`
	byLeaves = `; ALTER PUBLICATION by_leaves ADD TABLE {t}`
)

// outcome is whether the replica goes wrong without shapedrop, and the evidence with it.
type outcome struct {
	wrong    bool
	evidence string
}

var (
	followed   = outcome{false, "followed"}
	restreamed = outcome{true, "restreamed"}
	backfilled = outcome{true, "backfilled"}
	reset      = outcome{true, "reset"}
	// writes is for a change with a streamed row, at which a Zero without event triggers resets itself.
	writes = outcome{}
)

type change struct {
	name, setup, sql string
	// triggers is the outcome with Zero's event triggers, and bare without.
	triggers, bare outcome
}

// A table is in schema public, which is published, unless its setup adds it to a publication.
// Each twin has a by_filter of its own.
var changes = []change{
	{"dropped", plain, `DROP TABLE {t}`, followed, reset},
	{"dropped and made again", plain, `DROP TABLE {t}; CREATE TABLE {t} (id int PRIMARY KEY)`, followed, reset},
	{"dropped with its schema", `CREATE SCHEMA {n}; CREATE TABLE {n}.{n} (id int PRIMARY KEY); ALTER PUBLICATION by_name ADD TABLE {n}.{n}`,
		`DROP SCHEMA {n} CASCADE`, backfilled, reset},
	{"replaced by a table that was filled and then rewritten", plain, `CREATE TABLE {t}new (LIKE {t} INCLUDING ALL); INSERT INTO {t}new TABLE {t};
		ALTER TABLE {t}new ALTER v TYPE int USING v * 100; DROP TABLE {t}; ALTER TABLE {t}new RENAME TO {n}`, outcome{true, "followed restreamed"}, writes},
	{"made a partition of a new table", plain, `CREATE TABLE {t}all (LIKE {t} INCLUDING ALL) PARTITION BY LIST (id);
		ALTER TABLE {t}all ATTACH PARTITION {t} DEFAULT`, outcome{true, "backfilled followed"}, reset},
	{"renamed", plain, `ALTER TABLE {t} RENAME TO {n}new`, followed, reset},
	{"moved out of the published schema", plain, `ALTER TABLE {t} SET SCHEMA other`, followed, reset},

	{"column added", plain, `ALTER TABLE {t} ADD c int`, followed, reset},
	{"columns added with constants", plain, `ALTER TABLE {t} ADD a int DEFAULT -5, ADD b bigint NOT NULL DEFAULT 0, ADD c bool DEFAULT true,
		ADD d text DEFAULT 'it''s', ADD e varchar(5) DEFAULT 'e'`, followed, reset},
	{"column added with a call", plain, `ALTER TABLE {t} ADD c text DEFAULT current_database(), ADD d timestamptz(0) DEFAULT now(),
		ADD e timestamp DEFAULT '2020-01-01'; ALTER TABLE {t} ALTER e SET DEFAULT now()`, followed, reset},
	{"column added with a date", plain, `ALTER TABLE {t} ADD c date DEFAULT '2020-01-01'; ALTER TABLE {t} ALTER c SET DEFAULT now()`, restreamed, reset},
	{"column added with one default and given another", plain, `ALTER TABLE {t} ADD c int DEFAULT 1, ALTER c SET DEFAULT 2`, restreamed, reset},
	{"column added with no default and given one", plain, `ALTER TABLE {t} ADD c int, ALTER c SET DEFAULT 2`, restreamed, reset},
	{"column added and its label renamed", plain + `; CREATE TYPE {t}mood AS ENUM ('sad')`,
		`ALTER TABLE {t} ADD m {t}mood DEFAULT 'sad'; ALTER TYPE {t}mood RENAME VALUE 'sad' TO 'blue'`, restreamed, reset},
	{"column added with a label", plain, `CREATE TYPE {n}mood AS ENUM ('sad'); ALTER TABLE {t} ADD m {n}mood DEFAULT 'sad'`, followed, reset},
	{"column dropped", plain, `ALTER TABLE {t} DROP s`, followed, reset},
	{"column dropped with its type", moods, `DROP TYPE {t}mood CASCADE`, backfilled, reset},
	{"column renamed", plain, `ALTER TABLE {t} RENAME s TO z`, followed, reset},
	{"column widened", plain, `ALTER TABLE {t} ALTER s TYPE varchar(20)`, followed, followed},
	{"column made NOT NULL", plain, `ALTER TABLE {t} ALTER v SET NOT NULL`, followed, outcome{false, "reset"}},
	{"column retyped", plain, `ALTER TABLE {t} ALTER v TYPE bool USING v = 2`, restreamed, reset},
	{"enum label renamed", moods, `ALTER TYPE {t}mood RENAME VALUE 'sad' TO 'blue'`, restreamed, restreamed},

	{"values rewritten", plain, `ALTER TABLE {t} ALTER v TYPE int USING v * 100`, restreamed, restreamed},
	{"values rewritten under REPLICA IDENTITY FULL", plain + `; ALTER TABLE {t} REPLICA IDENTITY FULL`,
		`ALTER TABLE {t} ALTER v TYPE int USING v * 100`, restreamed, restreamed},
	{"values rewritten in partitions", parts, `ALTER TABLE {t} ALTER v TYPE int USING v * 100`,
		outcome{true, "followed restreamed"}, reset},
	{"unique values rewritten", plain + `; CREATE UNIQUE INDEX ON {t} (v)`, `ALTER TABLE {t} ALTER v TYPE int USING v + 1`, backfilled, reset},
	{"key rewritten", plain, `ALTER TABLE {t} ALTER id TYPE int USING id + 100`, backfilled, reset},
	{"key rewritten behind a filter and a column list", plain + listed + ` (id, v) WHERE (id <> 102)`,
		`ALTER PUBLICATION by_name DROP TABLE {t}; ALTER TABLE {t} ALTER id TYPE int USING id + 100;
		 ALTER PUBLICATION by_name ADD TABLE {t} (id, v) WHERE (id <> 102)`, outcome{false, "backfilled"}, reset},

	{"key changed", plain + `; ALTER TABLE {t} ALTER v SET NOT NULL`, `ALTER TABLE {t} DROP CONSTRAINT {n}_pkey, ADD PRIMARY KEY (v)`, followed, outcome{false, "reset"}},
	{"key rewritten and then replaced", plain + `; ALTER TABLE {t} ALTER v SET NOT NULL`, `ALTER TABLE {t} ALTER id TYPE int USING id + 100;
		DELETE FROM {t} WHERE id = 101; ALTER TABLE {t} DROP CONSTRAINT {n}_pkey, ADD PRIMARY KEY (v)`, backfilled, writes},
	{"unlogged for a while", plain, `ALTER TABLE {t} SET UNLOGGED; DELETE FROM {t} WHERE id = 1; ALTER TABLE {t} SET LOGGED`, outcome{false, "backfilled"}, reset},

	{"partition attached", parts + `; CREATE TABLE other.{n}c (id int PRIMARY KEY, v int); INSERT INTO other.{n}c VALUES (3, 3)`,
		`ALTER TABLE {t} ATTACH PARTITION other.{n}c FOR VALUES IN (3)`, backfilled, reset},
	{"partition detached", parts + listed, `ALTER TABLE {t} DETACH PARTITION {t}b`, outcome{true, "backfilled followed"}, reset},
	{"partition dropped", parts, `DROP TABLE {t}b`, outcome{true, "backfilled followed"}, reset},
	{"partition attached that is sent under its own name", parts + byLeaves + `; CREATE TABLE {t}c (id int PRIMARY KEY, v int); INSERT INTO {t}c VALUES (3, 3)`,
		`ALTER TABLE {t} ATTACH PARTITION {t}c FOR VALUES IN (3)`, followed, reset},
	{"keys rewritten in partitions that are sent under their own names",
		strings.ReplaceAll(parts, "PRIMARY KEY, v int", ", v int, PRIMARY KEY (id, v)") + byLeaves,
		`ALTER TABLE {t} ALTER v TYPE int USING v * 100`, outcome{true, "backfilled followed"}, reset},

	{"unpublished", plain + listed, `ALTER PUBLICATION by_name DROP TABLE {t}`, followed, reset},
	{"taken out of another reader's publication", plain + `; CREATE PUBLICATION {n} FOR TABLE {t}`, `DROP PUBLICATION {n}`, followed, followed},
	{"row filter changed", plain + `; ALTER PUBLICATION by_filter ADD TABLE {t} (id, v) WHERE (id > 1)`,
		`ALTER PUBLICATION by_filter SET TABLE {t} (id, v) WHERE (id < 3)`, backfilled, reset},

	{"marked by hand", plain, `SELECT shapedrop.notify('{t}')`, outcome{false, "backfilled"}, outcome{false, "reset"}},
	{"partition marked by hand", parts, `SELECT shapedrop.notify('{t}a')`, outcome{false, "backfilled"}, outcome{false, "reset"}},
	{"not published", `CREATE TABLE other.{n} (id int PRIMARY KEY)`, `ALTER TABLE other.{n} ADD c int`, outcome{false, "absent"}, outcome{false, "absent"}},
}

// table is one of a change's two tables. Twin "a" is changed behind shapedrop's back, and "b" by up.
type table struct {
	change
	prefix string
}

func twins(twin string) (tables []table) {
	for i, c := range changes {
		schema, name := "public", fmt.Sprintf("%s%02d", twin, i)
		if strings.Contains(c.setup, "ALTER PUBLICATION") {
			schema = "other"
		}
		spell := strings.NewReplacer("{t}", schema+"."+name, "{n}", name, "by_filter", "by_filter_"+twin).Replace
		c.setup, c.sql = spell(c.setup), spell(c.sql)
		tables = append(tables, table{c, name})
	}
	return tables
}

func tableOf(twin, name string) string {
	return twins(twin)[slices.IndexFunc(changes, func(c change) bool { return c.name == name })].prefix
}

func (c table) in(all realzero.Tables) realzero.Tables {
	all = maps.Clone(all)
	maps.DeleteFunc(all, func(name string, _ []string) bool { return !strings.Contains(name, c.prefix) })
	return all
}

// changesRig starts a Zero on both twins of every change, and shows which of the changes leave it wrong.
func changesRig(t *testing.T, db *testutil.DB, triggers bool) *rig {
	db.Admin.Exec(`CREATE PUBLICATION by_schema FOR TABLES IN SCHEMA public WITH (publish_via_partition_root)`)
	db.Exec(`CREATE SCHEMA other; CREATE PUBLICATION by_name WITH (publish_via_partition_root); CREATE PUBLICATION by_leaves;
		CREATE PUBLICATION by_filter_a; CREATE PUBLICATION by_filter_b;
		CREATE TABLE other.goose_db_version (id serial PRIMARY KEY, version_id bigint, is_applied bool, tstamp timestamp DEFAULT now());
		INSERT INTO other.goose_db_version (version_id, is_applied) VALUES (0, true)`)
	for _, c := range slices.Concat(twins("a"), twins("b")) {
		db.Exec(c.setup)
	}
	testutil.Start(t, "install", "--db", db.URL).Exits(0)
	r := newRig(t, db, realzero.Options{Triggers: triggers, Publications: []string{"by_schema", "by_name", "by_leaves", "by_filter_a", "by_filter_b"}})
	r.requireEqual(t)

	// Any DDL makes Zero's event triggers report what they had missed, so such changes go last.
	order := twins("a")
	slices.SortStableFunc(order, func(a, b table) int {
		return cmp.Compare(strings.Count(a.sql, "CASCADE"), strings.Count(b.sql, "CASCADE"))
	})
	for _, c := range order {
		db.Exec(c.sql)
	}
	r.zero.CatchUp()
	replica, published := r.zero.Replica(), r.zero.Published()
	for _, c := range twins("a") {
		want := map[bool]outcome{true: c.triggers, false: c.bare}[triggers]
		assert.Equal(t, want.wrong, !assert.ObjectsAreEqual(c.in(published), c.in(replica)),
			"whether Zero goes wrong by itself: %s\nPostgres: %v\nZero: %v", c.name, c.in(published), c.in(replica))
	}
	return r
}

func upFlags(flags ...string) []string {
	return append([]string{"--table", "other.goose_db_version"}, flags...)
}

func TestEveryChangeWithZerosEventTriggers(t *testing.T) {
	db := isolated(t)
	if db == nil {
		return
	}
	r := changesRig(t, db, true)

	// Without --repair, no row and no catalog row is written.
	written := `SELECT xmin FROM pg_class UNION ALL SELECT xmin FROM pg_publication_rel UNION ALL SELECT xmin FROM ` + tableOf("a", "values rewritten")
	before := r.Rows(written)
	output := r.start(t, "reconcile").Exits(3).Output()
	require.Contains(t, output, "shapedrop confirm")
	require.Equal(t, before, r.Rows(written))
	for _, c := range twins("a") {
		needsNothing := c.triggers.evidence == "followed" || c.triggers.evidence == "absent"
		assert.Equal(t, needsNothing, !strings.Contains(r.evidence(c.prefix), "none"), c.name)
	}
	// Without --allow-reload, no table leaves a publication.
	const memberships = `SELECT oid FROM pg_publication_rel ORDER BY 1`
	before = r.Rows(memberships)
	require.Contains(t, r.start(t, "confirm", "--repair").Exits(3).Output(), "--allow-reload")
	require.Equal(t, before, r.Rows(memberships))
	markers := r.markers()
	r.start(t, "confirm", mayReload...).Exits(0)
	r.requireEqual(t)
	r.requireNoNewMarker(t, markers)

	for _, c := range twins("b") {
		t.Run(c.name, func(t *testing.T) {
			r.up(t, c.sql, upFlags(mayReload...)...).Exits(0)
			r.requireEqual(t)
			require.Equal(t, c.triggers.evidence, r.evidence(c.prefix))
			r.requireNoNewMarker(t, r.markers())
		})
	}
	requireStillReplicating(t, r, "")
	require.Equal(t, 1, r.zero.Starts())
}

// requireStillReplicating writes to every table that has a column v, and deletes from it.
func requireStillReplicating(t *testing.T, r *rig, condition string) {
	for _, table := range r.Rows(`SELECT attrelid::regclass FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
		WHERE attname = 'v' AND atttypid = 'int'::regtype AND relkind = 'r' ` + condition) {
		r.Exec("UPDATE " + table + " SET v = v + 1000; DELETE FROM " + table + " WHERE id % 100 = 2")
	}
	r.zero.CatchUp()
	r.requireEqual(t)
}

func TestEveryChangeWithoutZerosEventTriggers(t *testing.T) {
	db := isolated(t)
	if db == nil {
		return
	}
	changes = slices.DeleteFunc(changes, func(c change) bool { return c.bare == writes })
	r := changesRig(t, db, false)
	// The first row that Zero meets makes it reset itself, and that is evidence too.
	r.start(t, "reconcile").Exits(3)
	require.Equal(t, 1, r.zero.Starts())
	r.Exec("UPDATE " + tableOf("a", "values rewritten") + " SET v = v")
	testutil.Eventually(t, "Zero to exit", func() bool { return r.zero.Starts() == 2 })
	r.start(t, "confirm").Exits(0)
	r.requireEqual(t)

	// A reset takes long, so the changes that need one share it. Each is first shown to stay owed without.
	var resets []string
	for _, c := range twins("b") {
		if c.bare.evidence == "reset" {
			resets = append(resets, c.sql)
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			r.up(t, c.sql, upFlags(mayReload...)...).Exits(0)
			r.requireEqual(t)
		})
	}
	require.Contains(t, r.up(t, strings.Join(resets, ";\n"), upFlags("--repair")...).Exits(3).Output(), "--allow-reload")
	for _, c := range twins("b") {
		assert.Equal(t, c.bare.evidence == "reset", strings.Contains(r.evidence(c.prefix), "none"), c.name)
	}
	rewrite := "ALTER TABLE " + tableOf("b", "values rewritten") + " ALTER v TYPE int USING v + 1"
	// The first row of a restream would make it reset itself now, so that needs --allow-reload too.
	require.Contains(t, r.up(t, rewrite, upFlags("--repair")...).Exits(3).Output(), "for another table's change")
	r.zero.CatchUp()
	require.Equal(t, 2, r.zero.Starts())
	r.up(t, rewrite, upFlags(append(mayReload, "--confirm-timeout", "3m")...)...).Exits(0)
	r.requireEqual(t)
	for _, c := range twins("b") {
		for word := range strings.FieldsSeq(c.bare.evidence) {
			assert.Contains(t, r.evidence(c.prefix), word, c.name)
		}
	}
	requireStillReplicating(t, r, "AND NOT relispartition")
	require.Equal(t, 3, r.zero.Starts())
	require.Equal(t, "0", r.Value("SELECT count(*) FROM shapedrop.notes WHERE starts_with(key, 'seen/')"))

	// A role that could not reset Zero hears so beforehand.
	r.Admin.Exec("CREATE ROLE deploy LOGIN PASSWORD '" + testutil.Password + "' IN ROLE pg_read_all_data")
	for _, fix := range []string{"ALTER ROLE \"deploy\" REPLICATION", "GRANT pg_signal_backend TO \"deploy\""} {
		doctor := testutil.Start(t, append([]string{"doctor", "--db", strings.Replace(r.URL, "app:", "deploy:", 1)}, r.flags...)...)
		<-doctor.Done()
		require.Regexp(t, "--allow-reload may be refused.*\n.*"+fix, doctor.Output())
		r.Admin.Exec(fix)
	}

	// A dry run knows that a partitioned table gets no restream, and this is why.
	partitioned := tableOf("b", "values rewritten in partitions")
	run := r.up(t, "ALTER TABLE "+partitioned+" ALTER v TYPE int USING v + 1", upFlags(append(mayReload, "--dry-run")...)...)
	require.Contains(t, run.Exits(0).Output(), "reloads public."+partitioned)
	r.Exec("UPDATE " + partitioned + " SET v = v")
	testutil.Eventually(t, "Zero to halt", func() bool { return strings.Contains(r.zero.Log(), "relation not in initialSchema") })
}
