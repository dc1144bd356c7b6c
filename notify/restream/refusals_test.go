package restream_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/restream"
)

func refusal(t *testing.T, err error) *restream.Refusal {
	t.Helper()
	refusal, ok := errors.AsType[*restream.Refusal](err)
	require.True(t, ok, "not a refusal: %v", err)
	return refusal
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		// admin is run by the superuser, after setup.
		name, setup, admin, what string
		// pasted says that the fix is a statement, which alone lets the restream run.
		pasted bool
	}{
		{name: "unpublished", setup: plain + "CREATE PUBLICATION pub", what: "nobody is sent the updates of public.t"},
		{name: "inserts only", setup: plain + "CREATE PUBLICATION pub FOR TABLE t WITH (publish = 'insert')", what: "nobody is sent the updates"},
		{name: "no key", setup: plain + "ALTER TABLE t DROP CONSTRAINT t_pkey", what: "no usable replica identity"},
		{name: "identity NOTHING", setup: plain + "ALTER TABLE t REPLICA IDENTITY NOTHING", what: "no usable replica identity"},
		{name: "a partition with no identity", setup: partitions + "ALTER TABLE h1 REPLICA IDENTITY NOTHING", what: "public.h1 has no usable"},
		{name: "an unlogged partition", setup: partitions + "ALTER TABLE h1 SET UNLOGGED", what: "public.h1 is not logged", pasted: true},
		{name: "a foreign child", setup: plain, what: "public.far is a foreign table", admin: `CREATE FOREIGN DATA WRAPPER nothing;
			CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing; CREATE FOREIGN TABLE far () INHERITS (t) SERVER nowhere`},
		{name: "a view", setup: "CREATE VIEW t AS SELECT 1; CREATE PUBLICATION pub", what: "not a table"},
		{name: "no UPDATE", setup: plain + "REVOKE UPDATE ON t FROM app", what: "may not both read and update", pasted: true},
		{name: "no SELECT", setup: plain + "REVOKE SELECT ON t FROM app", what: "may not both read and update", pasted: true},
		{name: "row security", setup: plain + "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY half ON t USING (id < 500)",
			what: "row-level security may hide rows"},
		{name: "an ALWAYS trigger", setup: plain + trigger + "ALTER TABLE t ENABLE ALWAYS TRIGGER stamp", what: "trigger stamp on public.t is enabled ALWAYS"},
		{name: "a REPLICA rule", setup: plain + "CREATE RULE stamp AS ON UPDATE TO t DO INSTEAD NOTHING; ALTER TABLE t ENABLE REPLICA RULE stamp",
			what: "rule stamp on public.t is enabled REPLICA"},
		{name: "only an identity column", setup: "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY)", what: "no column that an UPDATE may set"},
		{name: "a broken NOT VALID check", setup: plain + "ALTER TABLE t ADD CONSTRAINT small CHECK (v < 999) NOT VALID", what: "constraint small is NOT VALID"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, c.setup)
			if c.admin != "" {
				r.Admin.Exec(c.admin)
			}
			found, err := restream.Refusals(t.Context(), r.Pool, r.oid("t"))
			require.NoError(t, err)
			require.Len(t, found, 1)
			require.Contains(t, found[r.oid("t")].What, c.what)
			for _, dryRun := range []bool{true, false} {
				_, err = r.try(restream.Options{DryRun: dryRun})
				require.Equal(t, found[r.oid("t")], refusal(t, err))
			}
			require.Zero(t, r.read().updates)
			if c.pasted {
				r.Exec(strings.TrimPrefix(refusal(t, err).Fix, "run "))
				r.run(restream.Options{})
				r.requireCopied()
			}
		})
	}
}

func TestAPluginThatIgnoresPublicationsIsEnough(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain+"CREATE PUBLICATION pub")
	r.Exec("SELECT pg_create_logical_replication_slot('all', 'test_decoding')")
	require.EqualValues(t, 1000, r.run(restream.Options{}).Rows)
}

func TestAChildThatNobodyIsSentIsLeftOut(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain+"CREATE TABLE archive () INHERITS (t); INSERT INTO archive VALUES (0, 0); CREATE PUBLICATION pub FOR TABLE ONLY t")
	result := r.run(restream.Options{})
	require.EqualValues(t, 1000, result.Rows)
	require.Equal(t, []string{"public.archive is left out, since no publication carries it"}, result.Warnings)
}

func TestAGeneratedValueThatCannotBeSentAsItIs(t *testing.T) {
	t.Parallel()
	const table = "CREATE TABLE t (id int PRIMARY KEY, body text GENERATED ALWAYS AS (noise(id, 4000)) STORED); INSERT INTO t VALUES (1), (2);"
	for name, change := range map[string]string{
		"its function has changed": "CREATE OR REPLACE FUNCTION noise(seed int, length int) RETURNS text IMMUTABLE LANGUAGE sql AS $$ SELECT 'other' $$",
		"its source cannot be set": "ALTER TABLE t ALTER id ADD GENERATED ALWAYS AS IDENTITY",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, table+change)
			before := r.Checksum("t")
			_, err := r.try(restream.Options{})
			require.Contains(t, refusal(t, err).What, "a generated column of public.t")
			require.Equal(t, before, r.Checksum("t"))
		})
	}
}

func TestDDLDuringARestream(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, setup, ddl, refused string }{
		{name: "a rename", ddl: "ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME id TO key; CREATE VIEW t AS TABLE u"},
		{name: "a rewrite", ddl: "ALTER TABLE t ALTER v TYPE bigint USING v * 100"},
		{name: "a new column", ddl: "ALTER TABLE t ADD w int DEFAULT 7"},
		{name: "CLUSTER with no key", setup: plain + "CREATE INDEX down ON t (id DESC); ALTER TABLE t REPLICA IDENTITY FULL, DROP CONSTRAINT t_pkey", ddl: "CLUSTER t USING down"},
		{name: "a partition attached", setup: partitions + "DROP TABLE none; CREATE TABLE late (LIKE t); INSERT INTO late VALUES (5000, 1)",
			ddl: "ALTER TABLE t ATTACH PARTITION late DEFAULT"},
		{name: "a partition dropped", setup: partitions, ddl: "DELETE FROM h0; DROP TABLE h0"},
		{name: "the table dropped", ddl: "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY)", refused: "no longer exists"},
		{name: "an ALWAYS trigger", ddl: trigger + "ALTER TABLE t ENABLE ALWAYS TRIGGER stamp", refused: "enabled ALWAYS"},
		{name: "row security", ddl: "ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY", refused: "row-level security"},
		{name: "a revoke", ddl: "REVOKE ALL ON t FROM app", refused: "may not both read and update"},
		{name: "leaving the publication", ddl: "ALTER PUBLICATION pub DROP TABLE t", refused: "nobody is sent"},
		{name: "a broken check", ddl: "ALTER TABLE t ADD CONSTRAINT small CHECK (v < 999) NOT VALID", refused: `"small"`},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			if c.setup == "" {
				c.setup = plain
			}
			r := newRig(t, c.setup)
			_, err := r.try(restream.Options{Progress: after(1, func() { r.Exec(c.ddl) })})
			if c.refused != "" {
				require.Contains(t, refusal(t, err).What, c.refused)
				return
			}
			require.NoError(t, err)
			r.requireCopied()
		})
	}
}
