package check

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

func dumpFile(t *testing.T, text string) string {
	return filepath.Join(testutil.Dir(t, map[string]string{"dump_.sql": text}), "dump_.sql")
}

func TestBaseline(t *testing.T) {
	t.Parallel()
	db := deployed(t, orders+`INSERT INTO orders VALUES (1, 5);
		CREATE FUNCTION f() RETURNS text BEGIN ATOMIC SELECT CASE WHEN true THEN '\;' END; END;
		CREATE TABLE notes (body text); INSERT INTO notes VALUES (E'it''s; \\. -- \n');
		CREATE TABLE events (year int) PARTITION BY LIST (year); CREATE TABLE loose (year int);
		CREATE PUBLICATION shop FOR TABLE orders`)
	db.Admin.Exec("CREATE ROLE only_in_production; GRANT SELECT ON orders TO only_in_production; ALTER TABLE notes OWNER TO only_in_production")
	_, err := sql.Install(t.Context(), db.Admin.Pool, sql.InstallOptions{EventTriggers: true})
	require.NoError(t, err)
	dir := folder(t, "SELECT 'this history must not run'::int;",
		"ALTER TABLE events ATTACH PARTITION loose DEFAULT;\nALTER TABLE orders DROP CONSTRAINT orders_pkey;")

	for name, options := range map[string]Options{
		"schema only":           {Baseline: dumpFile(t, dump(t, db, "--schema-only")), Since: "1"},
		"clean and create":      {Baseline: dumpFile(t, dump(t, db, "--schema-only", "--clean", "--create")), Since: "1"},
		"without our schema":    {Baseline: dumpFile(t, dump(t, db, "--schema-only", "--exclude-schema=shapedrop")), DB: config(t, db.URL)},
		"the manual's recipe":   {Baseline: dumpFile(t, dump(t, db, "--schema-only")+dump(t, db, "--data-only", "--table=goose_db_version"))},
		"rows give the version": {Baseline: dumpFile(t, dump(t, db))},
	} {
		t.Run(name, func(t *testing.T) {
			if name != "the manual's recipe" {
				testutil.Slow(t)
			}
			options.Dir = dir
			report := run(t, options)
			require.Len(t, report.Findings, 3, "%v", report.Findings)
			require.Equal(t, "public.events", only(t, report, finding.ChildrenChanged).Table)
			require.Equal(t, 3, only(t, report, finding.NoReplicaIdentity).Line)
		})
	}

	report := run(t, Options{Dir: dir, Since: "1", Baseline: dumpFile(t, "\\restrict x\nSET from_the_future = 1;\n\\i other.sql\n")})
	require.Equal(t, []string{"dump:3 error could-not-analyse"}, brief(report.Findings))
	_, err = Run(t.Context(), Options{Dir: dir, Baseline: dumpFile(t, dump(t, db, "--format=custom"))})
	require.ErrorContains(t, err, "is not plain SQL")
}

func TestBaselineThatHasRunAPendingFileNeverPasses(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := deployed(t, "DROP TABLE IF EXISTS orders")
	baseline := dumpFile(t, dump(t, db))
	report := run(t, Options{Baseline: baseline, Since: "0", Dir: folder(t, "DROP TABLE IF EXISTS orders;")})
	require.Equal(t, []string{"1:1 error could-not-analyse"}, brief(report.Findings))
	require.Contains(t, report.Findings[0].Message, "dumped after 1_m.sql had run")

	behind := deployed(t, orders)
	db.Exec("INSERT INTO goose_db_version (version_id, is_applied) VALUES (2, true)")
	report = run(t, Options{Baseline: dumpFile(t, dump(t, db)), DB: config(t, behind.URL), Dir: folder(t, orders, "DROP TABLE IF EXISTS orders;")})
	require.Equal(t, []string{"2:1 error could-not-analyse"}, brief(report.Findings))
}

func TestBaselineOlderThanTheDatabase(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const second = `CREATE SCHEMA sales; CREATE TABLE sales.refunds (id int PRIMARY KEY);
		ALTER PUBLICATION shop ADD TABLE sales.refunds; ALTER PUBLICATION by_hand ADD TABLE orders; ALTER TABLE orders DROP total;`
	db := deployed(t, orders+"CREATE PUBLICATION shop FOR TABLE orders")
	baseline := dumpFile(t, dump(t, db))
	db.Exec("CREATE PUBLICATION by_hand;" + second + "INSERT INTO goose_db_version (version_id, is_applied) VALUES (2, true)")

	report := run(t, Options{Baseline: baseline, DB: config(t, db.URL), Dir: folder(t, orders, second, "DROP SCHEMA sales CASCADE;")})
	require.Equal(t, []string{"3:2 error table-dropped sales.refunds"}, brief(report.Findings), "%v", report.Findings)
}

func TestBaselineNewerThanTheDatabase(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const first = orders + "CREATE TABLE carts (id int PRIMARY KEY); CREATE PUBLICATION shop FOR TABLE orders;"
	const second = `CREATE TABLE refunds (id int PRIMARY KEY); ALTER PUBLICATION shop ADD TABLE refunds;
		ALTER TABLE orders RENAME total TO cents; ALTER TABLE orders REPLICA IDENTITY FULL, DROP CONSTRAINT orders_pkey;`
	db, branch := deployed(t, first+"ALTER PUBLICATION shop ADD TABLE carts"), deployed(t, first+second)
	branch.Exec("INSERT INTO goose_db_version (version_id, is_applied) VALUES (2, true)")

	report := run(t, Options{Baseline: dumpFile(t, dump(t, branch)), DB: config(t, db.URL), Since: "2", Dir: folder(t, first, second,
		"DELETE FROM orders;\nALTER TABLE orders ADD total int;\nDROP TABLE refunds;\nALTER TABLE carts REPLICA IDENTITY NOTHING;")})
	require.Equal(t, []string{"3:3 note column-added public.orders", "3:4 error table-dropped public.refunds",
		"3:5 error key-changed public.carts", "3:5 error no-replica-identity public.carts"}, brief(report.Findings), "%v", report.Findings)
}
