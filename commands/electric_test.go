package commands_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/standin"
)

func TestElectricUpPurgesEveryShapeOnTheTable(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for name, change := range shopChanges {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			shapes := []*standin.Shape{
				s.electric.Subscribe(change.table),
				s.electric.Subscribe(change.table, "where", "id = 2"),
				s.electric.Subscribe(change.table, "columns", "id"),
			}
			other := s.electric.Subscribe("others")
			s.migration(change.sql)

			require.Contains(t, s.run(0, "up"), "witnessed")
			require.Equal(t, "witnessed", s.evidence())
			for _, shape := range shapes {
				require.False(t, s.electric.Has(shape))
			}
			require.True(t, s.electric.Has(other))
			require.Contains(t, s.run(0, "reconcile"), "no table has changed")
			require.Empty(t, s.db.Rows("SELECT FROM pg_publication_tables WHERE pubname = $1 AND schemaname = 'shapedrop'", s.electric.Publication))
			require.Empty(t, s.db.Rows("SELECT FROM shapedrop.notes WHERE value::text LIKE '%hush%'"))
		})
	}
}

// Each of these ends in a confirmation, and must not if nothing is purged.
func TestElectricThroughEveryCommand(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	rewrite := shopChanges["rewrite"].sql
	for name, command := range map[string]func(*shop) []string{
		"notify": func(*shop) []string { return []string{"notify", "items"} },
		"reconcile": func(s *shop) []string {
			s.db.Exec(rewrite)
			return []string{"reconcile"}
		},
		"confirm": func(s *shop) []string {
			s.db.Exec(rewrite + "; SELECT shapedrop.capture()")
			return []string{"confirm"}
		},
		"exec": func(s *shop) []string {
			s.migration("DROP TABLE items")
			return execAnotherTool
		},
		"down": func(s *shop) []string {
			s.migration("SELECT 1;\n-- +goose Down\nDROP TABLE items")
			s.run(0, "up")
			return []string{"down"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			shape := s.electric.Subscribe("items")
			s.run(0, command(s)...)
			require.Equal(t, "witnessed", s.evidence())
			require.False(t, s.electric.Has(shape))
		})
		t.Run(name+" purging nothing", func(t *testing.T) {
			s := newShop(t)
			s.electric.Subscribe("items")
			s.electric.SetDeaf(true)
			s.unconfirmed("still alive", command(s)...)
		})
	}
}

func TestElectricUnderTail(t *testing.T) {
	testutil.Slow(t)
	s := newShop(t)
	shape := s.electric.Subscribe("items")
	s.electric.SetDeaf(true)
	tail := s.start("tail")
	s.db.Exec(shopChanges["rewrite"].sql + "; SELECT shapedrop.capture()")
	s.awaitNote("still alive")
	require.Empty(t, s.evidence())

	s.electric.SetDeaf(false)
	s.db.Exec("SELECT shapedrop.notify('items')")
	testutil.Eventually(t, "both markers to be confirmed", func() bool {
		return s.db.Value("SELECT count(*) FROM shapedrop.ledger WHERE evidence = 'witnessed'") == "2"
	})
	require.False(t, s.electric.Has(shape))
	require.NoError(t, tail.Process.Kill())
	s.finish(tail, -1)
}

func TestElectricThatIsDown(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for _, table := range []string{"items", "others"} {
		t.Run(table, func(t *testing.T) {
			s := newShop(t)
			s.electric.Subscribe("items")
			s.electric.Stop()
			s.migration("DROP TABLE " + table)
			s.unconfirmed("cannot reach Electric", "up")
			require.Equal(t, "t", s.db.Value("SELECT to_regclass($1) IS NULL", table))
		})
	}
}

func TestElectricThatHangs(t *testing.T) {
	testutil.Slow(t)
	s := newShop(t)
	shape := s.electric.Subscribe("items")
	s.electric.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() })
	s.migration(shopChanges["rewrite"].sql)
	s.run(3, "up", "--confirm-timeout", "1s")
	s.electric.Intercept(nil)
	s.run(0, "confirm")
	require.False(t, s.electric.Has(shape))
}

func TestElectricKilledBetweenDecoyAndProof(t *testing.T) {
	testutil.Slow(t)
	s := newShop(t)
	shape := s.electric.Subscribe("items")
	s.electric.SetStalled(true)
	s.migration(shopChanges["rewrite"].sql)
	up := s.start("up")
	s.db.Await("SELECT EXISTS (SELECT FROM shapedrop.notes WHERE value ? 'sent')")
	require.NoError(t, up.Process.Kill())
	s.finish(up, -1)
	s.unconfirmed("to pass the decoy", "confirm")

	s.electric.SetStalled(false)
	s.run(0, "confirm")
	require.Equal(t, "witnessed", s.evidence())
	require.False(t, s.electric.Has(shape))
}

func TestElectricUnused(t *testing.T) {
	s := newShop(t)
	s.electric.Subscribe("others")
	s.migration("DROP TABLE events")
	require.Contains(t, s.run(0, "up", "--require", "witnessed"), "unused")
	require.Empty(t, s.electric.Relations())

	// A client subscribes while the migration runs, just ahead of its DROP.
	gate := s.db.Conn()
	_, err := gate.Exec(t.Context(), "SELECT pg_advisory_lock(1)")
	require.NoError(t, err)
	s.migration("SELECT pg_advisory_xact_lock(1);\nDROP TABLE items")
	up := s.start("up")
	testutil.Eventually(t, "the migration to wait", func() bool {
		return s.db.Value("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()") == "1"
	})
	shape := s.electric.Subscribe("items")
	require.NoError(t, gate.Close(t.Context()))
	require.Contains(t, s.finish(up, 0), "witnessed")
	require.False(t, s.electric.Has(shape))
}

func TestElectricRequireWitnessed(t *testing.T) {
	s := newShop(t)
	s.electric.Subscribe("items")
	s.db.Exec(shopChanges["recreate"].sql)
	require.Contains(t, s.run(3, "reconcile", "--require", "witnessed"), "no canary witnessed it")
	require.Contains(t, s.run(0, "confirm"), "consumed")
}

func TestElectricTwoInstances(t *testing.T) {
	testutil.Slow(t)
	s := newShop(t)
	// The one test with a stock stream id, since a slot's name is the cluster's.
	stock := standin.Start(t, s.db, standin.Options{})
	here, there := s.electric.Subscribe("items"), stock.Subscribe("items", "where", "id IN (1, 2)")
	s.env = append(s.env, "ELECTRIC_SECRET=wrong", "ELECTRIC_SECRET_EU_WEST="+standin.Secret, "ELECTRIC_SECRET_US="+standin.Secret)
	s.run(0, "markers", "--forget", s.electric.URL)
	s.migration("DROP TABLE items")
	markers := s.report(0, "up", "--electric", "eu-west="+s.electric.URL, "--electric", "us="+stock.URL,
		"--electric-stream-id", "eu-west="+s.db.Name, "--shape", "items?where=id IN (1, 2)")

	require.Len(t, markers, 1)
	require.Len(t, markers[0].Targets, 2)
	for _, standing := range markers[0].Targets {
		require.Equal(t, "witnessed", standing.Evidence)
	}
	require.False(t, s.electric.Has(here))
	require.False(t, stock.Has(there))
}

func TestElectricManyTables(t *testing.T) {
	testutil.Slow(t)
	const tables = 1200
	t.Parallel()
	s := newShopOn(t, testutil.NewDB(t))
	var names []string
	var shapes []*standin.Shape
	s.db.Exec(fmt.Sprintf("DO $$ BEGIN FOR i IN 1..%d LOOP EXECUTE format('CREATE TABLE t%%s (id int)', i); END LOOP; END $$", tables))
	for i := 1; i <= tables; i++ {
		if names = append(names, fmt.Sprint("t", i)); i%40 == 0 {
			shapes = append(shapes, s.electric.Subscribe(names[i-1]))
		}
	}
	s.migration("DROP TABLE " + strings.Join(names, ", "))
	require.Len(t, s.report(0, "up", "--electric-canaries", "10"), tables)
	require.Equal(t, "1170", s.db.Value("SELECT count(*) FROM shapedrop.ledger WHERE evidence = 'unused'"))
	for _, shape := range shapes {
		require.False(t, s.electric.Has(shape))
	}
}

func TestElectricBadUsage(t *testing.T) {
	testutil.Slow(t)
	s := newShop(t)
	for want, args := range map[string][]string{
		"must be like":          {"--electric", "localhost:3000"},
		"for which --electric":  {"--electric-slot", "nobody=slot"},
		"witnessed or consumed": {"--require", "proof"},
		"shape 1":               {"--shape", "items?secret=" + standin.Secret},
		"at least 1":            {"--electric-canaries", "0"},
	} {
		require.Contains(t, s.run(2, append([]string{"confirm"}, args...)...), want)
	}
	s.env = append(s.env, "ELECTRIC_SECRET=wrong")
	require.Contains(t, s.run(3, "notify", "items"), "set ELECTRIC_SECRET")
}
