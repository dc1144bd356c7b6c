package resync_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
	"github.com/shapedrop/shapedrop/testutil"
)

const other = `; CREATE TABLE o (id int PRIMARY KEY)`

// stick leaves the worker failing on t, in a transaction that also writes to o.
func (p *pair) stick() {
	p.f.Exec(`INSERT INTO t VALUES (21, 'in the way')`)
	p.u.Exec(`INSERT INTO o VALUES (1); INSERT INTO t VALUES (21, 'v21'); DELETE FROM t WHERE id = 1; INSERT INTO o VALUES (2)`)
}

func (p *pair) requireFlowing() {
	p.t.Helper()
	p.u.Exec(`INSERT INTO t VALUES (1000, 'later')`)
	p.requireEqual("t")
	p.requireEqual("o")
	p.requireClean()
}

// interrupt runs a resync of t, and cancels it at stage.
func (p *pair) interrupt(stage string) error {
	ctx, cancel := context.WithCancel(p.t.Context())
	defer cancel()
	_, err := resync.Run(ctx, config(p.u), config(p.operator), "public", "t", resync.Options{Progress: func(at resync.Progress) {
		if at.Stage == stage {
			cancel()
		}
	}})
	require.ErrorIs(p.t, err, context.Canceled)
	return err
}

func TestStuckWorkerIsFreed(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]setup{
		"plain":      {both: plain + other, publish: "TABLE t, o"},
		"partitions": {both: partitioned + other, publish: "TABLE t, o"},
		"root":       {both: partitioned + other, publish: "TABLE t, o WITH (publish_via_partition_root)"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if name != "plain" {
				testutil.Slow(t)
			}
			s.publisher = fill
			p := newPair(t, s)
			p.stick()

			dry := p.resync("t", resync.Options{DryRun: true})
			require.True(t, dry.Approximate)
			require.Equal(t, "+0 ~1 -1", changes(dry))
			require.Equal(t, "0", p.f.Value(`SELECT count(*) FROM o`), "a dry run freed the worker")

			require.Equal(t, "+0 ~1 -1", changes(p.resync("t", resync.Options{})))
			p.requireFlowing()
		})
	}
}

// A worker starts again from its origin, unless it has had the time to tell the
// publisher of a later position.
func TestDiscardedTransactionsAreNotSentAgain(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := newPair(t, setup{both: plain + other, publisher: fill, publish: "TABLE t, o"})
	p.stick()
	before := p.u.Value(`WITH discarded AS (INSERT INTO t VALUES (22, 'v22') RETURNING 1) SELECT pg_current_wal_insert_lsn() FROM discarded`)

	require.Equal(t, "+1 ~1 -1", changes(p.resync("t", resync.Options{})))
	require.Equal(t, "t", p.f.Admin.Value(`
		SELECT remote_lsn > $2::text::pg_lsn FROM pg_replication_origin_status
		JOIN pg_subscription ON external_id = 'pg_' || oid WHERE subname = $1`, p.subscription, before))
	p.requireFlowing()
}

func TestStuckInitialCopyIsFreed(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := newPair(t, setup{both: plain + other, publisher: fill, subscriber: `INSERT INTO t VALUES (5, 'old')`, publish: "TABLE o"})
	p.u.Exec(`ALTER PUBLICATION pub ADD TABLE t`)
	p.f.SubscriptionOwner().Exec(`ALTER SUBSCRIPTION ` + p.subscription + ` REFRESH PUBLICATION`)
	require.Equal(t, "+19 ~1 -0", changes(p.resync("t", resync.Options{})))
	p.requireFlowing()
}

func TestWorkerStuckElsewhereIsLeftAsItWas(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := newPair(t, setup{both: plain + other, publisher: fill, subscriber: `INSERT INTO o VALUES (1)`, publish: "TABLE t, o"})
	p.u.Exec(`INSERT INTO t VALUES (21, 'v21'); INSERT INTO o VALUES (1)`)
	_, err := p.try("t", resync.Options{Timeout: 3 * time.Second})
	require.ErrorContains(t, err, "is behind")
	p.requireClean()

	p.f.Exec(`DELETE FROM o`)
	p.requireFlowing()
}

func TestWorkerStuckOnTwoTables(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := newPair(t, setup{both: plain + other, publisher: fill, subscriber: `INSERT INTO o VALUES (3)`, publish: "TABLE t, o"})
	p.stick()
	p.u.Exec(`INSERT INTO t VALUES (22, 'v22'); INSERT INTO o VALUES (3)`)

	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() {
		_, err := resync.Run(ctx, config(p.u), config(p.operator), "public", "t", resync.Options{})
		failed <- err
	}()
	testutil.Eventually(t, "the worker to pass t and stop at o", func() bool { return p.f.Value(`SELECT count(*) FROM o`) == "3" })
	cancel()
	require.ErrorContains(t, <-failed, "some of its changes were set aside")

	require.Contains(t, p.resync("o", resync.Options{}).Warnings[0], "resync of public.t did not finish")
	require.Equal(t, "+1 ~1 -1", changes(p.resync("t", resync.Options{})))
	p.requireFlowing()
}

func TestInterruptionAfterADiscardStopsTheWorker(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := newPair(t, setup{both: plain + other, publisher: fill, publish: "TABLE t, o"})
	p.stick()
	require.ErrorContains(t, p.interrupt("applying"), "some of its changes were set aside")

	// Were this applied, the table would look healthy while it lacks changes.
	p.u.Exec(`INSERT INTO t VALUES (22, 'v22'); INSERT INTO o VALUES (3)`)
	require.True(t, p.resync("t", resync.Options{DryRun: true}).Approximate)
	require.Equal(t, "2", p.f.Value(`SELECT count(*) FROM o`))

	require.Equal(t, "+1 ~1 -1", changes(p.resync("t", resync.Options{})))
	p.requireFlowing()
}

func TestDisabledSubscriptionNeedsLeave(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := newPair(t, setup{both: plain + other, publisher: fill, publish: "TABLE t, o", options: "disable_on_error", since: 15})
	p.stick()
	if p.f.Version() < 16 {
		_, err := p.try("t", resync.Options{Enable: true})
		require.ErrorContains(t, err, "connect to the subscriber as its owner")
	}
	p.operator = p.f.SubscriptionOwner()
	_, err := p.try("t", resync.Options{})
	require.ErrorContains(t, err, "--enable")

	require.Equal(t, "+0 ~1 -1", changes(p.resync("t", resync.Options{Enable: true})))
	p.requireFlowing()
}

func TestDisableOnErrorIsSuspendedForTheCopy(t *testing.T) {
	t.Parallel()
	p := newPair(t, setup{both: plain + other, publisher: fill, publish: "TABLE t, o", options: "disable_on_error", since: 15})
	p.operator = p.f.SubscriptionOwner()
	p.operator.Exec(`COMMENT ON SUBSCRIPTION ` + p.subscription + ` IS 'it''s ours'`)
	p.f.Exec(drift)
	_ = p.interrupt("comparing")
	p.requireClean()

	counts := p.resync("t", resync.Options{Progress: func(at resync.Progress) {
		if at.Stage == "comparing" {
			// What wal_sender_timeout would do to a worker that we held.
			p.u.Exec(`UPDATE t SET v = 'meanwhile' WHERE id = 1`)
			p.u.Admin.Exec(`SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1`, p.subscription)
		}
	}})
	require.Equal(t, "+3 ~2 -1", changes(counts))
	p.requireFlowing()
	require.Equal(t, "it's ours", p.f.Value(`SELECT obj_description(oid, 'pg_subscription') FROM pg_subscription WHERE subname = $1`, p.subscription))
}

func TestOneResyncAtATime(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	p := newPair(t, setup{both: plain, publisher: fill})
	p.resync("t", resync.Options{Progress: func(at resync.Progress) {
		if at.Stage == "comparing" {
			_, err := p.try("t", resync.Options{Timeout: 50 * time.Millisecond})
			require.ErrorContains(t, err, "another resync is running")
		}
	}})
}
