package sql_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestIgnoredTables(t *testing.T) {
	t.Parallel()
	const setup = items + `CREATE SCHEMA "zero_0/cdc" CREATE TABLE log (id int); CREATE SCHEMA other CREATE TABLE queue (id int) CREATE TABLE items (id int);
		CREATE TABLE watched (id int) PARTITION BY LIST (id); CREATE TABLE "zero_0/cdc".one PARTITION OF watched FOR VALUES IN (1);
		CREATE TABLE "zero_0/cdc".root (id int) PARTITION BY LIST (id);
		CREATE TABLE "zero_0/cdc".day PARTITION OF "zero_0/cdc".root FOR VALUES IN (1); CREATE TABLE two PARTITION OF "zero_0/cdc".root FOR VALUES IN (2);`
	rules := []sql.IgnoreRule{{Schema: "zero_0/cdc"}, {Schema: "later"}, {Table: "queue"}, {Schema: "other", Table: "items"}}
	// Each step starts where the one before it ended.
	steps := []struct {
		change string
		want   []string
	}{
		{`ALTER TABLE "zero_0/cdc".log ADD a int; ALTER TABLE other.queue ADD a int; ALTER TABLE other.items ADD a int`, nil},
		{`ALTER TABLE items ADD a int`, []string{"public.items columns"}},
		{`CREATE SCHEMA later CREATE TABLE t (id int)`, nil},
		{`DROP TABLE later.t`, nil},
		{`DROP TABLE "zero_0/cdc".one`, []string{"public.watched children"}},
		{`DROP TABLE "zero_0/cdc".day`, nil},
		{`DROP TABLE two`, []string{"public.two dropped"}},
		{`ALTER TABLE other.queue SET SCHEMA later`, nil},
		{`ALTER TABLE items SET SCHEMA later`, []string{"public.items renamed"}},
		{`ALTER TABLE later.items ADD b int`, nil},
		// A reader may have copied it since the move, and before another change that this capture sees.
		{`ALTER TABLE later.items SET SCHEMA public`, []string{"later.items renamed"}},
	}
	for name, open := range map[string]func(testing.TB, string) *testutil.DB{"by a capture": installed, "by the event triggers": triggered} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := open(t, setup)
			added, err := sql.Ignore(t.Context(), db.Pool, rules...)
			require.NoError(t, err)
			require.Equal(t, map[sql.IgnoreRule]int{rules[0]: 4, rules[1]: 0, rules[2]: 1, rules[3]: 1}, added)
			for _, step := range steps {
				db.Exec(step.change)
				require.ElementsMatch(t, step.want, capture(t, db), step.change)
				db.Exec("DELETE FROM shapedrop.markers")
			}
		})
	}
}

func TestARuleMeansTheSameInGoAndInSQL(t *testing.T) {
	t.Parallel()
	db := installed(t, "")
	names := []string{"a", `A'\"; $1 %s`}
	for _, rule := range []sql.IgnoreRule{{}, {Schema: names[0]}, {Schema: names[1]}, {Table: names[1]}, {Schema: names[1], Table: names[0]}} {
		for _, isNew := range []bool{true, false} {
			added, err := sql.Ignore(t.Context(), db.Pool, rule, rule)
			require.NoError(t, err)
			require.Equal(t, isNew, len(added) == 1)
		}
		stored, err := sql.IgnoreRules(t.Context(), db.Pool)
		require.NoError(t, err)
		require.Equal(t, []sql.IgnoreRule{rule}, stored)
		for _, schema := range names {
			for _, table := range names {
				var ignored bool
				require.NoError(t, db.Pool.QueryRow(t.Context(),
					"SELECT shapedrop.is_ignored(jsonb_build_object('schema', $1::text, 'table', $2::text))", schema, table).Scan(&ignored))
				require.Equal(t, ignored, rule.Covers(schema, table), "%+v on %s.%s", rule, schema, table)
			}
		}
		db.Exec(rule.Removal())
	}
}

func TestNoRulesCostNoQuery(t *testing.T) {
	added, err := sql.Ignore(t.Context(), nil)
	require.NoError(t, err)
	require.Empty(t, added)
}
