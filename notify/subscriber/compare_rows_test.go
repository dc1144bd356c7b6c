package subscriber

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/testutil"
)

// Before each migration the copy is made wrong, which only a comparison can notice.
func TestOnlyListedChangesSkipTheComparison(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items+moods+`CREATE DOMAIN seven AS int DEFAULT 7; ALTER TABLE items ADD m mood, ADD s varchar(9), ADD spare int;`,
		seedItems, "TABLE items")
	for _, c := range []struct {
		migration string
		skips     bool
	}{
		{`ALTER TABLE items RENAME TO goods; ALTER TABLE goods RENAME note TO memo`, true},
		{`ALTER TABLE goods RENAME TO items`, true},
		{`ALTER TABLE items DROP spare`, true},
		{`ALTER TABLE items ADD a int`, true},

		{`ALTER TABLE items ADD b int DEFAULT 5`, false},
		{`ALTER TABLE items ADD c int DEFAULT 5; ALTER TABLE items ALTER c DROP DEFAULT`, false},
		{`ALTER TABLE items ADD d seven DEFAULT NULL`, false},
		{`ALTER TABLE items ALTER s TYPE varchar(20)`, false},
		{`ALTER TABLE items ALTER v DROP NOT NULL`, false},
		{`ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'`, false},
		{`ALTER TABLE items RENAME a TO t; ALTER TABLE items RENAME b TO a; ALTER TABLE items RENAME t TO b`, false},
		{`ALTER TABLE items DROP c, ALTER s TYPE text`, false},
		{`ALTER TABLE items RENAME b TO e; COMMIT; BEGIN; SELECT`, false},
	} {
		table := r.F.Value(`SELECT coalesce(to_regclass('items'), to_regclass('goods'))`)
		r.F.Exec(`UPDATE ` + table + ` SET v = -1 WHERE id = 1`)
		g := r.group(dropping)
		require.NoError(t, runHooked(t.Context(), g, c.migration))
		o := r.confirmWith(g)
		g.Close()
		require.Empty(t, o.unconfirmed, c.migration)
		table = r.F.Value(`SELECT coalesce(to_regclass('items'), to_regclass('goods'))`)
		require.Equal(t, c.skips, r.F.Value(`SELECT v FROM `+table+` WHERE id = 1`) == "-1", c.migration)
	}
	r.requireAgreement()
}

func TestWithoutARepairOnlyADropSkipsTheComparison(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items")
	// Both leave the right shape, and the wrong rows.
	for migration, byHand := range map[string]string{
		`ALTER TABLE items RENAME v TO w`: `ALTER TABLE items ADD w int NOT NULL DEFAULT 0, DROP v`,
		`ALTER TABLE items ADD x int`:     `ALTER TABLE items ADD x int DEFAULT 1`,
	} {
		r.exec(migration)
		r.F.Exec(byHand)
		require.Contains(t, r.confirm(looking).String(), "40 wrong", migration)
		r.resync("items")
		r.requireSettled(looking)
	}
	r.exec(`ALTER TABLE items DROP note`)
	r.F.Exec(`ALTER TABLE items DROP note; DELETE FROM items WHERE id = 1`)
	require.Equal(t, []string{"F columns items: passed"}, r.requireSettled(looking).confirmed)
}

func TestAResyncThatATriggerUndoesIsNoEvidence(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items")
	r.F.Exec(`CREATE FUNCTION cap() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v := least(NEW.v, 100); RETURN NEW; END';
		CREATE TRIGGER cap BEFORE UPDATE ON items FOR EACH ROW EXECUTE FUNCTION cap(); ALTER TABLE items ENABLE REPLICA TRIGGER cap`)
	require.NoError(t, r.up(repairing, `ALTER TABLE items ALTER v TYPE int USING v * 100`))
	o := r.confirm(repairing)
	require.Empty(t, o.confirmed)
	require.Contains(t, o.String(), "39 wrong")
}

func TestATableWithTwoFeedersKeepsTheOthersRows(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items")
	other := r.U.Cluster.NewDB(t)
	other.Exec(items + `INSERT INTO items VALUES (100, 1); CREATE PUBLICATION pub FOR TABLE items`)
	r.F.Subscribe(other, "pub", "")
	require.NoError(t, r.up(repairing, `ALTER TABLE items ADD w int DEFAULT 5`))
	r.requireSettled(repairing)

	r.F.Exec(`UPDATE items SET v = 0 WHERE id = 1`)
	require.NoError(t, r.up(repairing, `ALTER TABLE items ADD x int DEFAULT 5`))
	require.Contains(t, r.confirm(repairing).String(), "--repair could not, since that deletes rows")
	require.Equal(t, "41", r.F.Value(`SELECT count(*) FROM items`))
}

func TestAChangeOfColumnsDeletesNoRowUnasked(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := ends{both: keyed, publisher: twoRows}.start(t)
	r.F.Exec(`INSERT INTO t VALUES (3, 3)`)
	o, _ := r.deploy(repairing, `ALTER TABLE t ADD w int DEFAULT 1`)
	require.Contains(t, o.String(), "(or pass --repair --allow-drop), which deletes the extra ones")
	require.Equal(t, "3", r.F.Value(`SELECT count(*) FROM t`))
	r.requireSettled(dropping)
	r.requireSame(`TABLE t ORDER BY 1`)
}

func TestACopyThatIsSentNoTruncateKeepsItsRows(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := ends{both: keyed, publisher: twoRows, publish: `TABLE t WITH (publish = 'insert, update, delete')`}.start(t)
	r.U.Exec(`TRUNCATE t`)
	o, _ := r.deploy(dropping, `ALTER TABLE t ADD w int DEFAULT 1`)
	require.Empty(t, o.unconfirmed)
	require.Equal(t, "2", r.F.Value(`SELECT count(*) FROM t`))
}

func TestARepairDoesNotTakeItsOwnGuardsForLeftovers(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items+events, seedItems+seedEvents, viaRoot)
	var said string
	ctx := notify.WithProgress(t.Context(), func(message string) { said += message + "\n" })
	require.NoError(t, runHooked(ctx, r.group(repairing), `ALTER TABLE items ALTER v TYPE int USING -v; ALTER TABLE events ALTER v TYPE int USING -v`))
	require.Equal(t, 2, strings.Count(said, "copying the rows"))
	require.NotContains(t, said, "did not finish")
}
