package powersync_test

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/powersync"
	"github.com/shapedrop/shapedrop/testutil/powersyncstandin"
)

// The copy shows each case's evidence to be the right one. It is right with nothing done only if
// the change is unaffected, and right at the moment that any change is confirmed.
func TestContractWhatEachChangeNeeds(t *testing.T) {
	t.Parallel()
	const (
		large = `CREATE TABLE items (id int PRIMARY KEY, body text); ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
			INSERT INTO items VALUES (1, repeat('a', 3000));`
		partition = `CREATE TABLE everything (id int PRIMARY KEY, qty int) PARTITION BY LIST (id);
			CREATE TABLE items PARTITION OF everything DEFAULT; INSERT INTO items VALUES (1, 10);`
	)
	for name, c := range map[string]struct{ given, change, want, why string }{
		"a nullable column": {"", `ALTER TABLE items ADD extra text`, powersync.Unaffected, ""},
		"a longer limit":    {"", `ALTER TABLE items ALTER note TYPE text`, powersync.Unaffected, ""},

		"a rewrite":     {"", rewrite, powersync.Restreamed, ""},
		"a default":     {"", `ALTER TABLE items ADD extra int DEFAULT 1`, powersync.Restreamed, ""},
		"an enum label": {"", `ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'`, powersync.Restreamed, ""},
		"a large value": {
			large, `ALTER TABLE items ALTER body TYPE text USING repeat(md5(body), 9) || (body || body), ALTER body SET STORAGE EXTERNAL`,
			powersync.Restreamed, "",
		},
		"a rewrite of its parent": {partition, `ALTER TABLE everything ALTER qty TYPE int USING qty + 1`, powersync.Restreamed, ""},

		"a rewrite of the key": {"", rekey, powersync.Reprocessed, "part of what identifies a row"},
		"a rewrite under FULL": {items + `ALTER TABLE items REPLICA IDENTITY FULL`, rewrite, powersync.Reprocessed, "under REPLICA IDENTITY FULL"},
		"a rewrite beside a generated column": {
			items + `ALTER TABLE items ADD twice int GENERATED ALWAYS AS (id * 2) STORED`, rewrite, powersync.Reprocessed, "generated column twice",
		},
		"a rewrite of inherited rows": {
			items + `CREATE TABLE heirs (PRIMARY KEY (id)) INHERITS (items); INSERT INTO heirs VALUES (3, 30)`,
			rewrite, powersync.Reprocessed, "inherit from it",
		},
		"a dropped column":     {"", `ALTER TABLE items DROP qty`, powersync.Reprocessed, "column qty was dropped"},
		"a renamed column":     {"", `ALTER TABLE items RENAME qty TO n`, powersync.Reprocessed, "column qty was renamed"},
		"a drop":               {"", `DROP TABLE items`, powersync.Reprocessed, "dropped"},
		"a recreated table":    {"", `DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY)`, powersync.Reprocessed, "dropped"},
		"a rename":             {"", `ALTER TABLE items RENAME TO goods`, powersync.Reprocessed, "renamed"},
		"a rename to its name": {others, `ALTER TABLE others RENAME TO items`, powersync.Reprocessed, "renamed"},
		"unlogged writes": {
			"", `ALTER TABLE items SET UNLOGGED; DELETE FROM items WHERE id = 1; ALTER TABLE items SET LOGGED`, powersync.Reprocessed, "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig{Client: powersyncstandin.Either(t)}
			r.DB.Exec(cmp.Or(c.given, items))
			r.install("items").change(c.change)
			before, _ := r.Streams()

			outcome := r.confirm(looking)
			r.CatchUp()
			require.Equal(t, c.want == powersync.Unaffected, r.Right("items"), "with nothing done")
			require.Equal(t, c.want == powersync.Unaffected, outcome.Done, outcome.Trouble)
			if c.want == powersync.Reprocessed {
				require.False(t, r.confirm(repairing).Done)
				require.Regexp(t, c.why+".*--allow-reload", r.DB.Value("SELECT note FROM shapedrop.ledger"))
			}
			r.confirms(reloading, c.want)
			after, _ := r.Streams()
			require.Equal(t, c.want == powersync.Reprocessed, before.Slot != after.Slot, "whether it reprocessed")
		})
	}
}
