package check

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/notify/publish"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestDownHalves(t *testing.T) {
	t.Parallel()
	options := Options{Since: "1", Dir: folder(t, orders+"-- +goose Down\nDROP TABLE orders;",
		"ALTER TABLE orders ADD a int, ADD b int;\n-- +goose Down\nALTER TABLE orders DROP a;\n-- shapedrop:allow column-dropped it is new\nALTER TABLE orders DROP b;",
		"CREATE INDEX by_a ON orders (a);\n-- +goose Down\nDROP INDEX by_a;")}
	ups := []string{"2:2 note column-added public.orders", "2:2 note column-added public.orders"}
	require.Equal(t, ups, brief(run(t, options).Findings))

	// The index would be gone by then, were the halves not run last one first.
	options.Down = true
	report := run(t, options)
	require.Equal(t, append(ups, "2:4 error column-dropped public.orders"), brief(report.Findings))
	require.Equal(t, []string{"2:6 error column-dropped public.orders"}, brief(report.Accepted))
	require.True(t, report.Findings[2].Down)
	require.False(t, report.Findings[0].Down)

	options.Dir = folder(t, orders, "SELECT 1;\n-- +goose Down\nDROP TABLE ordrs;")
	require.Equal(t, []string{"2:4 error migration-failed"}, brief(run(t, options).Findings))
}

// check has an applier of its own, which must fail where up does, and only there.
func TestFailsWhereUpDoes(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const alone, recorded = "-- +goose NO TRANSACTION\n", "EXISTS (SELECT FROM goose_db_version WHERE version_id = 1)"
	for pending, fails := range map[string]bool{
		"SET LOCAL ROLE pg_monitor;":                                       true,
		"SET ROLE pg_monitor; RESET ROLE;":                                 false,
		"DROP TABLE goose_db_version;":                                     true,
		"SELECT 1 / (" + recorded + ")::int;":                              false,
		"SELECT set_config('search_path', '', false);":                     false,
		"SET TRANSACTION READ ONLY;":                                       true,
		"SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; DROP TABLE orders;": false,
		"ALTER SYSTEM RESET no_such.setting;":                              true,
		"CREATE DATABASE never;":                                           true,
		"COMMIT;\nVACUUM;":                                                 false,
		"DEALLOCATE ALL;":                                                  false,
		alone + "BEGIN;":                                                   true,
		alone + "SELECT 1; VACUUM;":                                        true,
		alone + "DISCARD ALL;":                                             false,
	} {
		t.Run(pending, func(t *testing.T) {
			t.Parallel()
			dir := folder(t, orders, pending, "CREATE TABLE later ();")
			up, err := migrate.Open(t.Context(), config(t, testutil.NewDB(t).Admin.URL), migrate.Options{FS: os.DirFS(dir)})
			require.NoError(t, err)
			defer up.Close()
			_, err = up.Up(t.Context())
			require.Equal(t, fails, err != nil, "up: %v", err)
			report := run(t, Options{Dir: dir, Since: "1"})
			require.Equal(t, fails, !report.Complete(), "%v", report.Findings)
		})
	}
}

func TestUpkeepNeedsItsPublication(t *testing.T) {
	t.Parallel()
	report := run(t, Options{Dir: folder(t, orders), Publish: &publish.Options{Publication: "by_hand"}})
	require.Contains(t, only(t, report, finding.CouldNotAnalyse).Fix, "pass --db")
}

func TestUpkeepTakesPart(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const history = orders + "CREATE TABLE carts (id int PRIMARY KEY); CREATE PUBLICATION shop FOR TABLE orders, carts;"
	for name, c := range map[string]struct {
		pending       string
		without, with []string
	}{
		"a table that is made again": {"DROP TABLE orders;\n" + orders,
			[]string{"2:2 error table-dropped public.orders", "2:3 error table-unpublished public.orders"},
			[]string{"2:2 error table-dropped public.orders"}},
		"a lost key": {"ALTER TABLE orders DROP CONSTRAINT orders_pkey;",
			[]string{"2:2 error key-changed public.orders", "2:2 error no-replica-identity public.orders"},
			[]string{"2:2 error key-changed public.orders", "2:2 error publication-changed public.orders"}},
		"a trial that starts over": {"ANALYZE orders;\nDO 'BEGIN ALTER TABLE carts SET UNLOGGED; END';",
			[]string{"2:2 note maintenance-command", "2:3 error migration-failed"},
			[]string{"2:2 note maintenance-command", "2:3 error publication-changed public.carts", "2:3 error table-unlogged public.carts"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := Options{Since: "1", Dir: folder(t, history, c.pending)}
			require.Equal(t, c.without, brief(run(t, options).Findings))
			options.Publish = &publish.Options{Publication: "shop"}
			require.Equal(t, c.with, brief(run(t, options).Findings))
		})
	}
}

func TestFaultsOfTheFileNameTheirFix(t *testing.T) {
	t.Parallel()
	for pending, fix := range map[string]string{
		"COPY orders FROM stdin;":                       "as INSERTs",
		"DO $$ BEGIN\nPERFORM 1;\nEND $$;":              "Put -- +goose StatementBegin above",
		"CREATE INDEX CONCURRENTLY ON orders (total);":  "Put -- +goose NO TRANSACTION",
		"SELECT 1; -- caf\xe9":                          "save it as UTF-8",
		"COMMENT ON TABLE orders IS 'caf\xe9 au lait';": "save it as UTF-8",
	} {
		f := only(t, after(t, orders, pending), finding.MigrationFailed)
		require.Equal(t, 2, f.Line)
		require.Contains(t, f.Fix, fix)
	}
}
