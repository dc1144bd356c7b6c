package publish_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/publish"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

const (
	publications = `CREATE PUBLICATION main; CREATE PUBLICATION log WITH (publish = 'insert, truncate');`
	listed       = `CREATE TABLE t (id int PRIMARY KEY, v int, secret text); ALTER PUBLICATION main ADD TABLE t;`
	limited      = `CREATE TABLE t (id int PRIMARY KEY, v int, secret text); ALTER PUBLICATION main ADD TABLE t (id, v) WHERE (id > 5);`
	partitioned  = `
		CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
		CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
		CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2);`
	noTransaction = "-- +goose NO TRANSACTION\n"
)

var both = publish.Options{Publication: "main", InsertOnly: "log"}

// listings shows every publication's entries but those of shapedrop's own.
func listings(db *testutil.DB) string {
	limits := `''`
	if db.Version() >= 15 {
		limits = `concat(' (' || (SELECT string_agg(attname, ',' ORDER BY attnum) FROM pg_attribute
		                          WHERE attrelid = prrelid AND attnum = ANY (prattrs)) || ')', ' ' || pg_get_expr(prqual, prrelid))`
	}
	return strings.Join(db.Rows(`
		SELECT pubname || ':' || prrelid::regclass || `+limits+`
		FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname <> 'shapedrop' ORDER BY 1`), " ")
}

func block(sql string) string {
	return "-- +goose StatementBegin\n" + sql + "\n-- +goose StatementEnd\n"
}

func TestUpkeep(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name    string
		version int
		options *publish.Options
		given   string
		// Each migration is a run of its own, and want is the listings after it.
		migrations, want []string
		// failure is in the last migration's error. then must work afterwards.
		failure, then string
	}{
		{
			name:  "new tables go by their key, and old ones stay out",
			given: `CREATE TABLE old (id int PRIMARY KEY)`,
			migrations: []string{`
				CREATE TABLE keyed (id int PRIMARY KEY);
				CREATE TABLE later (id int);
				ALTER TABLE later ADD PRIMARY KEY (id);
				CREATE TABLE keyless AS SELECT 1 AS id;
				CREATE TABLE heir () INHERITS (keyed);
				CREATE TABLE "a ""b'" (id int PRIMARY KEY);
				CREATE UNLOGGED TABLE cache (id int PRIMARY KEY);
				CREATE TEMP TABLE scratch (id int PRIMARY KEY);
				CREATE MATERIALIZED VIEW seen AS SELECT 1;
				ALTER TABLE old ADD v int;`},
			want: []string{`log:heir log:keyless main:"a ""b'" main:keyed main:later`},
			then: `UPDATE keyless SET id = 2; UPDATE keyed SET id = 2`,
		},
		{
			name: "a key counts if updates can be published by it",
			migrations: []string{`
				CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
				CREATE TABLE nothing (id int PRIMARY KEY);
				ALTER TABLE nothing REPLICA IDENTITY NOTHING;
				CREATE TABLE indexed (id int NOT NULL UNIQUE);
				ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_id_key;`},
			want: []string{"log:deferred log:nothing main:indexed"},
			then: `DELETE FROM deferred; DELETE FROM nothing; DELETE FROM indexed`,
		},
		{
			name:       "inside a DO block",
			migrations: []string{block(`DO $$ BEGIN EXECUTE 'CREATE TABLE t (id int PRIMARY KEY)'; END $$;`)},
			want:       []string{"main:t"},
		},
		{
			name: "recreated", given: listed,
			migrations: []string{"DROP TABLE t;\nCREATE TABLE t (id int PRIMARY KEY);", "DROP TABLE t;\nCREATE TABLE t (id int);"},
			want:       []string{"main:t", "log:t"},
		},
		{
			name: "swapped with a table that was left out", given: listed + `CREATE TABLE next (id int PRIMARY KEY)`,
			migrations: []string{"DROP TABLE t;\nALTER TABLE next RENAME TO t;"}, want: []string{"main:t"},
		},
		{
			name: "losing and gaining the key", given: listed,
			migrations: []string{`ALTER TABLE t DROP CONSTRAINT t_pkey;`, `ALTER TABLE t ADD PRIMARY KEY (id);`},
			want:       []string{"log:t", "main:t"},
		},
		{
			name: "with one publication", options: &publish.Options{Publication: "main"}, given: listed,
			migrations: []string{"CREATE TABLE n (id int);\nALTER TABLE t DROP id;", `ALTER TABLE n ADD PRIMARY KEY (id);`},
			want:       []string{"", "main:n"}, then: `DELETE FROM t`,
		},
		{
			name: "the migration has the last word", given: listed,
			migrations: []string{`
				ALTER PUBLICATION main DROP TABLE t;
				CREATE TABLE n (id int PRIMARY KEY);
				ALTER PUBLICATION log ADD TABLE n;`, `ALTER TABLE t DROP id;`},
			want: []string{"log:n", "log:n"},
		},
		{
			name: "unlogged and back", given: listed,
			migrations: []string{`ALTER TABLE t SET UNLOGGED;`, `ALTER TABLE t SET LOGGED;`,
				"ALTER TABLE t SET UNLOGGED;\nINSERT INTO t VALUES (1);\nALTER TABLE t SET LOGGED;",
				noTransaction + `ALTER TABLE t SET UNLOGGED;`},
			want: []string{"", "main:t", "main:t", ""},
		},
		{
			name: "unlogged beside a namesake, and two at once",
			given: listed + `CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY); CREATE TABLE k (id int); CREATE TABLE runs (n int);
			                 ALTER PUBLICATION main ADD TABLE s.t; ALTER PUBLICATION log ADD TABLE k`,
			migrations: []string{block(`DO $$ BEGIN INSERT INTO runs VALUES (1); ALTER TABLE s.t SET UNLOGGED; ALTER TABLE k SET UNLOGGED; END $$;`)},
			want:       []string{"main:t"}, then: `SELECT 1 / (count(*) = 1)::int FROM runs`,
		},
		{
			name:  "unlogged in a block, before and after the file's own COMMIT",
			given: listed + `CREATE TABLE k (id int PRIMARY KEY); ALTER PUBLICATION main ADD TABLE k;`,
			migrations: []string{block(`DO $$ BEGIN ALTER TABLE t SET UNLOGGED; END $$;`) + "COMMIT;",
				"COMMIT;\nBEGIN;\n" + block(`DO $$ BEGIN ALTER TABLE k SET UNLOGGED; END $$;`)},
			want: []string{"main:k", "main:k"}, failure: "put ALTER PUBLICATION … DROP TABLE ahead of its SET UNLOGGED",
		},
		{
			name: "unlogged in the file's own transaction", given: listed,
			migrations: []string{noTransaction + "BEGIN;\nALTER TABLE t SET UNLOGGED; -- a cache\nCOMMIT;"}, want: []string{""},
		},
		{
			name: "unlogged in a statement that ends the transaction", given: listed,
			migrations: []string{`ALTER TABLE t ADD x int; ALTER TABLE t SET UNLOGGED; END;`},
			want:       []string{"main:t"}, failure: "put ALTER PUBLICATION … DROP TABLE ahead of it",
		},
		{
			name: "unlogged, and rolled back to a savepoint", given: listed,
			migrations: []string{"SAVEPOINT mine;\nALTER TABLE t SET UNLOGGED;\nROLLBACK TO mine;"}, want: []string{"main:t"},
		},
		{
			name: "Electric's publication is never touched", given: listed + `CREATE PUBLICATION electric_publication_default FOR TABLE t`,
			migrations: []string{`ALTER TABLE t SET UNLOGGED;`}, failure: "put ALTER PUBLICATION … DROP TABLE ahead of it",
			want: []string{"electric_publication_default:t main:t"},
		},
		{
			name: "partitions go with their root until detached",
			migrations: []string{partitioned, `CREATE TABLE p3 PARTITION OF p DEFAULT;`, "ALTER TABLE p DETACH PARTITION p3;",
				noTransaction + `ALTER TABLE p DETACH PARTITION p1 CONCURRENTLY;`, `DROP TABLE p;`},
			want: []string{"main:p", "main:p", "main:p main:p3", "main:p main:p1 main:p3", "main:p1 main:p3"},
		},
		{
			name: "partitions that are listed one by one", given: partitioned + `ALTER PUBLICATION main ADD TABLE p1`,
			migrations: []string{"CREATE TABLE p3 PARTITION OF p DEFAULT;\nALTER TABLE p DETACH PARTITION p2;"},
			want:       []string{"main:p1 main:p3"},
		},
		{
			name: "a key that is built partition by partition counts from the start",
			migrations: []string{`
				CREATE TABLE p (id int NOT NULL) PARTITION BY LIST (id);
				CREATE TABLE p1 PARTITION OF p (PRIMARY KEY (id)) DEFAULT;
				ALTER TABLE ONLY p ADD PRIMARY KEY (id);`, `ALTER INDEX p_pkey ATTACH PARTITION p1_pkey;`},
			want: []string{"main:p", "main:p"},
		},
		{
			name: "partitions of a table that was left out", given: partitioned,
			migrations: []string{"CREATE TABLE p3 PARTITION OF p DEFAULT;\nALTER TABLE p DETACH PARTITION p2;"}, want: []string{""},
		},
		{
			name: "included schemas", options: &publish.Options{Publication: "main", Schemas: []string{"s"}},
			migrations: []string{"CREATE SCHEMA s;\nCREATE TABLE s.a (id int PRIMARY KEY);\nCREATE TABLE b (id int PRIMARY KEY);",
				`ALTER TABLE b SET SCHEMA s;`},
			want: []string{"main:s.a", "main:s.a main:s.b"},
		},
		{
			name: "excluded schemas", options: &publish.Options{Publication: "main", ExcludeSchemas: []string{"s"}},
			migrations: []string{"CREATE SCHEMA s;\nCREATE TABLE s.a (id int PRIMARY KEY);\nCREATE TABLE b (id int PRIMARY KEY);"},
			want:       []string{"main:b"},
		},
		{
			name: "limits follow the table", version: 15, given: limited + `COMMENT ON PUBLICATION main IS 'ours'`,
			migrations: []string{
				`ALTER TABLE t DROP CONSTRAINT t_pkey;`, `ALTER TABLE t ADD PRIMARY KEY (id);`,
				`ALTER TABLE t SET UNLOGGED;`, "ALTER TABLE t RENAME TO u;\nALTER TABLE u SET LOGGED;",
				"DROP TABLE u;\nCREATE TABLE u (secret text, id int PRIMARY KEY, v int);",
				`DROP TABLE u;`, `CREATE TABLE u (id int PRIMARY KEY, v int, secret text);`,
			},
			want: []string{"log:t (id,v) (id > 5)", "main:t (id,v) (id > 5)", "", "main:u (id,v) (id > 5)",
				"main:u (id,v) (id > 5)", "", "main:u (id,v) (id > 5)"},
			then: `SELECT 1 / (obj_description(oid, 'pg_publication') = 'ours')::int FROM pg_publication WHERE pubname = 'main'`,
		},
		{
			name: "a filter means the same under the file's own settings", version: 15,
			given:      `CREATE TABLE t (id text PRIMARY KEY); ALTER PUBLICATION main ADD TABLE t WHERE (id <> 'corp\nancy' AND id <> ALL ('{NULL}'))`,
			migrations: []string{"SET standard_conforming_strings = off;\nSET array_nulls = off;\nALTER TABLE t DROP CONSTRAINT t_pkey;"},
			want:       []string{`log:t ((id <> 'corp\nancy'::text) AND (id <> ALL ('{NULL}'::text[])))`},
		},
		{
			name: "a detached partition keeps its root's filter", version: 15,
			given:      partitioned + `ALTER PUBLICATION main SET (publish_via_partition_root); ALTER PUBLICATION main ADD TABLE p WHERE (id > 1)`,
			migrations: []string{`ALTER TABLE p DETACH PARTITION p1;`}, want: []string{"main:p (id > 1) main:p1 (id > 1)"},
		},
		{
			name: "limits that name a lost column", version: 15, given: limited,
			migrations: []string{"DROP TABLE t;\nCREATE TABLE t (id int PRIMARY KEY, secret text);"},
			failure:    "list it yourself in the migration", want: []string{"main:t (id,v) (id > 5)"},
		},
		{
			name: "limits that would fail every update", version: 15, given: limited,
			migrations: []string{"DROP TABLE t;\nCREATE TABLE t (id int, v int PRIMARY KEY);"},
			failure:    "list it yourself in the migration", want: []string{"main:t (id,v) (id > 5)"},
		},
		{
			name: "a failure takes the upkeep with it", given: listed,
			migrations: []string{"ALTER TABLE t SET UNLOGGED;\nCREATE TABLE n (id int);\nSELECT 1/0;"},
			failure:    "division by zero", want: []string{"main:t"},
		},
		{
			name:       "what a failed migration committed is kept up",
			migrations: []string{noTransaction + "CREATE TABLE t (id int PRIMARY KEY);\nSELECT 1/0;"},
			failure:    "division by zero", want: []string{"main:t"},
		},
		{
			name: "the file's own settings",
			migrations: []string{`
				SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;
				SET LOCAL search_path = '';
				CREATE TABLE public.t (id int PRIMARY KEY);`},
			want: []string{"main:t"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			db := testutil.NewDB(t)
			if db.Version() < c.version {
				t.Skipf("needs Postgres %d", c.version)
			}
			db.Exec(publications + c.given)
			for i := range c.migrations {
				_, err := up(t, db, *cmp.Or(c.options, &both), c.migrations[:i+1]...)
				if c.failure != "" && i == len(c.migrations)-1 {
					require.ErrorContains(t, err, c.failure)
				} else {
					require.NoError(t, err)
				}
				require.Equal(t, c.want[i], listings(db), "after migration %d", i+1)
			}
			db.Exec(c.then)
		})
	}
}

func TestReportsWhatCommitted(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(publications + listed + `CREATE TABLE u (id int PRIMARY KEY); ALTER PUBLICATION main ADD TABLE u`)
	changes, err := up(t, db, both,
		"CREATE TABLE n (id int PRIMARY KEY);\nALTER TABLE t DROP id;\nALTER TABLE u SET UNLOGGED;",
		"CREATE TABLE late (id int UNIQUE DEFERRABLE INITIALLY DEFERRED);\nINSERT INTO late VALUES (1), (1);")
	require.Error(t, err)
	require.Equal(t, []publish.Change{
		{Table: "public.n", To: "main", Reason: "is new"},
		{Table: "public.t", From: "main", To: "log", Reason: "lost its key"},
		{Table: "public.u", From: "main", Reason: "is unlogged"},
	}, changes)
}

func TestUpkeepSharesTheMigrationsTransaction(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(publications + listed)
	const entry = `SELECT oid FROM pg_publication_rel WHERE prrelid = 't'::regclass`
	before := db.Value(entry)
	_, err := up(t, db, both, "CREATE TABLE n (id int);\nALTER TABLE t DROP CONSTRAINT t_pkey;\nALTER TABLE t ADD PRIMARY KEY (v);")
	require.NoError(t, err)
	require.Equal(t, db.Value(`SELECT xmin FROM pg_class WHERE oid = 'n'::regclass`),
		db.Value(`SELECT xmin FROM pg_publication_rel WHERE prrelid = 'n'::regclass`))
	require.Equal(t, before, db.Value(entry), "a key that was only replaced moved its table")
}

func TestUpkeepIsMarked(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(publications + listed)
	_, err := up(t, db, both, `CREATE TABLE n (id int);`, `ALTER TABLE t DROP CONSTRAINT t_pkey;`)
	require.NoError(t, err)
	require.Equal(t, []string{"2|t|key", "2|t|publication"}, db.Rows(`SELECT migration, table_name, kind FROM shapedrop.markers ORDER BY kind`))
}

func TestSubscriberGetsTheNewTables(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	u, f := testutil.NewPair(t)
	u.Exec(publications)
	subscription := f.Subscribe(u, "main, log", "")
	const ddl = "CREATE TABLE keyed (id int PRIMARY KEY, v int);\nCREATE TABLE keyless (id int);\n"
	_, err := up(t, u, both, ddl+"INSERT INTO keyed VALUES (1, 1);")
	require.NoError(t, err)
	f.Exec(ddl)
	f.SubscriptionOwner().Exec("ALTER SUBSCRIPTION " + subscription + " REFRESH PUBLICATION")
	u.Exec(`UPDATE keyed SET v = 2; INSERT INTO keyless VALUES (3)`)
	testutil.Eventually(t, "both tables to arrive", func() bool { return f.Value(`SELECT * FROM keyed, keyless`) == "1|2|3" })
}

func TestMakingWayLeavesTheSlotsDecodable(t *testing.T) {
	t.Parallel()
	unlog := strings.Repeat(`ALTER TABLE rewritten ALTER id TYPE int USING 1;`, 8) + `ALTER TABLE t SET UNLOGGED;`
	paused := strings.Repeat(`ALTER TABLE rewritten ALTER id TYPE int USING pause()::int;`, 8)
	for name, migration := range map[string]string{
		"in a transaction": block(unlog) + paused,
		"outside one":      noTransaction + block(`DO $$ BEGIN `+unlog+paused+` END $$;`),
	} {
		t.Run(name, func(t *testing.T) {
			db := testutil.NewDB(t)
			db.Exec(publications + listed + `CREATE TABLE rewritten AS SELECT 1 AS id`)
			db.VacuumInPause()
			slot := db.Admin.Conn()
			_, err := slot.Exec(t.Context(), `SELECT pg_create_logical_replication_slot(current_database(), 'pgoutput', true)`)
			require.NoError(t, err)

			_, err = up(t, db, both, migration)

			require.NoError(t, err)
			require.Empty(t, listings(db))
			db.Exec(`SET LOCAL synchronous_commit = on; CREATE TABLE flushed ()`)
			_, err = slot.Exec(t.Context(), `SELECT pg_logical_slot_get_binary_changes(current_database(), NULL, NULL,
				'proto_version', '1', 'publication_names', 'main')`)
			require.NoError(t, err)
		})
	}
}

func TestMigrationThatSetsItsRole(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	role := "owner_" + db.Name
	db.Admin.Exec(fmt.Sprintf(`CREATE ROLE %[1]s ROLE app; GRANT ALL ON SCHEMA public TO %[1]s`, role))
	db.Exec(publications)
	_, err := up(t, db, both, fmt.Sprintf(`
		SET LOCAL ROLE %s;
		CREATE TABLE t (id int PRIMARY KEY);
		RESET ROLE;`, role), fmt.Sprintf(`
		SET LOCAL ROLE %s;
		ALTER TABLE t SET UNLOGGED;
		CREATE TABLE n (id int PRIMARY KEY);
		RESET ROLE;`, role))
	require.NoError(t, err)
	require.Equal(t, "main:n", listings(db))
	require.Equal(t, role, db.Value(`SELECT tableowner FROM pg_tables WHERE tablename = 'n'`))
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(publications)
	_, err := up(t, db, both, `SELECT 1;`)
	require.NoError(t, err)
	db.Exec(`CREATE PUBLICATION custom; INSERT INTO shapedrop.exempt_publications VALUES ('custom')`)
	db.Admin.Exec(`CREATE PUBLICATION theirs; CREATE PUBLICATION everything FOR ALL TABLES WITH (publish = 'truncate')`)
	for want, options := range map[string]publish.Options{
		"needs the name":                {},
		"name two":                      {Publication: "main", InsertOnly: "main"},
		"is Electric's":                 {Publication: "electric_publication_default"},
		"for markers alone":             {InsertOnly: "shapedrop"},
		"both included and excluded":    {Publication: "main", Schemas: []string{"s"}, ExcludeSchemas: []string{"s"}},
		`run CREATE PUBLICATION "nope"`: {Publication: "nope"},
		"something else keeps it up":    {Publication: "custom"},
		"name one that lists":           {Publication: "everything"},
		`OWNER TO "app"`:                {Publication: "theirs"},
		"publishes updates or deletes":  {InsertOnly: "main"},
	} {
		_, err := up(t, db, options, `SELECT 1;`, `CREATE TABLE t (id int);`)
		require.ErrorContains(t, err, want)
		require.Empty(t, db.Value(`SELECT to_regclass('t')`))
	}
}

// A prepared statement outlives a rollback, so it would be in the way of its own second run.
func TestAPrepareSurvivesStartingOver(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const (
		prepare = `PREPARE "Add" (int) AS INSERT INTO other VALUES ($1);`
		trial   = `ALTER TABLE other ADD v int; ALTER TABLE t SET UNLOGGED;`
		use     = `EXECUTE "Add" (7);`
	)
	for name, migration := range map[string]string{
		"ahead of the statement": prepare + "\n" + block(trial) + use,
		"within the statement":   block(prepare+trial) + use,
		"prepared twice":         prepare + "\nDEALLOCATE ALL;\n" + prepare + "\n" + block(trial) + use,
		"outside a transaction":  noTransaction + block(prepare+trial) + use,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testutil.NewDB(t)
			db.Exec(publications + listed + `CREATE TABLE other (id int)`)

			_, err := up(t, db, both, migration)

			require.NoError(t, err)
			require.Equal(t, "7|u", db.Value(`SELECT id, relpersistence FROM other, pg_class WHERE relname = 't'`))
		})
	}
}
