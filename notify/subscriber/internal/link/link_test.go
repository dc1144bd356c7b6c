package link_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func only(t *testing.T, l link.Link) link.Subscription {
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
	tables, err := l.Tables(t.Context(), s)
	require.NoError(t, err)
	require.Equal(t, []link.Table{{OID: tables[0].OID, Schema: "public", Name: "t", Ready: true}}, tables)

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

	owner := link.Link{Publisher: u.Pool, Subscriber: f.SubscriptionOwner().Pool}
	require.NoError(t, owner.Disable(ctx, s))
	troubled("it is disabled")

	f.Exec(`DELETE FROM t WHERE id = 0`)
	require.NoError(t, owner.Enable(ctx, s))
	require.NoError(t, l.CatchUp(ctx, time.Minute, s))
	require.Equal(t, u.Checksum("t"), f.Checksum("t"))
}

func TestPublishedJoinsThePublications(t *testing.T) {
	u := testutil.NewDB(t)
	u.Exec(`
		CREATE TABLE t (id int PRIMARY KEY, a int, b int, g int GENERATED ALWAYS AS (a + 1) STORED);
		CREATE TABLE p (id int) PARTITION BY LIST (id);
		CREATE TABLE p1 PARTITION OF p DEFAULT;
		CREATE PUBLICATION leaves FOR TABLE t, p WITH (publish = 'insert');
		CREATE PUBLICATION root FOR TABLE p WITH (publish_via_partition_root)`)
	published := func(publications ...string) []link.Published {
		tables, err := link.Link{Publisher: u.Pool}.Published(t.Context(), link.Subscription{Publications: publications})
		require.NoError(t, err)
		for i := range tables {
			tables[i].OID = 0
		}
		return tables
	}
	require.Equal(t, []link.Published{
		{Schema: "public", Name: "p", Columns: []string{"id"}, Insert: true, Update: true, Delete: true, Truncate: true},
		{Schema: "public", Name: "t", Columns: []string{"id", "a", "b"}, Insert: true},
	}, published("leaves", "root"))

	if u.Version() < 15 {
		return
	}
	u.Exec(`
		CREATE PUBLICATION low FOR TABLE t (id, b) WHERE (id < 5);
		CREATE PUBLICATION high FOR TABLE t (id, b) WHERE (id > 9)`)
	both := published("low", "high")[0]
	require.Equal(t, []string{"id", "b"}, both.Columns)
	require.Equal(t, "((id < 5)) OR ((id > 9))", both.Filter)
	require.Empty(t, published("low", "leaves")[1].Filter)
}
