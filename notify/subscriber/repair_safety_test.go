package subscriber

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestAFailedCastLeavesTheForwarderDecodable(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newChain(t, items, seedItems, "ALL TABLES")
	r.F.VacuumInPause()
	r.F.Exec(`CREATE DOMAIN size AS int CHECK (public.pause())`)
	r.U.Exec(`CREATE FUNCTION pause() RETURNS boolean LANGUAGE sql RETURN true; CREATE DOMAIN size AS int CHECK (public.pause())`)
	r.D.Exec(`CREATE DOMAIN size AS int`)

	r.exec(`ALTER TABLE items ALTER note TYPE size USING length(note)`)

	r.requireSettled(repairing)
	r.requireAgreement()
}

func TestARetypeLosesNoValueOfAnArchive(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items WITH (publish = 'insert')")
	r.U.Exec(`DELETE FROM items WHERE id > 9`)
	before := rows(r.F, "items")
	for _, migration := range []string{
		`ALTER TABLE items ALTER note TYPE int USING length(note)`,
		// It fits the publisher's rows, and would cut the archived ones short.
		`ALTER TABLE items ALTER note TYPE varchar(6)`,
	} {
		require.ErrorContains(t, r.up(dropping, migration), "would lose values")
		require.Equal(t, before, rows(r.F, "items"))
	}
	require.NoError(t, r.up(repairing, `ALTER TABLE items ALTER v TYPE bigint`))
	require.Equal(t, "bigint|40", r.F.Value(`SELECT pg_typeof(v), v FROM items WHERE id = 40`))

	r.exec(`ALTER TABLE items ALTER note TYPE int USING length(note)`)
	require.Contains(t, r.confirm(dropping).String(), "would lose values")
	require.Equal(t, before, rows(r.F, "items"))
}

func TestAWidenedColumnLosesNoValueOfAnArchive(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items WITH (publish = 'insert')")
	r.exec(`ALTER TABLE items ALTER v TYPE text; INSERT INTO items VALUES (41, 'many'); ALTER TABLE items ALTER v TYPE int USING id`)
	require.Contains(t, r.confirm(dropping).String(), "would lose values")
	require.Equal(t, "41", r.F.Value(`SELECT count(v) FROM items`))

	r.F.Exec(`UPDATE items SET v = id`)
	r.requireSettled(dropping)
	r.requireAgreement()
}

func TestADetachedPartitionOfAnArchiveKeepsItsRows(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, events, seedEvents, "ALL TABLES WITH (publish_via_partition_root, publish = 'insert')")
	r.U.Exec(`DELETE FROM events WHERE id < 5`)
	const detach = `ALTER TABLE events DETACH PARTITION events_1`
	require.ErrorContains(t, r.up(dropping, detach), "detach it and rename it")
	require.Equal(t, "10", r.F.Value(`SELECT count(*) FROM events_1`))

	r.exec(detach)
	require.Contains(t, r.confirm(dropping).String(), "detach it and rename it")
	r.F.Exec(detach + `; ALTER TABLE events_1 RENAME TO archived; ALTER INDEX events_1_pkey RENAME TO archived_pkey`)
	r.requireSettled(dropping)
	require.Equal(t, "10|5", r.F.Admin.Value(`SELECT count(*), (SELECT count(*) FROM events_1) FROM archived`))
}

func TestARecreatedTableEmptiesNoHeir(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items, seedItems, "TABLE items")
	r.F.Exec(`CREATE TABLE mine () INHERITS (items); INSERT INTO mine VALUES (99, 99)`)
	require.NoError(t, r.up(dropping, `DROP TABLE items; CREATE TABLE items (id int NOT NULL, v int PRIMARY KEY, note text);
		ALTER PUBLICATION pub ADD TABLE items`))
	r.requireSettled(dropping)
	require.Equal(t, "1", r.F.Value(`SELECT count(*) FROM mine`))
}

func TestRepairRefusesRowSecurityAndTwoWayReplication(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const rewrite = `ALTER TABLE items ALTER v TYPE bigint USING -v`
	r := newPair(t, items, seedItems, "TABLE items")
	before := rows(r.F, "items")
	r.U.Exec(`ALTER TABLE items ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY`)
	require.ErrorContains(t, r.up(repairing, rewrite), "BYPASSRLS")
	r.U.Exec(`ALTER TABLE items DISABLE ROW LEVEL SECURITY`)

	r.F.Exec(`CREATE PUBLICATION back FOR TABLE items`)
	r.U.Subscribe(r.F, "back", "copy_data = false")
	require.ErrorContains(t, r.up(repairing, rewrite), "replicates back to the publisher")
	require.Equal(t, before, rows(r.F, "items"))
	r.requireSettled(repairing)
	r.requireAgreement()
}

func TestRepairNeverDisablesASynchronousStandby(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	// No commit waits here, or a failure would be a hang.
	cluster := testutil.NewCluster(t, map[string]string{
		"synchronous_standby_names": `FIRST 1 (other, "The Replica")`, "synchronous_commit": "local",
	})
	require.NoError(t, cluster.AllowSubscriptions(t.Context()))
	r := &rig{t: t, U: cluster.NewDB(t)}
	_, r.F = testutil.NewPair(t)
	r.chain = []*testutil.DB{r.F}
	r.start(items, seedItems, "TABLE items")
	require.NoError(t, r.up(repairing, `ALTER TABLE items ADD w int`))

	name, owner := r.subscription(), r.F.SubscriptionOwner()
	owner.Exec(`ALTER SUBSCRIPTION ` + name + ` RENAME TO "the replica"`)
	require.ErrorContains(t, r.up(repairing, `ALTER TABLE items ADD x int`), "synchronous standby")

	// The connection string may give the worker another name than the subscription's.
	owner.Exec(`ALTER SUBSCRIPTION "the replica" RENAME TO ` + name)
	owner.Exec(r.F.Admin.Value(`SELECT format('ALTER SUBSCRIPTION %I CONNECTION %L', subname, subconninfo || '&application_name=other')
		FROM pg_subscription WHERE subname = $1`, name))
	testutil.Eventually(t, "the worker to reconnect", func() bool {
		return r.U.Admin.Value(`SELECT count(*) FROM pg_stat_replication WHERE application_name = 'other'`) == "1"
	})
	require.ErrorContains(t, r.up(repairing, `ALTER TABLE items ADD x int`), "synchronous standby")
	r.requireSettled(repairing)
	r.requireAgreement()
}

func TestAnotherPublishersStuckSubscriberIsLeftAlone(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newPair(t, items+moods, seedItems+seedMoods, "TABLE items, people")
	r.F.Exec(`INSERT INTO items VALUES (41, 0)`)
	r.U.Exec(`INSERT INTO items VALUES (41, 1)`)
	stranger := testutil.NewDB(t)
	// A worker that is ahead of the stranger would give itself away by that.
	for stranger.Value(`SELECT pg_current_wal_lsn() - $1::pg_lsn > 32e6`, r.U.Value(`SELECT pg_current_wal_lsn()`)) == "f" {
		stranger.Admin.Exec(`SELECT pg_logical_emit_message(true, 'test', ''), pg_switch_wal()`)
	}
	stranger.Exec(items + moods + `CREATE PUBLICATION pub FOR TABLE items, people`)
	stranger.Exec(`SELECT pg_create_logical_replication_slot($1::name, 'pgoutput')`, r.subscription())
	_, err := sql.Install(t.Context(), stranger.Pool, sql.InstallOptions{})
	require.NoError(t, err)
	require.NoError(t, notify.Ledger{DB: stranger.Pool}.Register(t.Context(), "F", false))
	stranger.Exec(`DROP TABLE people; SELECT shapedrop.capture()`)

	g, err := groupOf([]string{stranger.URL, r.F.SubscriptionOwner().URL}, dropping)
	require.NoError(t, err)
	defer g.Close()
	require.ErrorContains(t, g.nodes[0].repair(t.Context()), "direct publisher")
	_, err = Resync(t.Context(), g.publisher.Config().ConnConfig, g.nodes[0].db.Config().ConnConfig, "public", "items",
		ResyncOptions{Timeout: time.Minute})
	require.ErrorContains(t, err, "direct publisher")

	r.F.Exec(`DELETE FROM items WHERE id = 41`)
	r.requireAgreement()
}
