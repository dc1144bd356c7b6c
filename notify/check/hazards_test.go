package check

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/testutil"
)

// fixSQL returns the SQL that the fixes of some findings end in.
func fixSQL(t *testing.T, findings ...finding.Finding) (sql string) {
	t.Helper()
	for _, f := range findings {
		_, statements, found := strings.Cut(f.Fix, "run: ")
		require.True(t, found, "no SQL in: %s", f.Fix)
		sql += "\n" + statements
	}
	return sql
}

// unmarked returns the findings that stand for no marker.
func unmarked(report finding.Report) []finding.Finding {
	return slices.DeleteFunc(slices.Clone(report.Findings), func(f finding.Finding) bool { return f.Marker != "" })
}

// Each case is also run on a real database, which must refuse an update exactly where
// check says so, and take one once the fix is followed.
func TestPublisherHazardsAndTheirFixes(t *testing.T) {
	t.Parallel()
	const (
		publish = "CREATE PUBLICATION pub FOR TABLE t;"
		keyed   = "CREATE TABLE t (id int PRIMARY KEY, v int);"
		full    = "ALTER TABLE t REPLICA IDENTITY FULL;"
		indexed = "CREATE UNIQUE INDEX i ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX i;"
		parted  = "CREATE TABLE t (id int NOT NULL, v int) PARTITION BY LIST (id); CREATE TABLE p PARTITION OF t FOR VALUES IN (1);"
	)
	for i, c := range []struct {
		name, history, pending, want, says string
		since                              int
		// mend follows a fix that is in words.
		mend string
	}{
		{name: "an index built again", history: "CREATE TABLE t (id int NOT NULL, v int);" + indexed + publish,
			pending: "CREATE UNIQUE INDEX \"I 2\" ON t (id);\nDROP INDEX i;", want: "2:3 error no-replica-identity public.t", says: `USING INDEX "I 2"`},
		{name: "FULL under a list of every column", since: 15, history: keyed + "CREATE PUBLICATION pub FOR TABLE t (id, v);",
			pending: full, want: "2:2 error no-replica-identity public.t", says: "allows no column list"},
		{name: "a partition's index rebuilt with its column", history: parted + indexed + "ALTER TABLE p REPLICA IDENTITY USING INDEX p_id_idx;" +
			"ALTER TABLE t ALTER v SET NOT NULL; CREATE UNIQUE INDEX j ON t (id, v); ALTER TABLE t REPLICA IDENTITY USING INDEX j;" +
			"ALTER TABLE p REPLICA IDENTITY USING INDEX p_id_v_idx;" + publish,
			pending: "ALTER TABLE t ALTER v TYPE bigint;", want: "2:2 error no-replica-identity public.p", says: "p_id_v_idx"},
		{name: "a keyless table built again", history: "CREATE TABLE t (id int, v int);" + full + publish,
			pending: "CREATE TABLE n (LIKE t INCLUDING ALL);\nDROP TABLE t;\nALTER TABLE n RENAME TO t;\nALTER PUBLICATION pub ADD TABLE t;",
			want:    "2:5 error no-replica-identity public.t", says: "FULL"},
		{name: "a deferrable key", history: keyed + publish, pending: "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE;",
			want: "2:2 error no-replica-identity public.t", says: "is deferrable"},
		{name: "a key outside the list", since: 15, history: keyed + publish, pending: "ALTER PUBLICATION pub SET TABLE t (v);",
			want: "2:2 error no-replica-identity public.t", says: "add it to the column list.", mend: "ALTER PUBLICATION pub SET TABLE t (v, id);"},
		{name: "a filter outside the key", since: 15, history: keyed + publish, pending: "ALTER PUBLICATION pub SET TABLE t WHERE (v > 0);",
			want: "2:2 error no-replica-identity public.t", says: `row filter on column "v"`},
		{name: "a generated column beside FULL", since: 18, history: keyed + full + publish, pending: "ALTER TABLE t ADD g int GENERATED ALWAYS AS (id) STORED;",
			want: "2:2 error no-replica-identity public.t", says: `generated column "g"`},
		{name: "the same with no key", since: 18, history: "CREATE TABLE t (id int, v int, g int GENERATED ALWAYS AS (id) STORED);" + full, pending: publish,
			want: "2:2 error no-replica-identity public.t", says: "publish_generated_columns = stored", mend: "ALTER PUBLICATION pub SET (publish_generated_columns = stored);"},
		{name: "no key, where FULL would not do", history: "CREATE TABLE t (id int, v int, j json);", pending: publish,
			want: "2:2 error no-replica-identity public.t", says: "give it a primary key.", mend: "ALTER TABLE t ADD PRIMARY KEY (id);"},
		{name: "a swapped table that had FULL", history: keyed + full + publish,
			pending: "CREATE TABLE n (LIKE t INCLUDING ALL);\nDROP TABLE t;\nALTER TABLE n RENAME TO t;\nALTER PUBLICATION pub ADD TABLE t;",
			want:    "2:4 warning replica-identity-narrower public.t"},
		{name: "a new partition of a FULL table", history: parted + "ALTER TABLE t ADD PRIMARY KEY (id); ALTER TABLE p REPLICA IDENTITY FULL;" + full + publish,
			pending: "CREATE TABLE q PARTITION OF t DEFAULT;", want: "2:2 warning replica-identity-narrower public.q", says: `without column "v"`},
		{name: "a new partition among FULL ones", history: parted + "ALTER TABLE t ADD PRIMARY KEY (id); ALTER TABLE p REPLICA IDENTITY FULL;" + publish,
			pending: "CREATE TABLE q PARTITION OF t DEFAULT;", want: "2:2 warning replica-identity-narrower public.q", says: `unlike "public"."p"`},
		{name: "json beside FULL", history: "CREATE TABLE t (id int NOT NULL UNIQUE, v int);" + full + publish, pending: "ALTER TABLE t ADD j json[];",
			want: "2:2 warning replica-identity-incomparable public.t", says: `type json in column "j"`},
		{name: "json beside FULL and a key", history: keyed + full + publish, pending: "ALTER TABLE t ADD j json;"},
		{name: "a new child", history: keyed + publish, pending: "CREATE TABLE c () INHERITS (t);", want: "2:2 error child-unpublished public.c"},
		{name: "a table made again", history: keyed + `CREATE PUBLICATION "user" FOR TABLE t;`, pending: "DROP TABLE t;\n" + keyed,
			want: "2:3 error table-unpublished public.t"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.since <= 15 && i%8 != 0 {
				testutil.Slow(t)
			}
			if testutil.Shared(t).Version(t) < c.since {
				t.Skipf("needs Postgres %d", c.since)
			}
			t.Parallel()
			found := unmarked(after(t, c.history, c.pending))
			require.Equal(t, c.want, strings.Join(brief(found), "\n"), "%v", found)
			if c.want == "" {
				return
			}
			require.Contains(t, found[0].Message+found[0].Fix, c.says)
			if c.mend == "" {
				c.mend = fixSQL(t, found[0])
			}
			require.Empty(t, unmarked(after(t, c.history, c.pending+"\n"+c.mend)))

			db := testutil.Shared(t).NewDB(t)
			db.Exec(c.history + c.pending + "INSERT INTO t (id, v) VALUES (1, 1)")
			_, err := db.Pool.Exec(t.Context(), "UPDATE t SET v = 2")
			require.Equal(t, found[0].Rule == finding.NoReplicaIdentity, err != nil, "%v", err)
			db.Exec(c.mend + "UPDATE t SET v = 2")
		})
	}
}

func TestAPublicationMadeAgainInABlock(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := deployed(t, orders+"CREATE PUBLICATION shop FOR TABLE orders")
	report := run(t, Options{DB: config(t, db.URL), Dir: folder(t, orders,
		"SELECT 1;\nDO 'BEGIN DROP PUBLICATION IF EXISTS shop; CREATE PUBLICATION shop FOR TABLE orders; END';")})
	require.Equal(t, []string{"2:3 error publication-dropped"}, brief(unmarked(report)))
	require.Contains(t, only(t, report, finding.PublicationDropped).Message, "created again")
}

func TestASlotThatIgnoresPublicationsNeedsAnIdentityToo(t *testing.T) {
	t.Parallel()
	for plugin, says := range map[string]string{"wal2json": "wal2json leaves every UPDATE and DELETE of it out", "test_decoding": "is not told which row"} {
		t.Run(plugin, func(t *testing.T) {
			t.Parallel()
			const history = orders + "CREATE TABLE old (id int);"
			db := deployed(t, history)
			_, err := db.Pool.Exec(t.Context(), "SELECT pg_create_logical_replication_slot('feed', $1)", plugin)
			if plugin == "wal2json" && pg.ServerError(err) != nil {
				t.Skipf("this Postgres has no wal2json to use: %v", err)
			}
			require.NoError(t, err)
			const pending = "CREATE UNLOGGED TABLE work (id int);\nALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (id) DEFERRABLE;"
			found := unmarked(run(t, Options{DB: config(t, db.URL), Dir: folder(t, history, pending)}))
			require.Equal(t, []string{"2:3 error no-replica-identity public.orders"}, brief(found))
			require.Contains(t, found[0].Message, says)
			require.NotContains(t, found[0].Message+found[0].Downstream, "refuses")
			require.Empty(t, unmarked(run(t, Options{DB: config(t, db.URL), Dir: folder(t, history, pending+fixSQL(t, found...))})))

			streamsTheKey := func(ddl string) bool {
				db.Exec(ddl + "INSERT INTO orders VALUES (4242)")
				db.Exec("SELECT FROM pg_logical_slot_get_changes('feed', NULL, NULL)")
				db.Exec("DELETE FROM orders")
				return strings.Contains(db.Value("SELECT data FROM pg_logical_slot_get_changes('feed', NULL, NULL) WHERE data !~ '^(BEGIN|COMMIT)'"), "4242")
			}
			require.False(t, streamsTheKey(pending))
			require.True(t, streamsTheKey(fixSQL(t, found...)))
		})
	}
}
