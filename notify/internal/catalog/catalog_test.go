package catalog_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func read(t *testing.T, db *testutil.DB, depth catalog.Depth, only ...uint32) *catalog.Catalog {
	t.Helper()
	c, err := catalog.Read(t.Context(), db.Pool, depth, only...)
	require.NoError(t, err)
	return c
}

func public(table string) pg.Name { return pg.Name{Schema: "public", Table: table} }

// The view is Postgres's own answer, which a subscription's refresh goes by.
func TestPublicationsAgreeWithTheView(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(`
		CREATE SCHEMA other;
		CREATE TABLE plain (id int PRIMARY KEY, a int, g int GENERATED ALWAYS AS (a + 1) STORED);
		CREATE TABLE other.heir (b int) INHERITS (plain);
		CREATE UNLOGGED TABLE loose (id int);
		CREATE TABLE root (id int, a int) PARTITION BY LIST (id);
		CREATE TABLE leaf PARTITION OF root FOR VALUES IN (1);
		CREATE UNLOGGED TABLE loose_leaf PARTITION OF root FOR VALUES IN (2);
		CREATE TABLE other.middle PARTITION OF root FOR VALUES IN (3, 4) PARTITION BY LIST (id);
		CREATE TABLE low PARTITION OF other.middle FOR VALUES IN (3);
		CREATE TABLE other.low PARTITION OF other.middle FOR VALUES IN (4)`)
	version := db.Version()
	if version >= 18 {
		db.Exec(`ALTER TABLE plain ADD v int GENERATED ALWAYS AS (a + 2) VIRTUAL`)
	}
	random := rand.New(rand.NewPCG(1, 2))
	var script strings.Builder
	for i := range 150 {
		viaRoot, limits := random.IntN(2) == 0, version >= 15
		var objects []string
		for _, schema := range []string{"public", "other"} {
			if version >= 15 && random.IntN(5) == 0 {
				objects, limits = append(objects, "TABLES IN SCHEMA "+schema), false
			}
		}
		var tables []string
		for _, table := range []string{"plain", "other.heir", "root", "leaf", "other.middle", "low", "other.low"} {
			if random.IntN(4) > 0 {
				continue
			}
			// A partitioned table can have limits only if it is sent as itself.
			own := viaRoot || table != "root" && table != "other.middle"
			if own && limits && random.IntN(2) == 0 {
				table += " (id)"
			}
			if own && version >= 15 && random.IntN(2) == 0 {
				table += " WHERE (id > 0)"
			}
			tables = append(tables, "ONLY "+table)
		}
		if len(tables) > 0 {
			objects = append(objects, "TABLE "+strings.Join(tables, ", "))
		}
		if len(objects) == 0 {
			objects = []string{"ALL TABLES"}
		}
		options := fmt.Sprintf("publish_via_partition_root = %t", viaRoot)
		if version >= 18 && random.IntN(2) == 0 {
			options += ", publish_generated_columns = stored"
		}
		fmt.Fprintf(&script, "CREATE PUBLICATION p%d FOR %s WITH (%s);\n", i, strings.Join(objects, ", "), options)
	}
	db.Admin.Exec(script.String())

	var ours []string
	c := read(t, db, catalog.Columns)
	for _, p := range c.Publications {
		for _, table := range c.Published([]string{p.Name}) {
			ours = append(ours, fmt.Sprintf("%s|%s|%s|%t", p.Name, table.Label, strings.Join(table.SentColumns, ","), p.Filters(table.Table)))
		}
	}
	// Before 18 the view names generated columns, which are never sent, and in 14 no column at all.
	theirs := db.Rows(`
		SELECT DISTINCT pubname, schemaname || '.' || tablename,
		       (SELECT string_agg(attname, ',' ORDER BY attnum) FROM pg_attribute
		        WHERE attrelid = (schemaname || '.' || tablename)::regclass AND attnum > 0
		          AND (attgenerated = '' OR $1::int >= 18) AND coalesce(to_jsonb(v) -> 'attnames' ? attname, true)),
		       (to_jsonb(v) ->> 'rowfilter' IS NOT NULL)::text
		FROM pg_publication_tables v`, version)
	require.Greater(t, len(theirs), 300)
	require.ElementsMatch(t, theirs, ours)
}

func TestPublishedJoinsThePublications(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(`
		CREATE TABLE t (id int PRIMARY KEY, a int, b int, g int GENERATED ALWAYS AS (a + 1) STORED);
		CREATE TABLE p (id int) PARTITION BY LIST (id);
		CREATE TABLE p1 PARTITION OF p DEFAULT;
		CREATE PUBLICATION leaves FOR TABLE t, p WITH (publish = 'insert');
		CREATE PUBLICATION root FOR TABLE p WITH (publish_via_partition_root)`)
	published := func(publications ...string) (tables []string) {
		for _, p := range read(t, db, catalog.Columns).Published(publications) {
			filter, err := p.RowFilter(t.Context(), db.Pool)
			require.NoError(t, err)
			tables = append(tables, fmt.Sprintf("%s %v %v %s", p.Label, p.SentColumns, p.Operations, filter))
		}
		return tables
	}
	require.Equal(t, []string{"public.p [id] {true true true true} ", "public.t [id a b] {true false false false} "},
		published("leaves", "root"))

	if db.Version() < 15 {
		return
	}
	db.Exec(`
		CREATE PUBLICATION low FOR TABLE t (id, b) WHERE (id < 5);
		CREATE PUBLICATION high FOR TABLE t (id, b) WHERE (id > 9)`)
	require.Equal(t, []string{"public.t [id b] {true true true true} ((id < 5)) OR ((id > 9))"}, published("low", "high"))
	require.Contains(t, published("low", "leaves"), "public.t [id a b] {true true true true} ")
	filtered := read(t, db, catalog.Columns)
	require.Equal(t, []int{1}, filtered.Publication("low").Members[filtered.Named(public("t")).OID].FilterColumns)
}

func TestAnUnloggedPartitionIsSubscribedToButNotSent(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(`
		CREATE TABLE root (id int) PARTITION BY LIST (id);
		CREATE UNLOGGED TABLE leaf PARTITION OF root DEFAULT;
		CREATE TABLE mother (id int); CREATE TABLE father (id int); CREATE TABLE child () INHERITS (mother, father);
		CREATE PUBLICATION pub FOR TABLE root, child`)
	c := read(t, db, catalog.Tables)
	pub, leaf := c.Publication("pub"), c.Named(public("leaf"))
	require.True(t, pub.Lists(leaf))
	require.Nil(t, pub.SentAs(leaf))
	require.Empty(t, c.Carrying(leaf))
	require.Equal(t, []*catalog.Publication{pub}, c.Carrying(c.Named(public("father"))), "a later parent has the child's rows too")
}

// Each case is held against the server, which refuses to update a published table with no identity.
func TestIdentityColumnsAreThoseThatPostgresUses(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(`
		CREATE TABLE keyed (a int, b int, c int, PRIMARY KEY (b, a) INCLUDE (c));
		CREATE TABLE deferred (a int PRIMARY KEY DEFERRABLE);
		CREATE TABLE nothing (a int PRIMARY KEY); ALTER TABLE nothing REPLICA IDENTITY NOTHING;
		CREATE TABLE indexed (a int PRIMARY KEY, b int NOT NULL UNIQUE); ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_b_key;
		CREATE TABLE lost (a int PRIMARY KEY, b int NOT NULL); CREATE UNIQUE INDEX i ON lost (b);
		ALTER TABLE lost REPLICA IDENTITY USING INDEX i; DROP INDEX i;
		CREATE TABLE invalid (a int NOT NULL) PARTITION BY LIST (a); CREATE TABLE leaf PARTITION OF invalid DEFAULT;
		ALTER TABLE ONLY invalid ADD PRIMARY KEY (a);
		CREATE PUBLICATION pub FOR TABLE keyed, deferred, nothing, indexed, lost, invalid`)
	c := read(t, db, catalog.Keys)
	for table, want := range map[string][]string{
		"keyed": {"b", "a"}, "deferred": nil, "nothing": nil, "indexed": {"b"}, "lost": nil, "invalid": nil,
	} {
		require.Equal(t, want, c.Named(public(table)).IdentityColumns(), table)
		_, err := db.Pool.Exec(t.Context(), "INSERT INTO "+table+" SELECT (jsonb_populate_record(NULL::"+table+
			`, '{"a": 1, "b": 1}')).*; DELETE FROM `+table)
		require.Equal(t, want == nil, pg.HasCode(err, pg.ObjectNotInPrerequisiteState), "%s: %v", table, err)
	}
	require.True(t, c.Named(public("indexed")).IdentityConstraint)
}

func TestOnlyDefinitionsWaitForALock(t *testing.T) {
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(`
		CREATE TABLE root (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE leaf PARTITION OF root DEFAULT;
		CREATE TABLE other (id int); CREATE PUBLICATION pub FOR TABLE root, other`)
	root := read(t, db, catalog.Definitions).Named(public("root"))
	require.Equal(t, "LIST (id)", root.PartitionKey)
	require.Equal(t, "DEFAULT", root.Children[0].Bound)

	defer db.Begin("LOCK root, other")()
	conn := db.Conn()
	_, err := conn.Exec(t.Context(), "SET lock_timeout = '50ms'")
	require.NoError(t, err)
	c, err := catalog.Read(t.Context(), conn, catalog.Columns, root.OID, root.Children[0].OID)
	require.NoError(t, err)
	require.Len(t, c.Tables, 2)
	require.Equal(t, "public.leaf", c.Published([]string{"pub"})[0].Label)
	require.Empty(t, read(t, db, catalog.Publications).Tables)
}

func TestANameNeedNotBeUTF8(t *testing.T) {
	t.Parallel()
	admin := testutil.NewDB(t).Admin
	name := "ascii_" + admin.Value("SELECT current_database()")
	admin.Exec("CREATE DATABASE " + name + " TEMPLATE template0 ENCODING 'SQL_ASCII' LOCALE 'C'")
	t.Cleanup(func() { admin.Exec("DROP DATABASE " + name + " WITH (FORCE)") })
	config := admin.Pool.Config().ConnConfig
	config.Database = name
	pool, err := pg.NewPool(config, 1)
	require.NoError(t, err)
	defer pool.Close()
	_, err = pool.Exec(t.Context(), "CREATE TABLE \"caf\xe9\" (\"cl\xe9\" int PRIMARY KEY)")
	require.NoError(t, err)

	c, err := catalog.Read(t.Context(), pool, catalog.Definitions)
	require.NoError(t, err)
	table := c.Named(public("caf\xe9"))
	require.NotNil(t, table)
	require.NotNil(t, table.Column(table.Key[0]))
}

// A migration may deallocate the statements of its connection.
func TestOnlyOurOwnPoolKeepsAStatementPrepared(t *testing.T) {
	t.Parallel()
	db, ctx := testutil.NewDB(t), t.Context()
	config := db.Pool.Config().ConnConfig
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	conn, err := pgx.ConnectConfig(ctx, config)
	require.NoError(t, err)
	defer conn.Close(ctx)
	pool, err := pg.NewPool(config, 1)
	require.NoError(t, err)
	defer pool.Close()
	preparedByReading := func(db sql.DB) (n int) {
		_, err := catalog.Read(ctx, db, catalog.Columns)
		require.NoError(t, err)
		_, err = catalog.Constraints(ctx, db, []uint32{1})
		require.NoError(t, err)
		require.NoError(t, db.QueryRow(ctx, `SELECT count(*) FROM pg_prepared_statements`).Scan(&n))
		return n
	}

	require.Equal(t, 2, preparedByReading(pool))
	require.Zero(t, preparedByReading(conn))
	tx, err := conn.Begin(ctx)
	require.NoError(t, err)
	require.Zero(t, preparedByReading(tx))
}
