package check

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/tool"
	"github.com/shapedrop/shapedrop/testutil"
)

// These fixes are in words. Those that hold SQL are run from the finding, beside their rules'
// tests, and those that say how to deploy are followed in package commands.
func TestFixesInWordsWorkWhenFollowed(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const (
		history = orders + `CREATE TYPE state AS ENUM ('open'); CREATE TABLE carts (id int PRIMARY KEY, s state);
			CREATE TABLE events (year int PRIMARY KEY, v int) PARTITION BY LIST (year);
			CREATE TABLE old PARTITION OF events FOR VALUES IN (1); CREATE TABLE loaded (year int PRIMARY KEY, v int);
			CREATE PUBLICATION shop FOR TABLE orders, events;`
		alone   = "-- +goose NO TRANSACTION\n"
		reorder = "CREATE TABLE e2 (v int, year int PRIMARY KEY); ALTER TABLE events ATTACH PARTITION e2 FOR VALUES IN (2);"
	)
	for _, c := range []struct {
		rule finding.Rule
		// The fix for faulty has these words, and followed does as they say.
		faulty, words string
		followed      []string
		// left is a rule above a note that the followed fix gets, and faulty did not.
		left finding.Rule
		vars map[string]string
	}{
		{rule: finding.TableRewritten, faulty: toCents, words: "Add a column and fill it with UPDATE",
			followed: []string{"ALTER TABLE orders ADD cents int; UPDATE orders SET cents = total * 100;"}},
		{rule: finding.ColumnRenamed, faulty: "ALTER TABLE orders RENAME total TO amount;", words: "Add the new column, fill it with UPDATE",
			followed: []string{"ALTER TABLE orders ADD amount int; UPDATE orders SET amount = total;"}},
		{rule: finding.TypeChanged, faulty: "ALTER TYPE state RENAME VALUE 'open' TO 'unpaid';", words: "Add a new label or type, and in a later deploy",
			followed: []string{"ALTER TYPE state ADD VALUE 'unpaid';", "UPDATE carts SET s = 'unpaid' WHERE s = 'open';"}},
		{rule: finding.ChildrenChanged, faulty: "ALTER TABLE events ATTACH PARTITION loaded FOR VALUES IN (2);", words: "PARTITION OF or INHERITS and fill it with INSERT",
			followed: []string{"CREATE TABLE e2 PARTITION OF events FOR VALUES IN (2); INSERT INTO e2 TABLE loaded;"}},
		{rule: finding.PublicationDropped, faulty: "DROP PUBLICATION shop; CREATE PUBLICATION shop FOR TABLE orders, events, carts;", words: "ALTER PUBLICATION instead",
			followed: []string{"ALTER PUBLICATION shop ADD TABLE carts;"}},
		{rule: finding.CreateTableAs, faulty: "CREATE TABLE big AS TABLE orders;", words: "with a primary key, then fill it with INSERT",
			followed: []string{"CREATE TABLE big (id int PRIMARY KEY, total int); INSERT INTO big TABLE orders;"}},
		{rule: finding.VolatileDefault, faulty: "ALTER TABLE orders ADD r float DEFAULT random();", words: "without a default, set the default, then fill",
			followed: []string{"ALTER TABLE orders ADD r float; ALTER TABLE orders ALTER r SET DEFAULT random(); UPDATE orders SET r = DEFAULT;"}},
		{rule: finding.DetachConcurrently, faulty: alone + "ALTER TABLE events DETACH PARTITION old CONCURRENTLY;", words: "Detach without CONCURRENTLY",
			followed: []string{"ALTER TABLE events DETACH PARTITION old;"}},
		{rule: finding.OutsideTransaction, faulty: alone + "DROP TABLE carts;", words: "a file with no NO TRANSACTION",
			followed: []string{"DROP TABLE carts;"}},
		{rule: finding.ChildColumnsDiffer, faulty: reorder, words: "the parent's columns in the parent's order",
			followed: []string{"CREATE TABLE e2 (year int PRIMARY KEY, v int); ALTER TABLE events ATTACH PARTITION e2 FOR VALUES IN (2);"}},
		{rule: finding.ChildColumnsDiffer, faulty: reorder, words: "publish_via_partition_root",
			followed: []string{"ALTER PUBLICATION shop SET (publish_via_partition_root);", reorder}, left: finding.PublicationChanged},
		{rule: finding.MigrationFailed, faulty: "DO $$ BEGIN\nPERFORM 1;\nEND $$;", words: "StatementBegin above the statement, and -- +goose StatementEnd below",
			followed: []string{"-- +goose StatementBegin\nDO $$ BEGIN\nPERFORM 1;\nEND $$;\n-- +goose StatementEnd"}},
		{rule: finding.MigrationFailed, faulty: concurrently, words: "Put -- +goose NO TRANSACTION", followed: []string{alone + concurrently}},
		{rule: finding.VariableWithheld, faulty: "-- +goose ENVSUB ON\nSELECT '${A}';", words: "--var NAME=VALUE",
			followed: []string{"-- +goose ENVSUB ON\nSELECT '${A}';"}, vars: map[string]string{"A": "a"}},
		{rule: finding.AllowInvalid, faulty: "-- shapedrop:allow table-dropped\nDROP TABLE carts;", words: "-- shapedrop:allow RULE reason",
			followed: []string{"-- shapedrop:allow table-dropped unused\nDROP TABLE carts;"}},
		{rule: finding.AllowUnused, faulty: "-- shapedrop:allow table-dropped unused\nSELECT 1;\nDROP TABLE carts;", words: "move it above the statement",
			followed: []string{"SELECT 1;\n-- shapedrop:allow table-dropped unused\nDROP TABLE carts;"}},
	} {
		t.Run(string(c.rule), func(t *testing.T) {
			t.Parallel()
			before := after(t, history, c.faulty)
			require.Contains(t, only(t, before, c.rule).Fix, c.words)
			report := run(t, Options{Since: "1", Source: tool.Goose{Vars: c.vars}, Dir: folder(t, append([]string{history}, c.followed...)...)})
			for _, f := range report.Findings {
				old := slices.ContainsFunc(before.Findings, func(b finding.Finding) bool { return b.Rule == f.Rule })
				require.True(t, f.Rule != c.rule && (f.Severity == finding.Note || old || f.Rule == c.left), "%q", brief(report.Findings))
			}
		})
	}
}
