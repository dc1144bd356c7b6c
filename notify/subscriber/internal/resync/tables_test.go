package resync_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
	"github.com/shapedrop/shapedrop/testutil"
)

const (
	plain = `CREATE TABLE t (id int PRIMARY KEY, v text)`
	fill  = `INSERT INTO t SELECT i, 'v' || i FROM generate_series(1, 20) i`
	drift = `DELETE FROM t WHERE id IN (1, 11, 12); UPDATE t SET v = NULL WHERE id IN (2, 13); INSERT INTO t VALUES (99, 'stray')`

	partitioned = `
		CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
		CREATE TABLE high PARTITION OF t DEFAULT`
)

func TestKindsOfTable(t *testing.T) {
	t.Parallel()
	for _, c := range testutil.Sample([]struct {
		name string
		setup
		// rewrite runs on the publisher, and drift on the subscriber.
		rewrite, drift, table string
		changes               string
		// equal is what must agree on both sides, and query must return rows.
		equal, query, rows string
	}{
		{name: "plain", setup: setup{both: plain, publisher: fill}, drift: drift, changes: "+3 ~2 -1"},
		{name: "emptied", setup: setup{both: plain, publisher: fill}, drift: `TRUNCATE t`, changes: "+20 ~0 -0"},
		{name: "empty on the publisher", setup: setup{both: plain}, drift: fill, changes: "+0 ~0 -20"},
		{
			name: "rewritten", setup: setup{both: plain, publisher: fill},
			rewrite: `ALTER TABLE t ALTER v TYPE text USING upper(v)`, changes: "+0 ~20 -0",
		},
		{
			name:    "changed row filter",
			setup:   setup{since: 15, both: plain, publisher: fill, publish: `TABLE t WHERE (id <= 10)`},
			rewrite: `ALTER PUBLICATION pub SET TABLE t WHERE (id > 4)`,
			changes: "+10 ~0 -4", equal: `(SELECT * FROM t WHERE id > 4)`, query: `SELECT min(id) FROM t`, rows: "5",
		},
		{
			name: "column list, and columns of the subscriber's own",
			setup: setup{
				since:      15,
				publisher:  plain + `;` + fill + `; ALTER TABLE t ADD secret text DEFAULT 'hush'`,
				subscriber: `CREATE TABLE t (own text DEFAULT 'new', v text, secret text, id int PRIMARY KEY)`,
				publish:    `TABLE t (id, v)`,
			},
			drift:   `UPDATE t SET own = 'mine', v = 'x' WHERE id = 1; DELETE FROM t WHERE id = 2`,
			changes: "+1 ~1 -0", equal: `(SELECT id, v FROM t)`,
			query: `SELECT own, secret FROM t WHERE id <= 2 ORDER BY id`, rows: "mine|\nnew|",
		},
		{
			name: "referencing rows",
			setup: setup{both: plain, publisher: fill,
				subscriber: `CREATE TABLE child (id int REFERENCES t ON DELETE CASCADE)`},
			drift:   drift + `; INSERT INTO child VALUES (2), (3), (99)`,
			changes: "+3 ~2 -1", query: `SELECT count(*) FROM child`, rows: "3",
		},
		{
			name: "swapped unique values",
			setup: setup{both: plain, publisher: fill,
				subscriber: `ALTER TABLE t ADD UNIQUE (v), ADD own text, ADD twice int GENERATED ALWAYS AS (2 * id) STORED`},
			drift: `UPDATE t SET v = NULL, own = 'mine' WHERE id <= 2;
			        UPDATE t SET v = 'v' || 3 - id WHERE id <= 2`,
			changes: "+0 ~2 -0", equal: `(SELECT id, v FROM t)`, query: `SELECT own, twice FROM t WHERE id = 2`, rows: "mine|4",
		},
		{
			name:    "swapped values of a unique expression",
			setup:   setup{both: plain, publisher: fill, subscriber: `CREATE UNIQUE INDEX ON t (upper(v))`},
			drift:   `UPDATE t SET v = NULL WHERE id <= 2; UPDATE t SET v = 'V' || 3 - id WHERE id <= 2`,
			changes: "+0 ~2 -0",
		},
		{
			name: "identity and generated columns",
			setup: setup{
				both: `CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text,
				                       n int GENERATED ALWAYS AS IDENTITY, g text GENERATED ALWAYS AS (v || '!') STORED)`,
				publisher: `INSERT INTO t (v) VALUES ('a'), ('b'), ('c')`,
			},
			drift:   `DELETE FROM t WHERE id = 1; UPDATE t SET v = 'x' WHERE id = 2; UPDATE t SET n = DEFAULT WHERE id = 3`,
			changes: "+1 ~2 -0",
		},
		{
			name: "deferrable key, and a domain that forbids nulls",
			setup: setup{publisher: plain + ";" + fill, subscriber: `
				CREATE DOMAIN id AS int NOT NULL; CREATE TABLE t (id id PRIMARY KEY DEFERRABLE, v text)`},
			drift: drift, changes: "+3 ~2 -1",
		},
		{
			name: "key of several columns and types",
			setup: setup{
				both: `CREATE TYPE mood AS ENUM ('ok', 'bad');
				       CREATE TABLE t (m mood, s varchar(9), a int[], v text, PRIMARY KEY (a, m, s) INCLUDE (v))`,
				publisher: `INSERT INTO t VALUES ('ok', 's', '{1}', 'v'), ('bad', 's', '{1}', 'v')`,
			},
			drift: `UPDATE t SET v = NULL WHERE m = 'ok'; UPDATE t SET a = '{2}' WHERE m = 'bad'`, changes: "+1 ~1 -1",
		},
		{
			name: "keyless, with duplicates and nulls",
			setup: setup{
				both:      `CREATE TABLE t (a int, image json); ALTER TABLE t REPLICA IDENTITY FULL`,
				publisher: `INSERT INTO t VALUES (1, '{}'), (1, '{}'), (1, '{}'), (NULL, NULL), (NULL, NULL), (2, '[]')`,
			},
			drift:   `TRUNCATE t; INSERT INTO t VALUES (1, '{}'), (NULL, NULL), (NULL, NULL), (NULL, NULL), (2, '[ ]')`,
			changes: "+3 ~0 -2",
		},
		{name: "partitions under their own names", setup: setup{both: partitioned, publisher: fill}, drift: drift, changes: "+3 ~2 -1"},
		{
			name: "one partition", setup: setup{both: partitioned, publisher: fill}, drift: drift, table: "low",
			changes: "+1 ~1 -0", equal: "low", query: `SELECT v FROM t WHERE id = 99`, rows: "stray",
		},
		{
			name:  "partitions through their root",
			setup: setup{both: partitioned, publisher: fill, publish: `TABLE t WITH (publish_via_partition_root)`},
			drift: drift, changes: "+3 ~2 -1",
		},
		{name: "partitioned on the subscriber only", setup: setup{publisher: plain + ";" + fill, subscriber: partitioned}, drift: drift, changes: "+3 ~2 -1"},
		{
			name: "inheriting children are tables of their own",
			setup: setup{both: plain + `; CREATE TABLE heir () INHERITS (t)`,
				publisher: fill + `; INSERT INTO heir VALUES (50, 'heir')`},
			drift: drift, changes: "+3 ~2 -1",
		},
		{
			name: "types that differ, lack equality, or depend on settings",
			setup: setup{
				both: `CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('ok');
				       CREATE TABLE t (id citext PRIMARY KEY, n numeric, f float8, d date, i interval, p point, m mood[], big text)`,
				publisher: `
					ALTER TABLE t ADD w int;
					INSERT INTO t SELECT id, 1.0, 0.1::float8 + 0.2, '2020-03-04', '-1 day -2 hours', '(1,2)', '{ok,NULL}',
					                     (SELECT string_agg(md5(i::text), E'\t\n\\é') FROM generate_series(1, 999) i), 7
					FROM unnest('{a,b,c,d}'::text[]) id`,
				subscriber: `ALTER TABLE t ADD w bigint`,
			},
			rewrite: `DO $$ BEGIN EXECUTE format('ALTER DATABASE %1$I SET DateStyle = ''SQL, DMY''; ALTER DATABASE %1$I SET extra_float_digits = -3;
					                            ALTER DATABASE %1$I SET IntervalStyle = sql_standard', current_database()); END $$`,
			drift:   `UPDATE t SET id = 'A' WHERE id = 'a'; UPDATE t SET n = 1.00 WHERE id = 'b'; DELETE FROM t WHERE id = 'c'`,
			changes: "+1 ~2 -0", equal: `(SELECT id, n, float8send(f), date_send(d), interval_send(i), p, m, big, w FROM t)`,
		},
		{
			name: "awkward names", table: `a "b'; \ --`,
			setup: setup{
				both:      `CREATE TABLE "a ""b'; \ --" ("%s'" int PRIMARY KEY, wanted text, tid int, c0 int, t int, s int)`,
				publisher: `INSERT INTO "a ""b'; \ --" VALUES (1, 'a'), (2, 'b')`, publish: `TABLE "a ""b'; \ --"`,
			},
			drift: `UPDATE "a ""b'; \ --" SET "%s'" = 3 * "%s'" - 2, wanted = 'x'`, changes: "+1 ~1 -1", equal: `"a ""b'; \ --"`,
		},
		{
			name: "read-only by default", setup: setup{both: plain, publisher: fill}, changes: "+3 ~2 -1",
			drift: drift + `; DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET default_transaction_read_only = on', current_database()); END $$`,
		},
	}, 12) {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t, c.setup)
			p.u.Exec(c.rewrite)
			p.f.Exec(c.drift)
			table, equal := cmp.Or(c.table, "t"), cmp.Or(c.equal, "t")

			before := p.f.Checksum(equal)
			require.Equal(t, c.changes, changes(p.resync(table, resync.Options{DryRun: true})))
			require.Equal(t, before, p.f.Checksum(equal), "a dry run changed rows")

			require.Equal(t, c.changes, changes(p.resync(table, resync.Options{})))
			p.requireEqual(equal)
			if c.query != "" {
				require.Equal(t, c.rows, p.f.Value(c.query))
			}
			require.Equal(t, "+0 ~0 -0", changes(p.resync(table, resync.Options{})))
			p.requireClean()
		})
	}
}

func TestOrphansAreReported(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := newPair(t, setup{both: plain, publisher: fill, subscriber: `CREATE TABLE child (id int REFERENCES t)`})
	p.f.Exec(drift + `; INSERT INTO child VALUES (2), (NULL), (99), (99)`)
	warnings := p.resync("t", resync.Options{}).Warnings
	require.Len(t, warnings, 1)
	require.Contains(t, warnings[0], `"child_id_fkey" is broken by 2 of the rows in public.child`)
}

func TestProgress(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := newPair(t, setup{both: plain, publisher: `INSERT INTO t SELECT generate_series(1, 5000); ANALYZE t`})
	p.f.Exec(`TRUNCATE t`)
	var seen []resync.Progress
	p.resync("t", resync.Options{Progress: func(at resync.Progress) { seen = append(seen, at) }})
	require.Equal(t, []resync.Progress{
		{Stage: "waiting"},
		{Stage: "hashing", Total: 5000},
		{Stage: "hashing", Rows: 5000, Total: 5000},
		{Stage: "copying", Total: 5000},
		{Stage: "copying", Rows: 4096, Total: 5000},
		{Stage: "comparing", Rows: 5000, Total: 5000},
		{Stage: "applying", Rows: 5000, Total: 5000},
	}, seen)
}
