package restream_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/restream"
	"github.com/shapedrop/shapedrop/testutil"
)

const (
	series     = " FROM generate_series(1, 1000) g;"
	partitions = `CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
		CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (400);
		CREATE TABLE high PARTITION OF t FOR VALUES FROM (400) TO (2000) PARTITION BY HASH (id);
		CREATE TABLE h0 PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE h1 PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 1);
		CREATE TABLE none PARTITION OF t DEFAULT; INSERT INTO t SELECT g, g` + series
)

// Each table has 1000 rows. Each restream is interrupted once, so its key goes through the record.
func TestEveryRowIsSentUnchanged(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, setup string
		// byPages says that no key suits, so a row may be sent twice. sent is the columns in the stream.
		byPages bool
		sent    string
		since   int
	}{
		{name: "a composite key", setup: `CREATE TABLE t (a int, b varchar(20), v int, PRIMARY KEY (b, a));
			INSERT INTO t SELECT g, (ARRAY['', 'NULL', 'it''s', '\', '{a,"b"}', 'é '])[g % 6 + 1], g` + series},
		{name: "a collated key", setup: `CREATE TABLE t (id text COLLATE "C" PRIMARY KEY); INSERT INTO t SELECT chr(65 + g % 58) || g` + series},
		{name: "keys of other types", setup: `CREATE DOMAIN code AS char(4);
			CREATE TABLE t (a float8, b timestamptz, c bytea, d code, e uuid, v int, PRIMARY KEY (a, b, c, d, e));
			INSERT INTO t SELECT g % 3 / 3.0, now() + g % 7 * interval '1 us', '\x00ff', 'a', gen_random_uuid(), g` + series},
		{name: "odd names", setup: `CREATE TABLE t ("$1 %s" int PRIMARY KEY, t text, whole text, "a""b" text, tid int, picked int, was int, latest int, "before" int);
			INSERT INTO t SELECT g, CASE WHEN g % 100 = 0 THEN noise(g, 4000) END, 'x', 'y', -g, g, g, g, g` + series},
		{name: "a key named as our output is", setup: "CREATE TABLE t (tid int PRIMARY KEY, body text); INSERT INTO t SELECT -g, CASE WHEN g % 100 = 0 THEN noise(g, 4000) END" + series},
		{name: "an identity index", setup: `CREATE TABLE t (id int NOT NULL, v int); CREATE UNIQUE INDEX i ON t (id) INCLUDE (v);
			ALTER TABLE t REPLICA IDENTITY USING INDEX i; INSERT INTO t SELECT g, g` + series},
		{name: "FULL with a deferrable key", setup: `CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t SELECT g, g` + series},
		{name: "FULL with no key", byPages: true, setup: `CREATE TABLE t (v json, body text); ALTER TABLE t REPLICA IDENTITY FULL;
			INSERT INTO t SELECT to_json(g), CASE WHEN g % 100 = 0 THEN noise(g, 4000) END` + series},
		{name: "a key with an order of its own", byPages: true, setup: `CREATE EXTENSION citext; CREATE TABLE t (id citext PRIMARY KEY);
			INSERT INTO t SELECT (ARRAY['a', 'B', 'c', 'D'])[g % 4 + 1] || g` + series},
		{name: "partitions", setup: partitions},
		{name: "partitions sent as their root", setup: partitions + "CREATE PUBLICATION pub FOR TABLE t WITH (publish_via_partition_root)"},
		{name: "inheritance", setup: `CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE a (PRIMARY KEY (id)) INHERITS (t);
			CREATE TABLE b (PRIMARY KEY (id)) INHERITS (t); CREATE TABLE ab (PRIMARY KEY (id)) INHERITS (a, b);
			INSERT INTO t SELECT generate_series(1, 500); INSERT INTO ab SELECT generate_series(501, 1000)`},
		{name: "identity and generated columns", sent: "id", setup: `CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
			INSERT INTO t SELECT` + series},
		{name: "a virtual column", since: 18, sent: "id, v, body", setup: large + "ALTER TABLE t ADD more text GENERATED ALWAYS AS (body || 'x') VIRTUAL"},
		{name: "values out of line", setup: `CREATE TYPE pair AS (a text, b int); CREATE DOMAIN note AS varchar(9000);
			CREATE TABLE t (id int PRIMARY KEY, gone text, a json, b jsonb, c bytea, d text[], e pair, f note, squeezed text, h float8[]);
			INSERT INTO t (id) SELECT generate_series(11, 1000);
			INSERT INTO t SELECT g, n, ('{ "a":  "' || n || '"}')::json, to_jsonb(n), n::bytea, ARRAY[n], (n, g)::pair, n, repeat(left(n, 100), 9000),
				ARRAY(SELECT random() FROM generate_series(1, 900)) FROM generate_series(1, 10) g, noise(g, 4000) n;
			ALTER TABLE t DROP gone, ADD later text DEFAULT 'missing'; ALTER DOMAIN note ADD CHECK (length(VALUE) < 5) NOT VALID`},
		{name: "keys out of line", setup: `CREATE TABLE t (id text PRIMARY KEY, other text UNIQUE, v int);
			INSERT INTO t SELECT noise(g, CASE WHEN g % 50 = 0 THEN 2400 ELSE 32 END), noise(-g, CASE WHEN g % 75 = 0 THEN 2400 ELSE 32 END), g` + series},
		{name: "functions that need the search_path", setup: large + `CREATE FUNCTION inner_one(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1';
			CREATE FUNCTION outer_one(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT inner_one($1)'; ALTER TABLE t ADD CHECK (outer_one(v) > 0) NOT VALID`},
		{name: "foreign keys, and triggers that no UPDATE fires", setup: plain + trigger + `ALTER TABLE t DISABLE TRIGGER stamp;
			CREATE TRIGGER other BEFORE INSERT OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION fail();
			UPDATE t SET v = 0 WHERE id = 5; ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES t ON UPDATE SET NULL NOT VALID`},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			db := testutil.NewDB(t)
			if db.Version() < c.since {
				t.Skipf("needs Postgres %d", c.since)
			}
			r := rigOn(t, db, c.setup).installed()
			before := r.Checksum("(SELECT * FROM t)")
			require.EqualValues(t, 1000, r.run(restream.Options{DryRun: true}).Rows)

			require.Less(t, r.interrupt(nil), int64(1000))
			result := r.run(restream.Options{})

			require.True(t, result.Resumed)
			require.Equal(t, before, r.Checksum("(SELECT * FROM t)"))
			if c.sent == "" {
				c.sent = "*"
			}
			require.Zero(t, r.differences("SELECT "+c.sent+" FROM t"))
			require.GreaterOrEqual(t, r.lastCommit, result.Position)
			if !c.byPages {
				require.EqualValues(t, 1000, result.Rows)
				require.Equal(t, r.Value("SELECT 1000 + count(DISTINCT tableoid) FROM t"), r.Value("SELECT $1::int", r.updates), "each row once, and one more of each table")
			}
		})
	}
}

func TestAPlainUpdateWouldNotSendValuesOutOfLine(t *testing.T) {
	t.Parallel()
	r := newRig(t, large)
	r.Exec("UPDATE t SET body = body")
	require.Equal(t, 2*100, r.differences("SELECT * FROM t"))
	r.run(restream.Options{})
	r.requireCopied()
}

func TestAGeneratedValueOutOfLineIsSent(t *testing.T) {
	t.Parallel()
	r := newRig(t, `CREATE TABLE t (id int PRIMARY KEY, v int, a text GENERATED ALWAYS AS (noise(id, 4000)) STORED,
		b text GENERATED ALWAYS AS (noise(v, 4000)) STORED, c text GENERATED ALWAYS AS (noise(id + v, 4000)) STORED); INSERT INTO t VALUES (1, 2)`)
	r.Exec("SELECT pg_create_logical_replication_slot('all', 'test_decoding')")
	r.run(restream.Options{})
	require.Equal(t, "2", r.Value(`SELECT count(*) FROM pg_logical_slot_get_changes('all', NULL, NULL), t
		WHERE strpos(data, a) > 0 AND strpos(data, b) > 0 AND strpos(data, c) > 0`))
}

func TestNoTriggerOrRuleFires(t *testing.T) {
	t.Parallel()
	for name, setup := range map[string]string{
		"a row trigger":       large + trigger,
		"a statement trigger": plain + "CREATE TRIGGER stamp AFTER UPDATE ON t EXECUTE FUNCTION fail()",
		"a parent's trigger":  partitions + trigger,
		"a rule":              plain + "CREATE RULE stamp AS ON UPDATE TO t DO INSTEAD NOTHING",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, setup)
			other, role := r.stranger("SELECT, UPDATE ON ALL TABLES IN SCHEMA public")
			_, err := restream.Run(t.Context(), other.Pool, r.oid("t"), restream.Options{})
			require.ErrorContains(t, refusal(t, err), "stamp on public.")
			require.ErrorContains(t, err, role+" may not set session_replication_role")
			require.Zero(t, r.read().updates)

			if r.Version() < 15 {
				other = r.Admin
			} else {
				r.Admin.Exec("GRANT SET ON PARAMETER session_replication_role TO " + role)
			}
			_, err = restream.Run(t.Context(), other.Pool, r.oid("t"), restream.Options{})
			require.NoError(t, err)
			r.requireCopied()
		})
	}
}

func TestPosition(t *testing.T) {
	t.Parallel()
	r := newRig(t, "CREATE TABLE t (id int PRIMARY KEY, v int)").installed()
	require.Zero(t, r.run(restream.Options{}).Position, "an empty table has nothing to await")
	require.True(t, r.finished(nil))

	r.Exec("INSERT INTO t SELECT g, g" + series)
	if r.Version() >= 15 {
		r.Exec("ALTER PUBLICATION pub SET TABLE t WHERE (id % 100 = 50)")
	}
	r.Exec("SELECT pg_create_logical_replication_slot('all', 'test_decoding')")
	result := r.run(restream.Options{})
	require.Equal(t, "1000", r.Value(`SELECT count(DISTINCT data) FROM pg_logical_slot_get_changes('all', $1::pg_lsn, NULL) WHERE data LIKE 'table public.t:%'`,
		result.Position.String()), "every row commits before it")
	require.GreaterOrEqual(t, r.read().lastCommit, result.Position, "a commit follows it, even through a row filter")
	position, _, err := restream.Finished(t.Context(), r.Pool, r.oid("t"), nil)
	require.NoError(t, err)
	require.Equal(t, result.Position, position)
}

func TestADryRunEstimatesTheWAL(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	cluster := testutil.NewCluster(t, map[string]string{"full_page_writes": "on"})
	const many = " FROM generate_series(1, 20000) g;"
	for name, setup := range map[string]string{
		"narrow":       "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT g, g" + many,
		"a random key": "CREATE TABLE t (id uuid PRIMARY KEY, a text UNIQUE, b int); CREATE INDEX ON t (b); INSERT INTO t SELECT md5(g || 'x')::uuid, md5(g::text), g % 9" + many,
		"indexed":      "CREATE TABLE t (id int PRIMARY KEY, a text UNIQUE, b int); CREATE INDEX ON t (b); INSERT INTO t SELECT g, md5(g::text), g % 9" + many,
		"FULL":         "CREATE TABLE t (id int PRIMARY KEY, a text); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t SELECT g, repeat('x', 300)" + many,
		"out of line":  "CREATE TABLE t (id int PRIMARY KEY, a text); INSERT INTO t SELECT g, noise(1, 20000) FROM generate_series(1, 300) g",
	} {
		t.Run(name, func(t *testing.T) {
			r := rigOn(t, cluster.NewDB(t), setup)
			r.Exec("VACUUM t")
			r.Admin.Exec("CHECKPOINT")
			expected, start := r.run(restream.Options{DryRun: true}), r.Value("SELECT pg_current_wal_insert_lsn()")
			result := r.run(restream.Options{})
			var written int64
			require.NoError(t, r.Pool.QueryRow(t.Context(), "SELECT (pg_current_wal_insert_lsn() - $1::text::pg_lsn)::int8", start).Scan(&written))
			t.Logf("expected %d bytes, and wrote %d", expected.WAL, written)
			require.Equal(t, expected.Rows, result.Rows)
			require.InEpsilon(t, written, result.WAL, 0.25)
			// Rows that find room on their own page write less, as they do when the key is random.
			// So do batches that need not lock their rows first.
			require.InEpsilon(t, written, expected.WAL, map[bool]float64{false: 0.4, true: 1.4}[name == "a random key"])
			require.Greater(t, expected.WAL, written*3/4)
		})
	}
}
