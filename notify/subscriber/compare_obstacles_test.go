package subscriber

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/testutil"
)

// Each verdict is held against what Postgres then does with a write: where an
// obstacle is named, the write must fail, stop the worker or leave the copy wrong.
func TestObstaclesAreReal(t *testing.T) {
	t.Parallel()
	const (
		text   = `CREATE TABLE t (id int PRIMARY KEY, v varchar(9))`
		ranged = `CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id); `
	)
	for i, c := range []struct {
		name string
		ends
		want, write string
	}{
		{"the same table", ends{both: keyed}, "", twoRows},
		{"a column of its own with a default", ends{both: keyed, subscriber: `ALTER TABLE t ADD own serial UNIQUE`}, "", twoRows},
		{"a column of its own with none", ends{both: keyed, subscriber: `ALTER TABLE t ADD own int NOT NULL`}, `"own" of the copy`, twoRows},
		{"NOT NULL", ends{both: keyed, subscriber: `ALTER TABLE t ALTER v SET NOT NULL`}, "NOT NULL on the subscriber only", `INSERT INTO t VALUES (1)`},
		{"a wider type", ends{both: keyed, subscriber: `ALTER TABLE t ALTER v TYPE numeric`}, "", twoRows},
		{"a narrower type", ends{both: keyed, subscriber: `ALTER TABLE t ALTER v TYPE smallint`}, "not every value may fit", `INSERT INTO t VALUES (1, 99999)`},
		{"a shorter type", ends{both: text, subscriber: `ALTER TABLE t ALTER v TYPE varchar(2)`}, "not every value may fit", `INSERT INTO t VALUES (1, 'abc')`},
		{"a label in a range",
			ends{both: `CREATE TYPE e AS ENUM ('a'); CREATE TYPE r AS RANGE (subtype = e); CREATE TABLE t (id int PRIMARY KEY, v r)`,
				publisher: `ALTER TYPE e ADD VALUE 'z'`}, `ADD VALUE 'z'`, `INSERT INTO t VALUES (1, '[a,z]')`},
		{"a deep attribute", ends{both: nested, publisher: `ALTER TYPE k ADD ATTRIBUTE y int`}, "has other attributes", `INSERT INTO t VALUES (1, '{"(,1)"}')`},

		{"a looser check", ends{both: keyed, publisher: `ALTER TABLE t ADD CHECK (v > 0)`, subscriber: `ALTER TABLE t ADD CHECK (v >= 0)`}, "", twoRows},
		{"a check as pg_dump spells it",
			ends{both: text, publisher: `ALTER TABLE t ADD CHECK (v IN ('a', 'b'))`,
				subscriber: `ALTER TABLE t ADD CHECK (v::text = ANY (ARRAY['a'::varchar::text, 'b'::varchar::text]))`}, "", `INSERT INTO t VALUES (1, 'b')`},
		{"a check that refuses NULL",
			ends{both: keyed, publisher: `ALTER TABLE t ADD CHECK (v > 0)`, subscriber: `ALTER TABLE t ADD CONSTRAINT c CHECK (v IS NOT NULL)`},
			`constraint "c"`, `INSERT INTO t VALUES (1)`},
		{"a looser domain",
			ends{publisher: `CREATE DOMAIN d AS int CHECK (VALUE > 0); CREATE TABLE t (id int PRIMARY KEY, v d)`,
				subscriber: `CREATE DOMAIN d AS int CHECK (VALUE >= 0); CREATE TABLE t (id int PRIMARY KEY, v d)`}, "", twoRows},
		{"a stricter domain",
			ends{both: `CREATE DOMAIN d AS int; CREATE TABLE t (id int PRIMARY KEY, v d[])`, subscriber: `CREATE DOMAIN strict AS int NOT NULL;
				ALTER TABLE t ALTER v TYPE strict[] USING NULL`}, "the NOT NULL of domain", `INSERT INTO t VALUES (1, '{NULL}')`},
		{"a tighter check that is not valid",
			ends{both: keyed, publisher: `ALTER TABLE t ADD CHECK (v > 0) NOT VALID`, subscriber: `ALTER TABLE t ADD CHECK (v >= 0)`}, "", twoRows},
		{"a predicate as pg_dump spells it",
			ends{both: text, publisher: `CREATE UNIQUE INDEX ON t (v) WHERE v IN ('a', 'b')`,
				subscriber: `CREATE UNIQUE INDEX ON t (v) WHERE v::text = ANY (ARRAY['a'::varchar::text, 'b'::varchar::text])`}, "", `INSERT INTO t VALUES (1, 'b')`},
		{"a check whose function was replaced",
			ends{both: keyed + `; CREATE FUNCTION ok(int) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT $1 > 1'; ALTER TABLE t ADD CHECK (ok(v))`,
				publisher: `CREATE OR REPLACE FUNCTION ok(int) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT true'`}, "defined otherwise", twoRows},
		{"a generated column whose function was replaced",
			ends{both: keyed + `; CREATE FUNCTION f(int) RETURNS int IMMUTABLE RETURN 1; ALTER TABLE t ADD g int GENERATED ALWAYS AS (f(v)) STORED`,
				publisher: `CREATE OR REPLACE FUNCTION f(int) RETURNS int IMMUTABLE RETURN 2`}, "defined otherwise", twoRows},
		{"a generated column that is NOT NULL",
			ends{both: keyed + `; ALTER TABLE t ADD g int GENERATED ALWAYS AS (v) STORED`, subscriber: `ALTER TABLE t ALTER g SET NOT NULL`},
			"NOT NULL on the subscriber only", `INSERT INTO t VALUES (1)`},
		{"a check on a column that is not sent",
			ends{version: 15, both: keyed + `; ALTER TABLE t ADD CHECK (v IS NOT NULL)`, publish: `TABLE t (id)`}, "which is not sent", twoRows},
		{"a key from a table that is not published", ends{both: keyed + `; CREATE TABLE o (id int REFERENCES t)`, publisher: twoRows},
			"would stop a TRUNCATE", `TRUNCATE t CASCADE`},
		{"a key between copies", ends{both: keyed + `; CREATE TABLE o (id int PRIMARY KEY REFERENCES t)`, publisher: twoRows, publish: "TABLE t, o"},
			"", `TRUNCATE t CASCADE`},
		{"a wider unique index", ends{both: keyed, subscriber: `CREATE UNIQUE INDEX ON t (v, id) WHERE v > 0`}, "", twoRows},
		{"a unique index that is partial upstream",
			ends{both: keyed, publisher: `CREATE UNIQUE INDEX ON t (v) WHERE v > 0`, subscriber: `CREATE UNIQUE INDEX once ON t (v)`},
			`DROP INDEX IF EXISTS "public"."once"`, `INSERT INTO t VALUES (1, 0), (2, 0)`},
		{"unique NULLs",
			ends{version: 15, both: keyed, publisher: `ALTER TABLE t ADD UNIQUE (v)`, subscriber: `ALTER TABLE t ADD UNIQUE NULLS NOT DISTINCT (v)`},
			`constraint "t_v_key"`, `INSERT INTO t VALUES (1), (2)`},
		{"deferrable upstream", ends{both: keyed, publisher: `ALTER TABLE t ADD UNIQUE (v) DEFERRABLE; ` + twoRows, subscriber: `ALTER TABLE t ADD UNIQUE (v)`},
			"deferrable on the publisher only", `UPDATE t SET v = v + 1`},
		{"deferrable on the subscriber", ends{both: keyed, subscriber: `ALTER TABLE t ADD UNIQUE (v) DEFERRABLE`}, "", `INSERT INTO t VALUES (1, 0), (2, 0)`},
		{"an exclusion", ends{both: keyed, subscriber: `ALTER TABLE t ADD CONSTRAINT x EXCLUDE (v WITH =)`}, `constraint "x"`, `INSERT INTO t VALUES (1, 0), (2, 0)`},

		{"a generated column, spelled otherwise",
			ends{both: keyed, publisher: `ALTER TABLE t ADD g int GENERATED ALWAYS AS (v * (1 + 1)) STORED`,
				subscriber: `ALTER TABLE t ADD g int GENERATED ALWAYS AS (v * 2) STORED`}, "", twoRows},
		{"another generated value",
			ends{both: keyed, publisher: `ALTER TABLE t ADD g int GENERATED ALWAYS AS (v * 3) STORED`,
				subscriber: `ALTER TABLE t ADD g int GENERATED ALWAYS AS (v * 2) STORED`}, "generated by another expression", twoRows},

		{"no identity", ends{both: `CREATE TABLE t (id int, v int)`, publisher: twoRows}, "has no replica identity", `DELETE FROM t`},
		{"no identity, and only inserts", ends{both: `CREATE TABLE t (id int, v int)`, publish: `TABLE t WITH (publish = 'insert')`}, "", twoRows},
		{"a deferrable key", ends{both: `CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v int)`, publisher: twoRows}, "is deferrable", `DELETE FROM t`},
		{"a list without the key", ends{version: 15, both: keyless, publisher: twoRows, publish: `TABLE t (v)`}, "a column list leaves that out", `DELETE FROM t`},
		{"no key on the subscriber", ends{publisher: keyed + ";" + twoRows, subscriber: keyless}, "has no key that the worker can use", `DELETE FROM t`},
		{"another key on the subscriber",
			ends{publisher: keyed + `; ALTER TABLE t ADD UNIQUE (v), ALTER v SET NOT NULL;` + twoRows, subscriber: `CREATE TABLE t (id int, v int PRIMARY KEY)`},
			`finds its rows by column "v"`, `DELETE FROM t`},
		{"whole rows", ends{both: keyless + `; ALTER TABLE t ADD a varchar[] DEFAULT '{}', ADD b jsonb DEFAULT '1', ADD c int4range`, publisher: twoRows}, "", `DELETE FROM t`},
		{"whole rows with a column of its own", ends{both: keyless, publisher: twoRows, subscriber: `ALTER TABLE t ADD own int DEFAULT 1`},
			`column "own" is not sent`, `DELETE FROM t`},
		{"whole rows with no equality", ends{both: keyless + `; ALTER TABLE t ADD x json[] DEFAULT '{1}'`, publisher: twoRows}, "no equality", `DELETE FROM t`},
		{"json beside a key", ends{both: keyed + `; ALTER TABLE t REPLICA IDENTITY FULL, ADD x json DEFAULT '1'`, publisher: twoRows}, "", `DELETE FROM t`},

		{"wider partitions",
			ends{publisher: ranged + `CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (10)`,
				subscriber: ranged + `CREATE TABLE b PARTITION OF t FOR VALUES FROM (0) TO (99)`, publish: throughRoot}, "", twoRows},
		{"a deeper partition",
			ends{publisher: ranged + `CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (10)`,
				subscriber: ranged + `CREATE TABLE b PARTITION OF t FOR VALUES FROM (0) TO (10) PARTITION BY LIST (id);
					CREATE TABLE c PARTITION OF b FOR VALUES IN (1)`, publish: throughRoot}, "takes all the rows", twoRows},
		{"a label with no partition",
			ends{both: `CREATE TYPE e AS ENUM ('a', 'b')`, publisher: `CREATE TABLE t (id int, v e, PRIMARY KEY (id, v))`,
				subscriber: `CREATE TABLE t (id int, v e, PRIMARY KEY (id, v)) PARTITION BY LIST (v); CREATE TABLE a PARTITION OF t FOR VALUES IN ('a')`},
			"rows with label 'b'", `INSERT INTO t VALUES (1, 'b')`},
		{"narrower partitions",
			ends{publisher: ranged + `CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (10)`,
				subscriber: ranged + `CREATE TABLE b PARTITION OF t FOR VALUES FROM (0) TO (2)`, publish: throughRoot}, "takes all the rows", twoRows},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.sample(t, i)
			t.Parallel()
			r := c.start(t)
			var found string
			for _, problem := range r.group(looking).Targets()[0].(notify.Examiner).Examine(t.Context()) {
				found += problem.What + ": " + problem.Fix + "\n"
			}
			if c.want == "" {
				require.Empty(t, found)
				r.U.Exec(c.write)
				r.requireSame(`SELECT id, v FROM t ORDER BY id`)
				return
			}
			require.Contains(t, found, c.want)
			r.requireHarm(c.write)
		})
	}
}

// requireHarm makes a write, and waits for it to go wrong.
func (r *rig) requireHarm(write string) {
	const worker = `FROM pg_stat_subscription WHERE subname = $1 AND relid IS NULL`
	name := r.subscription()
	before := r.F.Value(`SELECT pid `+worker, name)
	if _, err := r.U.Pool.Exec(r.t.Context(), write); err != nil {
		require.ErrorContains(r.t, err, "cannot delete from table")
		return
	}
	fence := r.U.Value(`SELECT pg_logical_emit_message(true, 'test', '')`)
	passed := false
	testutil.Eventually(r.t, "the worker to fail, or to pass the write", func() bool {
		passed = r.F.Value(`SELECT latest_end_lsn >= $2::pg_lsn `+worker, name, fence) == "t"
		return passed || r.F.Value(`SELECT pid `+worker, name) != before
	})
	if passed {
		require.NotEqual(r.t, rows(r.U, "t"), rows(r.F, "t"))
	}
}

func TestRowSecurityOnTheCopyIsAnObstacle(t *testing.T) {
	t.Parallel()
	// Before 16 the worker is a superuser.
	r := ends{version: 16, both: keyed}.start(t)
	r.F.Exec(`ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`)
	require.Contains(t, r.confirm(looking).String(), "stops the worker")
	r.requireHarm(twoRows)
}
