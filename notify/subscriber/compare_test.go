package subscriber

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/testutil"
)

var advice = regexp.MustCompile(`(?:on the subscriber, run|run there): (.*;)`)

// follow runs the SQL that an outcome advises, one statement at a time.
func (r *rig) follow(o outcome) {
	r.t.Helper()
	match := advice.FindStringSubmatch(o.unconfirmed[0])
	require.NotNil(r.t, match, o.String())
	for statement := range strings.SplitSeq(match[1], "; ") {
		r.F.SubscriptionOwner().Exec(statement)
	}
}

func (r *rig) resync(table string) {
	_, err := Resync(r.t.Context(), r.U.Pool.Config().ConnConfig, r.F.SubscriptionOwner().Pool.Config().ConnConfig,
		"public", table, ResyncOptions{})
	require.NoError(r.t, err)
}

// Each of these leaves the subscriber wrong while its worker runs on.
func TestLookingNeverConfirmsAWrongCopy(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items+events, seedItems+seedEvents, viaRoot)
	for _, c := range []struct{ migration, byHand, want, resync string }{
		{`ALTER TABLE items ALTER v TYPE int USING v * 100`, "", "40 wrong", "items"},
		{`ALTER TABLE items ADD w int DEFAULT 5`, `ALTER TABLE items ADD w int`, "40 wrong", "items"},
		{`ALTER TABLE items RENAME w TO t; ALTER TABLE items RENAME v TO w; ALTER TABLE items RENAME t TO v; ALTER TABLE items ALTER v SET NOT NULL,
			ALTER w DROP NOT NULL`, "", "40 wrong", "items"},
		{`DROP TABLE items; ` + items, `ALTER TABLE items DROP w`, "40 extra", "items"},
		{`SELECT shapedrop.notify('items')`, `INSERT INTO items VALUES (99, 9)`, "1 extra", "items"},
		{`TRUNCATE events_1`, "", "10 extra", "events"},
	} {
		r.exec(c.migration)
		if c.byHand != "" {
			r.F.Exec(c.byHand)
		}
		before := rows(r.F, c.resync)
		o := r.confirm(looking)
		require.Contains(t, o.String(), c.want, c.migration)
		require.Contains(t, o.String(), `run shapedrop resync '"public"."`+c.resync+`"' --subscriber <URL of F>`)
		require.Equal(t, before, rows(r.F, c.resync))
		r.resync(c.resync)
		require.Contains(t, strings.Join(r.requireSettled(looking).confirmed, "\n"), ": compared")
	}
	r.requireAgreement()
}

func TestAdviceMendsTheSubscriber(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items+moods, seedItems+seedMoods, "ALL TABLES")
	for _, migration := range []string{
		`ALTER TABLE items ADD w int`,
		`ALTER TABLE items RENAME w TO x`,
		`ALTER TABLE items ALTER x TYPE bigint`,
		`ALTER TABLE items ALTER v DROP NOT NULL`,
		`ALTER TABLE items DROP note`,
		`ALTER TABLE items DROP CONSTRAINT items_pkey, ADD PRIMARY KEY (id, v)`,
		`ALTER TABLE items RENAME TO goods`,
		`ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'`,
		`ALTER TYPE mood ADD VALUE 'glad'`,
		`DROP TABLE people`,
		`CREATE TABLE fresh (id int PRIMARY KEY)`,
	} {
		r.exec(migration)
		before := r.F.Rows(shapes)
		o := r.confirm(looking)
		require.NotEmpty(t, o.unconfirmed, migration)
		require.Empty(t, o.confirmed, migration)
		require.Equal(t, before, r.F.Rows(shapes))
		r.follow(o)
		r.requireSettled(looking)
	}
	r.requireAgreement()
}

func TestLookingWaitsForTheCommit(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items+moods, seedItems, "TABLE items")
	r.F.Exec(`INSERT INTO items VALUES (41, 0)`)
	r.U.Exec(`INSERT INTO items VALUES (41, 1)`)
	r.exec(`ALTER TABLE items ALTER v DROP NOT NULL; DROP TABLE people`)
	r.F.Exec(`ALTER TABLE items ALTER v DROP NOT NULL`)
	o := r.confirm(looking)
	require.Empty(t, o.confirmed)
	require.Contains(t, o.String(), "its worker")

	r.F.Exec(`DELETE FROM items WHERE id = 41`)
	r.catchUp()
	require.ElementsMatch(t, []string{"F columns items: compared", "F dropped people: absent"}, r.requireSettled(looking).confirmed)
}

func TestACopyThatLeftTheSubscriptionIsNotAbsent(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items+moods, seedItems, "TABLE items, people")
	r.exec(`ALTER PUBLICATION pub DROP TABLE items`)
	require.Contains(t, r.confirm(dropping).String(), "no longer published")
	r.F.SubscriptionOwner().Exec(`ALTER SUBSCRIPTION ` + r.subscription() + ` REFRESH PUBLICATION`)
	require.Contains(t, r.confirm(dropping).String(), "keeps its old rows")
	r.F.Exec(`ALTER TABLE items RENAME TO archive`)
	require.Equal(t, []string{"F publication items: absent"}, r.requireSettled(looking).confirmed)
}

func TestAChainIsOnlyAsRightAsItsForwarder(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newChain(t, items, seedItems, "TABLE items")
	r.exec(`ALTER TABLE items ALTER v TYPE int USING -v`)
	o := r.confirm(looking)
	require.Empty(t, o.confirmed)
	require.Contains(t, o.String(), "D rewritten items: it is fed by F")

	r.resync("items")
	r.catchUp()
	r.D.Exec(`DELETE FROM items WHERE id = 1`)
	o = r.confirm(looking)
	require.Equal(t, []string{"F rewritten items: compared"}, o.confirmed)
	require.Contains(t, o.String(), "1 missing")

	// Without its forwarder, nothing says how D stands to the publisher.
	g, err := groupOf([]string{r.U.URL, r.D.URL}, looking)
	require.NoError(t, err)
	defer g.Close()
	_, err = g.Targets()[0].Purge(t.Context(), nil)
	require.ErrorContains(t, err, "from the top down")
}

func TestExamine(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, "", "ALL TABLES")
	examiner := r.group(repairing).Targets()[0].(notify.Examiner)
	require.Empty(t, examiner.Examine(t.Context()))

	r.U.Exec(`CREATE TABLE fresh (id int); ALTER TABLE fresh REPLICA IDENTITY FULL; INSERT INTO fresh VALUES (1)`)
	var problems []notify.Problem
	testutil.Eventually(t, "the worker to fail", func() bool {
		problems = examiner.Examine(t.Context())
		return len(problems) == 2
	})
	require.Contains(t, problems[0].Fix, `CREATE TABLE "public"."fresh" ("id" integer);`)
	require.Contains(t, problems[1].What, "is not applying changes")
	require.Empty(t, r.F.Value(`SELECT to_regclass('fresh')`))
}

func TestADefaultIsNeverShown(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items")
	r.exec(`ALTER TABLE items ADD token text DEFAULT 'hunter2'`)
	o := r.confirm(looking)
	require.Contains(t, o.String(), `ADD COLUMN IF NOT EXISTS "token" text; then, if its rows differ: shapedrop resync`)
	require.NotContains(t, o.String(), "hunter2")
}
