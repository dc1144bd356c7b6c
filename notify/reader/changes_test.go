package reader_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/reader"
	"github.com/shapedrop/shapedrop/notify/restream"
	"github.com/shapedrop/shapedrop/notify/run"
)

const partitioned = `CREATE TABLE items (id int PRIMARY KEY, qty int) PARTITION BY RANGE (id);
	CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10);
	CREATE TABLE high PARTITION OF items FOR VALUES FROM (10) TO (20);
	INSERT INTO items VALUES (1, 10), (11, 20);`

// A root whose partitions are ignored has to speak for them.
const ignoredPartitions = `INSERT INTO shapedrop.ignored_tables (table_name) VALUES ('low'), ('high');`

// Each change ends in one of three ways, and a real copy shows that it is the right one:
//
//	unaffected  the copy is right with nothing done
//	delivered   it is wrong without a restream, and right after one
//	owed        it is wrong even after one
func TestWhatEachChangeNeeds(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ given, change, want, why string }{
		"a nullable column":           {"", `ALTER TABLE items ADD extra text;`, reader.Unaffected, ""},
		"a default for later rows":    {"", `ALTER TABLE items ADD extra text, ALTER extra SET DEFAULT 'x';`, reader.Unaffected, ""},
		"NOT NULL":                    {"", `ALTER TABLE items ALTER id DROP DEFAULT, ALTER qty SET NOT NULL;`, reader.Unaffected, ""},
		"a longer limit":              {"", `ALTER TABLE items ALTER note TYPE text;`, reader.Unaffected, ""},
		"a nullable column on a root": {partitioned, `ALTER TABLE items ADD extra text;`, reader.Unaffected, ""},

		"a rewrite":                   {"", rewrite, reader.Delivered, ""},
		"a rewrite to the same type":  {"", `ALTER TABLE items ALTER qty TYPE int USING qty + 1;`, reader.Delivered, ""},
		"a longer limit with USING":   {"", `ALTER TABLE items ALTER note TYPE text USING upper(note);`, reader.Delivered, ""},
		"a default":                   {"", `ALTER TABLE items ADD extra int DEFAULT 1; ALTER TABLE items ALTER extra DROP DEFAULT;`, reader.Delivered, ""},
		"a volatile default":          {"", `ALTER TABLE items ADD extra float DEFAULT random();`, reader.Delivered, ""},
		"an enum label":               {"", `ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';`, reader.Delivered, ""},
		"a rewrite under FULL":        {items + `ALTER TABLE items REPLICA IDENTITY FULL;`, rewrite, reader.Delivered, ""},
		"a rewrite of a root":         {partitioned, rewrite, reader.Delivered, ""},
		"a default on a root":         {partitioned, ignoredPartitions + `ALTER TABLE items ADD extra int DEFAULT 1;`, reader.Delivered, ""},
		"a type that reads otherwise": {items + `ALTER TABLE items ADD net cidr DEFAULT '10.0.0.1/32';`, `ALTER TABLE items ALTER net TYPE inet;`, reader.Delivered, ""},
		"no longer generated": {
			`CREATE TABLE items (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);`,
			`INSERT INTO items VALUES (1); ALTER TABLE items ALTER twice DROP EXPRESSION;`, reader.Delivered, "",
		},

		"a rewrite of the key": {"", `ALTER TABLE items ALTER id TYPE int USING id + 100;`, "owed", "part of what identifies a row"},
		"a label in the key": {
			`CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN temper AS mood; CREATE TABLE items (id temper PRIMARY KEY); INSERT INTO items VALUES ('sad');`,
			`ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';`, "owed", "part of what identifies a row",
		},
		"a rewrite of a root's key": {
			`CREATE TABLE items (id int, area int, PRIMARY KEY (id, area)) PARTITION BY LIST (area);
			CREATE TABLE low PARTITION OF items DEFAULT; INSERT INTO items VALUES (1, 1);`,
			ignoredPartitions + `ALTER TABLE items ALTER id TYPE int USING id + 100;`, "owed", "part of what identifies a row",
		},
		"a dropped column":     {"", `ALTER TABLE items DROP note;`, "owed", "column note was dropped"},
		"a renamed column":     {"", `ALTER TABLE items RENAME note TO remark;`, "owed", "column note was renamed"},
		"a detached partition": {partitioned, `ALTER TABLE items DETACH PARTITION high;`, "owed", "public.high"},
		"unpublished writes": {
			"", `ALTER PUBLICATION pub DROP TABLE items; DELETE FROM items WHERE id = 1; ALTER PUBLICATION pub ADD TABLE items;`,
			"owed", "the way it is published changed",
		},
		"a recreated table": {"", `DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY); ALTER PUBLICATION pub ADD TABLE items;`, "owed", "dropped"},
	} {
		t.Run(name, func(t *testing.T) {
			db, feed := fed(t, cmp.Or(c.given, items)+publish)
			config := reader.Config{Slot: feed.Slot}
			outcome, err := confirm(t, open(t, db, config, reader.Options{}), c.change)
			catchUp(db, feed)
			require.Equal(t, c.want == reader.Unaffected, feed.Right(), "before any restream")
			require.Equal(t, c.want == reader.Unaffected, err == nil, outcome.Trouble)

			opened := open(t, db, config, repair)
			outcome, err = confirm(t, opened, "")
			if c.want != "owed" {
				require.NoError(t, err, outcome.Trouble)
				require.True(t, feed.Right())
				require.Contains(t, evidence(db), c.want)
				return
			}
			require.ErrorIs(t, err, run.ErrUnconfirmed)
			require.Contains(t, db.Value("SELECT note FROM shapedrop.ledger WHERE state = 'owed'"), c.why)
			require.Contains(t, outcome.Trouble, "shapedrop markers --waive "+feed.Slot+" public.")
			_, err = restream.Run(t.Context(), opened.Pool, oidOf(t, db, "items"), restream.Options{})
			require.NoError(t, err)
			catchUp(db, feed)
			require.False(t, feed.Right(), "a restream mends it after all")
			_, err = confirm(t, opened, "")
			require.ErrorIs(t, err, run.ErrUnconfirmed)
		})
	}
}
