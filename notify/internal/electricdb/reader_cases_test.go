package electricdb_test

import (
	"slices"
	"strings"
)

const (
	empty     = "CREATE TABLE t (id int PRIMARY KEY, v text); "
	twoRows   = "INSERT INTO t VALUES (1, 'a'), (2, 'b'); "
	plain     = empty + twoRows
	full      = "ALTER TABLE t REPLICA IDENTITY FULL; "
	generated = "CREATE TABLE t (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id * 2) STORED, v text); INSERT INTO t (id, v) VALUES (1, 'a')"
	domains   = `CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0); CREATE DOMAIN word AS text NOT NULL CHECK (VALUE <> '');
		CREATE TABLE t (id positive PRIMARY KEY, v word); `
	// toasted is above the least logical_decoding_work_mem, and does not compress.
	toasted = empty + "INSERT INTO t SELECT 1, string_agg(md5(n::text), '') FROM generate_series(1, 5000) n; "
	family  = plain + "CREATE TABLE child (PRIMARY KEY (id)) INHERITS (t); INSERT INTO child VALUES (3, 'c'); "
	enum    = `CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, v text, m mood); INSERT INTO t VALUES (1, 'a', 'sad')`
	ranged  = `CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
		CREATE TABLE leaf PARTITION OF t FOR VALUES FROM (0) TO (10); `
	hashed = `CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY HASH (id);
		CREATE TABLE leaf PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0); `
	anew    = "DROP TABLE t; "
	viaRoot = "ALL TABLES WITH (publish_via_partition_root)"
	audited = `CREATE TABLE fired (name text);
		CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.fired VALUES (tg_name); RETURN NULL; END';
		CREATE TRIGGER ordinary AFTER UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION fire();
		CREATE TRIGGER replica AFTER UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION fire();
		CREATE TRIGGER always AFTER UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION fire();
		ALTER TABLE t ENABLE REPLICA TRIGGER replica, ENABLE ALWAYS TRIGGER always`
	// streamed makes walsenders send a transaction of 64 kB before it ends.
	streamed = `DO $$ BEGIN EXECUTE format('ALTER ROLE replicator IN DATABASE %I SET logical_decoding_work_mem = 64', current_database()); END $$; `
	// publishing is an event trigger that adds each new table to a publication, once it can be added.
	publishing = `CREATE FUNCTION publish() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ DECLARE r regclass; BEGIN
			FOR r IN SELECT DISTINCT c.oid FROM pg_event_trigger_ddl_commands() JOIN pg_class c ON c.oid = objid
			         WHERE relkind = 'r' AND relpersistence = 'p' AND c.oid NOT IN (SELECT prrelid FROM pg_publication_rel)
			LOOP EXECUTE format('ALTER PUBLICATION other ADD TABLE %s', r); END LOOP; END $$;
		CREATE EVENT TRIGGER publish ON ddl_command_end EXECUTE FUNCTION publish(); `
	oddName = `"My ""s"."a%s'b\.; é"`
)

var (
	longName = strings.Repeat("n", 63)
	insert   = []string{"INSERT INTO t VALUES (3, 'c')"}
	// addColumn adds one in the order that Postgres advises, with a write in between.
	addColumn = []string{
		"subscriber:ALTER TABLE t ADD w int", "UPDATE t SET v = 'next'", "ALTER TABLE t ADD w int", "UPDATE t SET w = 1",
	}
)

// emptyWithKey is an empty table whose key is of that type.
func emptyWithKey(kind, value string) readerCase {
	return readerCase{
		name: "empty, with a key of " + kind, setup: "CREATE TABLE t (id " + kind + " PRIMARY KEY, v text)", change: blank,
		next: []string{"INSERT INTO t VALUES ('" + value + "', 'a')"},
	}
}

var readerCases = slices.Concat(harmless, refused, unseen)

var harmless = []readerCase{
	// Tables.
	{name: "plain", setup: plain + "CREATE VIEW seen AS TABLE t; CREATE TABLE refers (id int REFERENCES t)", change: echo, columns: "id v"},
	{name: "empty", setup: empty, change: blank, next: insert},
	{name: "empty, with a foreign key to it", setup: empty + "CREATE TABLE refers (id int REFERENCES t)", change: blank, next: insert},
	{name: "identity", setup: "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text); INSERT INTO t (v) VALUES ('a')", change: echo},
	{name: "dropped column", setup: "CREATE TABLE t (gone int, id int PRIMARY KEY, v text); ALTER TABLE t DROP gone; " + twoRows, change: echo},
	{name: "stored column", setup: generated, change: echo, columns: "id v"},
	{name: "virtual column", since: 18, setup: strings.Replace(generated, "STORED", "VIRTUAL", 1), change: echo, columns: "id v"},
	{
		name: "stored column that only the other publishes", since: 18, setup: generated, subscriber: "ALTER TABLE t ALTER g DROP EXPRESSION",
		other: "ALL TABLES WITH (publish_generated_columns = stored)", change: echo, columns: "id v", next: []string{"UPDATE t SET id = 5"},
	},
	{
		name: "stored column that only Electric publishes", since: 18, setup: generated,
		electric: "TABLE t WITH (publish_generated_columns = stored)", change: echo, columns: "id v",
	},
	{
		name: "stored column that both publish", since: 18, setup: generated, subscriber: "ALTER TABLE t ALTER g DROP EXPRESSION",
		electric: "TABLE t WITH (publish_generated_columns = stored)", other: "ALL TABLES WITH (publish_generated_columns = stored)",
		change: echo, columns: "id g v",
	},
	{name: "TOASTed value", setup: toasted, change: echo},
	{name: "domains", setup: domains + twoRows, change: echo},
	{name: "domains, empty", setup: domains, change: blank, next: insert},
	{name: "row that fails a NOT VALID check", setup: plain + "ALTER TABLE t ADD CHECK (length(v) > 1) NOT VALID", change: blank},
	{name: "value that fails a domain's NOT VALID check", setup: domains + twoRows + "ALTER DOMAIN word ADD CHECK (length(VALUE) > 1) NOT VALID", change: blank},
	{name: "row that fails a NOT VALID NOT NULL", since: 18, setup: empty + "INSERT INTO t VALUES (1); ALTER TABLE t ADD NOT NULL v NOT VALID", change: blank},
	{name: "forced row security", setup: plain + "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", change: echo,
		subscriber: "ALTER TABLE t DISABLE ROW LEVEL SECURITY"},
	{name: "row security", setup: plain, publisher: "ALTER TABLE t ENABLE ROW LEVEL SECURITY", change: echo},
	{
		name: "odd names", table: oddName, change: echo,
		setup: `CREATE SCHEMA "My ""s"; CREATE TABLE ` + oddName + ` ("%d ""k'" int PRIMARY KEY, v text, few int); INSERT INTO ` + oddName + ` VALUES (1, 'a')`,
	},
	{
		name: "63-byte names, empty", table: longName, setup: "CREATE TABLE " + longName + " (" + longName + " int PRIMARY KEY)",
		change: blank, next: []string{"INSERT INTO " + longName + " VALUES (1)"},
	},

	// Keys.
	{name: "no key, with json", setup: "CREATE TABLE t (j json, v text); INSERT INTO t VALUES ('{}', 'a')", change: blank,
		next: []string{"INSERT INTO t VALUES ('[]', 'c')"}},
	{name: "no key, with a row of NULLs", setup: "CREATE TABLE t (id int, v text); INSERT INTO t VALUES (1, 'a'), (NULL, NULL), (NULL, NULL); " + full, change: echo},
	{name: "no key, with duplicates", setup: "CREATE TABLE t (id int NOT NULL, v text); " + twoRows + twoRows + full, change: blank},
	{name: "key, with json", setup: "CREATE TABLE t (id int PRIMARY KEY, v text, j json); INSERT INTO t VALUES (1, 'a', '{}')", change: echo},
	{name: "composite key", setup: "CREATE TABLE t (id int, v text, PRIMARY KEY (v, id)); " + twoRows, change: echo},
	{name: "composite key, empty", setup: "CREATE TABLE t (id int, v text, PRIMARY KEY (v, id))", change: blank, next: insert},
	emptyWithKey("smallint", "1"),
	emptyWithKey("uuid", "00000000-0000-0000-0000-000000000001"),
	emptyWithKey("text", "a"),
	emptyWithKey("varchar(2)", "a"),
	emptyWithKey("date", "2020-01-01"),
	{name: "key with INCLUDE", setup: "CREATE TABLE t (id int, v text, PRIMARY KEY (id) INCLUDE (v)); " + twoRows, change: echo},
	{name: "key with INCLUDE, empty", setup: "CREATE TABLE t (id int, v text, PRIMARY KEY (id) INCLUDE (v))", change: blank, next: insert},
	{name: "deferrable key, with json", setup: "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v text, j json); INSERT INTO t VALUES (1, 'a', '{}')",
		change: blank, next: insert},

	// Inheritance and partitions.
	{name: "parent", setup: family, change: echo},
	{name: "parent with no row of its own", setup: family + "DELETE FROM ONLY t", change: blank},
	{name: "child", setup: family, table: "child", change: echo},
	{name: "root", setup: ranged + twoRows, change: echo, next: addColumn},
	{name: "root, empty", setup: ranged, change: blank, next: insert},
	{name: "leaf", setup: ranged + twoRows, table: "leaf", change: echo},
	{name: "leaf, empty", setup: ranged, table: "leaf", change: blank, next: insert},
	{name: "plain table beside publish_via_partition_root", setup: plain, other: viaRoot, change: echo},
	{name: "root that is listed by name, via the root", setup: ranged, other: "TABLE t WITH (publish_via_partition_root)", change: blank, next: insert},

	// Publications and subscriptions.
	{
		name: "column list and row filter", since: 15, setup: plain + "ALTER TABLE t ADD secret int", subscriber: "ALTER TABLE t DROP secret; DELETE FROM t WHERE id = 1",
		other: "TABLE t (id, v) WHERE (id > 1)", rows: "SELECT id, v FROM t WHERE id > 1", change: echo,
	},
	{name: "Electric's column list", since: 15, setup: plain + "ALTER TABLE t ADD secret int DEFAULT 7", electric: "TABLE t (id, v)", change: echo, columns: "id v",
		next: []string{"UPDATE t SET secret = 8"}},
	{
		name: "Electric's row filter, with a subscriber to it", since: 15, setup: plain, electric: "TABLE t WHERE (id > 1)", reads: electricPublication,
		subscriber: "UPDATE t SET v = 'its own' WHERE id = 1", then: "SELECT v = 'its own' FROM t WHERE id = 1", rows: "SELECT * FROM t WHERE id > 1", change: echo,
	},
	{name: "Electric's row filter, which no row passes", since: 15, setup: plain, electric: "TABLE t WHERE (id > 9)", change: blank},
	{name: "subscriber to Electric's publication", setup: plain, other: "TABLE t", reads: electricPublication, change: echo},
	{name: "no updates", setup: plain, other: "ALL TABLES WITH (publish = 'insert, delete')", change: echo, next: insert},
	{name: "no deletes", setup: empty, other: "ALL TABLES WITH (publish = 'insert, update')", change: blank, next: insert},
	{name: "only inserts, via the root", setup: ranged, other: "ALL TABLES WITH (publish = 'insert', publish_via_partition_root)", change: blank, next: insert},
	{name: "tables in schema", since: 15, setup: generated, other: "TABLES IN SCHEMA public", change: echo},
	{name: "binary", setup: plain, with: "binary", change: echo},
	{name: "binary, empty", setup: domains, with: "binary", change: blank, next: insert},
	{name: "streaming", setup: toasted, publisher: streamed, with: "streaming = on", change: echo},
	{name: "parallel streaming", since: 16, setup: toasted, publisher: streamed, with: "streaming = parallel", change: echo},
	{name: "subscriber's triggers, empty", setup: empty, subscriber: audited, change: blank, then: "SELECT count(*) = 0 FROM fired", next: insert},
	{name: "event trigger that publishes the table and its decoy", setup: plain, other: "TABLE t", publisher: publishing, change: echo},

	// A subscriber that gets the migration later.
	{name: "dropped column, later", setup: plain + "ALTER TABLE t ADD w int NOT NULL DEFAULT 1", migration: "ALTER TABLE t DROP w", change: blank},
	{name: "retyped column, later", setup: "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)",
		migration: "ALTER TABLE t ALTER v TYPE text USING 'no. ' || v", change: blank},
	{name: "retyped key, later", setup: plain, migration: "ALTER TABLE t ALTER id TYPE text", change: blank},
	{name: "widened key, later, in binary", setup: plain, migration: "ALTER TABLE t ALTER id TYPE bigint", with: "binary", change: blank},
	{name: "renamed enum label, later", setup: enum, migration: "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", change: blank},
	{name: "rewrite, later", setup: plain, migration: "ALTER TABLE t ALTER v TYPE text USING v || '!'", change: blank},
	{name: "rewrite of a unique column, later", setup: plain + "CREATE UNIQUE INDEX ON t (v)",
		migration: "ALTER TABLE t ALTER v TYPE text USING translate(v, 'ab', 'ba')", change: blank, next: insert},
	{name: "rewrite, later, on Electric's publication", setup: plain, other: "TABLE t", reads: electricPublication,
		migration: "ALTER TABLE t ALTER v TYPE text USING v || '!'", change: blank},
	{name: "new key, later", setup: "CREATE TABLE t (id int NOT NULL, v text, j json); INSERT INTO t VALUES (1, 'a', '{}')",
		migration: "ALTER TABLE t ADD PRIMARY KEY (id)", change: blank},
	{name: "detached partition, later", setup: ranged + twoRows + "CREATE TABLE old PARTITION OF t DEFAULT; INSERT INTO t VALUES (11, 'k')",
		migration: "ALTER TABLE t DETACH PARTITION old", change: echo},

	// A subscriber that partitions the table reads later updates by the decoy's columns.
	{name: "subscriber partitions", setup: plain, subscriber: anew + ranged + twoRows, change: echo},
	{name: "subscriber partitions, and has the added column", setup: plain, subscriber: anew + hashed + twoRows,
		migration: "ALTER TABLE t ADD w int", early: true, change: blank, next: []string{"UPDATE t SET w = 1"}},
}

// refused shows the harm behind each refusal.
var refused = []readerCase{
	{name: "leaf, via the root", setup: ranged + twoRows, table: "leaf", other: viaRoot, subscriber: anew + plain, rows: "TABLE t",
		refused: "a subscriber that lacks the table", change: echo, stops: `"public.leaf" does not exist`},
	{name: "leaf, via the root, in a schema, empty", since: 15, setup: ranged, table: "leaf", other: "TABLES IN SCHEMA public WITH (publish_via_partition_root)",
		subscriber: anew + empty, rows: "TABLE t", refused: "a subscriber that lacks the table", change: blank, stops: `"public.leaf" does not exist`},
	{name: "root, via the root, empty", setup: ranged, other: viaRoot, refused: "a subscriber that partitions", change: blank, stops: "no partition of relation"},
	{name: "root, via the root", setup: ranged + twoRows, other: viaRoot, refused: "a subscriber that partitions", change: echo, next: addColumn, diverges: true},
	{
		name: "event trigger that publishes only the decoy", setup: plain + "CREATE TABLE listed ()", other: "TABLE listed", publisher: publishing,
		subscriber: anew, rows: "TABLE listed", refused: "event trigger", change: echo, stops: `"public.t" does not exist`,
	},
	{
		name: "event trigger that publishes the decoy without the column list", since: 15, setup: plain, other: "TABLE t (id)", publisher: publishing,
		subscriber: "ALTER TABLE t DROP v", refused: "event trigger", change: echo, stops: "missing replicated column",
	},
	{
		// Such a subscriber applies a transaction that may yet roll back.
		name: "event trigger, with parallel streaming", since: 16, setup: toasted + "CREATE TABLE listed ()", other: "TABLE listed", publisher: streamed + publishing,
		with: "streaming = parallel", subscriber: anew, rows: "TABLE listed", refused: "event trigger", change: echo, stops: "stopped",
	},
}

// unseen is harm that the publisher cannot foresee, or that the table's next write would do too.
var unseen = []readerCase{
	{name: "subscriber's triggers", setup: plain, subscriber: audited, change: echo, then: "SELECT array_agg(name ORDER BY name) = '{always,replica}' FROM fired"},
	{name: "added column, later", setup: plain, migration: "ALTER TABLE t ADD w int", change: blank, stops: "missing replicated column"},
	{name: "renamed column, later", setup: plain + "ALTER TABLE t ADD w int", migration: "ALTER TABLE t RENAME w TO x", change: blank, stops: "missing replicated column"},
	{name: "subscriber has json and no key", setup: "CREATE TABLE t (id int PRIMARY KEY, j json); INSERT INTO t VALUES (1, '{}')",
		subscriber: "ALTER TABLE t DROP CONSTRAINT t_pkey", change: echo, stops: "equality operator for type json"},
	{name: "subscriber has the leaves and no root", setup: ranged + twoRows, rows: "TABLE leaf",
		subscriber: "ALTER TABLE t DETACH PARTITION leaf; DROP TABLE t", change: echo, stops: `"public.t" does not exist`},
	{name: "subscriber partitions, empty", setup: empty, subscriber: anew + ranged, change: blank, stops: "no partition of relation"},
	{name: "subscriber to Electric's publication, via the root, empty", setup: ranged, electric: "TABLE t WITH (publish_via_partition_root)",
		other: "TABLE t", reads: electricPublication, change: blank, stops: "no partition of relation"},
	{name: "subscriber partitions, and gets more columns than Electric", since: 15, setup: plain, subscriber: anew + ranged + twoRows,
		electric: "TABLE t (id)", change: echo, diverges: true},
	{name: "subscriber partitions, and a column is added afterwards", setup: plain, subscriber: anew + ranged + twoRows, change: echo, next: addColumn, diverges: true},
	{name: "subscriber partitions, and restarts first", setup: plain, subscriber: anew + ranged + twoRows, change: echo,
		next: append([]string{restart}, addColumn...)},
}
