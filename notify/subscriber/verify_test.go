package subscriber

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/testutil"
)

// verify returns a line for each copy on each node.
func (r *rig) verify(options notify.VerifyOptions) (lines []string) {
	r.t.Helper()
	for _, target := range r.group(looking).Targets() {
		copies, err := target.(notify.Verifier).Verify(r.t.Context(), options)
		require.NoError(r.t, err)
		for _, c := range copies {
			lines = append(lines, fmt.Sprintf("%s %s %s %d %s", c.Target, c.Table, c.State, c.Differing, c.Note))
		}
	}
	return lines
}

func TestVerifyFindsTheHopThatDiffers(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newChain(t, items+events, seedItems+seedEvents, viaRoot)
	r.D.Exec(`DELETE FROM events WHERE id < 3`)
	require.Equal(t, []string{"F events equal 0 ", "F items equal 0 ", "D events differs 3 ", "D items equal 0 "}, r.verify(notify.VerifyOptions{}))
	require.Equal(t, []string{"F events equal 0 ", "D events differs 3 "}, r.verify(notify.VerifyOptions{Schema: "public", Table: "events_2"}))
}

func TestVerifyCallsNoStoppedCopyEqual(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items+events, seedItems, "TABLE items, events_1")
	r.F.SubscriptionOwner().Exec(`ALTER SUBSCRIPTION ` + r.subscription() + ` DISABLE`)
	r.F.Await(`SELECT pid IS NULL FROM pg_stat_subscription WHERE subname = $1`, r.subscription())
	r.U.Exec(`DELETE FROM items WHERE id = 1`)
	lines := r.verify(notify.VerifyOptions{})
	require.Regexp(t, "^F items differs 1 changes that have yet to arrive.*it is disabled", lines[0])
	require.Regexp(t, "^F events_1 unreadable 0 .*not following.*it is disabled", lines[1])
}

func TestVerifyLetsAnArchiveKeepItsRows(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items WITH (publish = 'insert, update')")
	r.U.Exec(`DELETE FROM items WHERE id > 10`)
	const kept = "30 rows that the publisher lacks are not counted, since deletes are not published"
	require.Equal(t, []string{"F items equal 0 " + kept}, r.verify(notify.VerifyOptions{}))
	r.F.Exec(`UPDATE items SET v = 0 WHERE id = 1`)
	require.Equal(t, []string{"F items differs 1 " + kept}, r.verify(notify.VerifyOptions{}))
}

func TestVerifyMissesNoCopy(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := ends{both: heirs, publisher: `INSERT INTO t1 VALUES (1)`}.start(t)
	r.F.Exec(`DELETE FROM t1`)
	require.Equal(t, []string{"F t equal 0 ", "F t1 differs 1 "}, r.verify(notify.VerifyOptions{Schema: "public", Table: "t"}))
	r.U.Exec(`ALTER PUBLICATION pub DROP TABLE t1`)
	require.Equal(t, []string{"F t1 unreadable 0 " + errAbandoned.Error(), "F t equal 0 "}, r.verify(notify.VerifyOptions{}))
}
