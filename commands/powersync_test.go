package commands_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/powersyncstandin"
)

// newPowerSyncShop returns a shop with the PowerSync stand-in on it, and no Electric. shapedrop is not installed.
func newPowerSyncShop(t *testing.T, db *testutil.DB, slotPrefix string) (*shop, *powersyncstandin.StandIn) {
	db.Exec(shopSchema)
	sync := powersyncstandin.Start(t, db)
	sync.Set(powersyncstandin.Controls{SlotPrefix: slotPrefix})
	sync.Sync("items")
	s := &shop{t: t, db: db, dir: t.TempDir()}
	s.env = []string{"SHAPEDROP_DB=" + db.URL, "SHAPEDROP_DIR=" + s.dir, "POWERSYNC_API_TOKEN=" + sync.Token}
	return s, sync
}

func TestPowerSyncIsLookedAtThenRestreamedThenReprocessed(t *testing.T) {
	t.Parallel()
	s, sync := newPowerSyncShop(t, testutil.NewDB(t), "")
	s.env = append(s.env, "SHAPEDROP_POWERSYNC=mobile="+sync.URL)

	s.migration(shopChanges["rewrite"].sql)
	require.Contains(t, s.run(0, "up", "--dry-run", "--repair"), "restreams public.items")
	require.Regexp(t, "needs a restream.*shapedrop confirm.* --repair", s.run(3, "up"))
	require.False(t, sync.Right("items"))
	s.run(0, "confirm", "--repair")
	require.True(t, sync.Right("items"))

	s.migration("ALTER TABLE items DROP price; DROP TABLE others")
	require.Contains(t, s.run(0, "up", "--dry-run", "--repair", "--allow-reload"), "reloads public.items")
	require.Regexp(t, "all of its clients sync again: run shapedrop confirm.* --allow-reload", s.run(3, "up", "--repair"))

	// The reprocess outlives the run that asked for it.
	sync.Set(powersyncstandin.Controls{Holding: true})
	killed := s.start("confirm", "--repair", "--allow-reload")
	sync.Held()
	require.NoError(t, killed.Process.Kill())
	s.finish(killed, -1)
	s.unconfirmed("it is reprocessing", "confirm", "--repair", "--allow-reload")
	require.False(t, sync.Right("items"))
	sync.Set(powersyncstandin.Controls{})
	s.run(0, "confirm")
	require.True(t, sync.Right("items"))
	require.Equal(t, 1, sync.Reprocesses())
	require.Equal(t, "absent\nreprocessed\nrestreamed", s.evidence())
	s.run(0, "doctor")

	// Its publication carries updates and deletes, so Postgres refuses them on a table with no identity.
	require.Empty(t, s.db.Rows(`SELECT relname FROM pg_class c WHERE relnamespace = 'shapedrop'::regnamespace AND relkind = 'r'
		AND relpersistence = 'p' AND relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)`))
	s.run(0, "markers", "--forget", "mobile")
	s.run(0, "uninstall")
}

func TestPowerSyncsTokenComesFromAVariable(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	s, sync := newPowerSyncShop(t, testutil.NewDB(t), "")
	notify := []string{"notify", "others", "--powersync", "eu-1=" + sync.URL}

	s.env = append(s.env, "POWERSYNC_API_TOKEN=")
	require.Contains(t, s.run(2, notify...), "set POWERSYNC_API_TOKEN")
	s.env = append(s.env, "POWERSYNC_API_TOKEN=hunter2")
	said := s.run(3, notify...)
	require.Contains(t, said, "it refuses the token")
	require.NotContains(t, said, "hunter2")
	s.env = append(s.env, "POWERSYNC_API_TOKEN_EU_1="+sync.Token)
	s.run(0, notify...)
}

func TestAnInstallBesidePowerSyncIsRefusedOnlyWhereASubscriberMayBe(t *testing.T) {
	t.Parallel()
	const slot = "SELECT pg_create_logical_replication_slot"
	for name, c := range map[string]struct {
		prefix, setUp string
		named         bool
		refusal       string
	}{
		"alone":                    {},
		"beside another plugin":    {setUp: slot + "('feed', 'test_decoding')"},
		"with a prefix of its own": {prefix: "mobile_", refusal: "not known what reads slot mobile_1_"},
		"with that prefix, named":  {prefix: "mobile_", named: true},
		"beside an unknown slot":   {setUp: slot + "('powersync_copy', 'pgoutput')", named: true, refusal: "reads slot powersync_copy: name its reader"},
		"beside another of all":    {setUp: "CREATE PUBLICATION everything FOR ALL TABLES", named: true, refusal: "name each native subscriber"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, sync := newPowerSyncShop(t, testutil.NewDB(t), c.prefix)
			s.db.Admin.Exec(c.setUp)
			if s.migration("SELECT"); c.named {
				s.env = append(s.env, "SHAPEDROP_POWERSYNC="+sync.URL)
			}
			if doctor := s.run(4, "doctor"); c.refusal == "" {
				require.NotContains(t, doctor, "FOR ALL TABLES")
				s.run(0, "up")
			} else {
				require.Contains(t, doctor, "FOR ALL TABLES")
				require.Contains(t, s.run(1, "up"), c.refusal)
				require.Empty(t, s.db.Value("SELECT to_regnamespace('shapedrop')"))
			}
		})
	}
}

func TestAnInstallBesidePowerSyncIsRefusedIfAStandbyHasASlot(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewCluster(t, nil).NewDB(t)
	if db.Version() < 16 {
		t.Skip("needs Postgres 16")
	}
	s, _ := newPowerSyncShop(t, db, "")
	db.Admin.Exec("SELECT pg_create_physical_replication_slot('spare')")
	standby := db.Standby()
	for _, statement := range []string{"ALTER SYSTEM SET primary_slot_name = spare", "ALTER SYSTEM SET hot_standby_feedback = on",
		"ALTER SYSTEM SET wal_receiver_status_interval = 1", "SELECT pg_reload_conf()"} {
		standby.Admin.Exec(statement)
	}
	db.Await("SELECT xmin IS NOT NULL FROM pg_replication_slots WHERE slot_name = 'spare'")
	require.NotContains(t, s.run(4, "doctor"), "FOR ALL TABLES")

	// A slot on a standby waits for the primary to log its running transactions.
	go func() {
		_, _ = standby.Admin.Pool.Exec(t.Context(), "SELECT pg_create_logical_replication_slot('reports', 'pgoutput')")
	}()
	db.Admin.Await("SELECT catalog_xmin IS NOT NULL FROM pg_replication_slots, pg_log_standby_snapshot() WHERE slot_name = 'spare'")
	require.Contains(t, s.run(1, "install"), "reads slot spare")
}

func TestPowerSyncBesideASubscriberOfItsPublication(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db, replica := testutil.NewPair(t)
	s, sync := newPowerSyncShop(t, db, "")
	replica.Exec(shopSchema + "; TRUNCATE items, events")
	replica.Subscribe(db, "powersync", "")
	s.migration(shopChanges["rewrite"].sql)
	up := []string{"up", "--repair", "--powersync", sync.URL}

	require.Contains(t, s.run(1, up...), "with --subscriber if that is a native subscriber")
	s.run(0, append(up, "--subscriber", replica.SubscriptionOwner().URL)...)
	require.True(t, sync.Right("items"))
	require.Equal(t, db.Checksum("items"), replica.Admin.Checksum("items"))
}

func TestPowerSyncBesideElectric(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	sync := powersyncstandin.Start(t, db)
	s := newShopOn(t, db)
	s.env = append(s.env, "SHAPEDROP_POWERSYNC="+sync.URL, "POWERSYNC_API_TOKEN="+sync.Token)
	shape := s.electric.Subscribe("items")
	sync.Sync("items")
	s.migration(shopChanges["rewrite"].sql)

	s.run(0, "up", "--repair", "--allow-reload")
	require.False(t, s.electric.Has(shape))
	require.True(t, sync.Right("items"))
	// Electric has set REPLICA IDENTITY FULL.
	require.Equal(t, 1, sync.Reprocesses())

	// The decoy has left it able to follow the real table.
	db.Exec("UPDATE items SET price = 0 WHERE id = 1")
	sync.CatchUp()
	require.True(t, sync.Right("items"))
}
