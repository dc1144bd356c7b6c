package link_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func only(t *testing.T, l link.Link) catalog.Subscription {
	t.Helper()
	subscriptions, err := l.Subscriptions(t.Context())
	require.NoError(t, err)
	require.Len(t, subscriptions, 1)
	return subscriptions[0]
}

func TestOnlyTheDirectPublisherMatches(t *testing.T) {
	n := testutil.NewTopology(t)
	n.Replicate(`CREATE TABLE t (id int PRIMARY KEY)`, "TABLE t")

	l := link.Link{Publisher: n.U.Pool, Subscriber: n.F.Pool}
	s := only(t, l)
	require.Equal(t, []string{"pub"}, s.Publications)
	require.Equal(t, n.F.Version() >= 16, s.Owned)
	tables, err := s.Tables(t.Context(), n.F.Pool)
	require.NoError(t, err)
	require.Equal(t, []catalog.Subscribed{{OID: tables[0].OID, Name: pg.Name{Schema: "public", Table: "t"}, Ready: true}}, tables)

	indirect := link.Link{Publisher: n.U.Pool, Subscriber: n.D.Pool}
	_, err = indirect.Subscriptions(t.Context())
	require.ErrorIs(t, err, link.ErrNoSubscription)

	// A slot of the same name fools the match, but not the fence, even with D's
	// real publisher far ahead.
	s = only(t, link.Link{Publisher: n.F.Pool, Subscriber: n.D.Pool})
	n.U.Exec(`SELECT pg_create_logical_replication_slot($1, 'pgoutput')`, s.Slot)
	for range 3 {
		n.F.Admin.Exec(`SELECT pg_logical_emit_message(true, 'test', ''), pg_switch_wal()`)
	}
	n.D.CatchUp(n.F)
	require.ErrorIs(t, indirect.CatchUp(t.Context(), time.Minute, only(t, indirect)), link.ErrNoSubscription)

	// Nor when the worker's position happens to lie between the fence and U's own.
	fence, err := indirect.Fence(t.Context())
	require.NoError(t, err)
	testutil.Eventually(t, "U to overtake F", func() bool {
		n.U.Admin.Exec(`SELECT pg_logical_emit_message(true, 'test', ''), pg_switch_wal()`)
		return n.U.Value(`SELECT pg_current_wal_insert_lsn() > $1::text::pg_lsn + 1e7`, n.F.Value(`SELECT pg_current_wal_insert_lsn()`)) == "t"
	})
	var behind *link.BehindError
	require.ErrorAs(t, indirect.Wait(t.Context(), only(t, indirect), fence, 50*time.Millisecond), &behind)
}

func TestFenceAndTrouble(t *testing.T) {
	ctx := t.Context()
	u, f := testutil.NewPair(t)
	u.Exec(`CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION pub FOR TABLE t`)
	f.Exec(`CREATE TABLE t (id int PRIMARY KEY)`)
	f.Subscribe(u, "pub", "")
	l := link.Link{Publisher: u.Pool, Subscriber: f.Pool}
	s := only(t, l)
	troubled := func(want string) {
		t.Helper()
		testutil.Eventually(t, want, func() bool {
			var behind *link.BehindError
			require.ErrorAs(t, l.CatchUp(ctx, 50*time.Millisecond, s), &behind)
			return strings.Contains(behind.Error(), want)
		})
	}

	u.Exec(`INSERT INTO t SELECT generate_series(1, 20000)`)
	require.NoError(t, l.CatchUp(ctx, time.Minute, s))
	require.Equal(t, "20000", f.Value(`SELECT count(*) FROM t`))

	holder := f.Conn()
	_, err := holder.Exec(ctx, `BEGIN; LOCK t; INSERT INTO t VALUES (0)`)
	require.NoError(t, err)
	u.Exec(`INSERT INTO t VALUES (0)`)
	troubled("waiting for a lock")

	_, err = holder.Exec(ctx, `COMMIT`)
	require.NoError(t, err)
	troubled("the subscriber's log")

	owner := f.SubscriptionOwner()
	owner.Exec("ALTER SUBSCRIPTION " + s.Ident() + " DISABLE")
	require.NoError(t, l.AwaitStop(ctx, s, time.Minute))
	troubled("it is disabled")

	f.Exec(`DELETE FROM t WHERE id = 0`)
	owner.Exec("ALTER SUBSCRIPTION " + s.Ident() + " ENABLE")
	require.NoError(t, l.CatchUp(ctx, time.Minute, s))
	require.Equal(t, u.Checksum("t"), f.Checksum("t"))
}
