package check

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/testutil"
)

// deployed returns a real database in which history is version 1.
func deployed(t *testing.T, history string) *testutil.DB {
	db := testutil.NewDB(t)
	db.Exec(history + `;
		CREATE TABLE goose_db_version (id serial PRIMARY KEY, version_id bigint, is_applied boolean, tstamp timestamp DEFAULT now());
		INSERT INTO goose_db_version (version_id, is_applied) VALUES (0, true), (1, true), (2, true), (2, false)`)
	return db
}

func dump(t *testing.T, db *testutil.DB, flags ...string) string {
	t.Helper()
	out, err := exec.Command(filepath.Join(db.Cluster.BinDir(), "pg_dump"), append(flags, "--dbname", db.Admin.URL)...).Output()
	require.NoError(t, err)
	return string(out)
}

func TestRealDatabaseIsUnchanged(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := deployed(t, orders+"INSERT INTO orders VALUES (1, 5); CREATE PUBLICATION shop FOR TABLE orders")
	everything := func() string {
		return regexp.MustCompile(`(?m)^\\(un)?restrict .*`).ReplaceAllString(dump(t, db), "") + db.Value("SELECT 'orders'::regclass::oid")
	}
	before := everything()
	// As the superuser, so that nothing but check's own conduct protects it.
	report, err := Run(t.Context(), Options{DB: config(t, db.Admin.URL), Dir: folder(t, orders, "DROP TABLE orders; COMMIT;")})
	require.NoError(t, err)
	require.Equal(t, finding.Error, only(t, report, finding.TableDropped).Severity)
	require.Contains(t, before, "1\t5")
	require.Equal(t, before, everything())
}

func TestNamesWhoIsListening(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const history = orders + "CREATE TABLE shapes (id int PRIMARY KEY); CREATE TABLE private (id int);"
	db := deployed(t, history+`INSERT INTO orders SELECT generate_series(1, 1000); ANALYZE orders;
		CREATE PUBLICATION shop FOR TABLE orders;
		CREATE PUBLICATION electric_publication_eu FOR TABLE shapes; ALTER TABLE shapes REPLICA IDENTITY FULL`)
	db.Exec("SELECT pg_create_logical_replication_slot('warehouse', 'pgoutput')")
	db.Exec("SELECT pg_create_logical_replication_slot('electric_slot_eu', 'pgoutput')")
	options := Options{DB: config(t, db.URL), Dir: folder(t, history+"\nALTER PUBLICATION shop ADD TABLE private;",
		"DROP TABLE orders;\n"+orders+"ALTER TABLE shapes DROP CONSTRAINT shapes_pkey;\nDROP TABLE private;")}

	report := run(t, options)
	require.Equal(t, "the database is at version 1", report.Basis)
	require.Equal(t, []string{"2:2 error table-dropped public.orders", "2:3 error table-unpublished public.orders",
		"2:4 error key-changed public.shapes", "2:5 error table-dropped public.private"}, brief(report.Findings))
	var size int64
	require.NoError(t, db.Pool.QueryRow(t.Context(), "SELECT pg_relation_size('orders')").Scan(&size))
	reach := report.Findings[0].Reach
	require.GreaterOrEqual(t, *reach.Bytes, size)
	require.Equal(t, &finding.Reach{Publications: []string{"shop"}, Slots: []string{"electric_slot_eu", "warehouse"}, Electric: []string{"eu"},
		Bytes: reach.Bytes, Rows: new(int64(1000))}, reach)
	require.Equal(t, []string{"electric_publication_eu"}, report.Findings[2].Reach.Publications)
	require.Equal(t, []string{"eu"}, report.Findings[2].Reach.Electric)
	require.Equal(t, []string{"electric_slot_eu"}, report.Findings[2].Reach.Slots)

	t.Run("a locked table holds nothing up", func(t *testing.T) {
		holder := db.Conn()
		_, err := holder.Exec(t.Context(), "BEGIN; LOCK orders")
		require.NoError(t, err)
		require.Equal(t, size, *run(t, options).Findings[0].Reach.Bytes)
		require.NoError(t, holder.Close(t.Context()))
	})
}

func TestMirrorsEveryKindOfPublication(t *testing.T) {
	t.Parallel()
	const history = orders + `CREATE SCHEMA "App"; CREATE TABLE "App".a (id int PRIMARY KEY);`
	db := deployed(t, history)
	if db.Version() < 15 {
		t.Skip("needs Postgres 15")
	}
	db.Admin.Exec(`CREATE PUBLICATION "Some" FOR TABLE orders (id, total) WHERE (id > 0 AND 'it''s' <> '');
		CREATE PUBLICATION by_schema FOR TABLES IN SCHEMA "App"; CREATE PUBLICATION inserts FOR ALL TABLES WITH (publish = 'insert')`)
	report := run(t, Options{DB: config(t, db.URL), Dir: folder(t, history,
		"ALTER TABLE orders DROP COLUMN total CASCADE;\nCREATE TABLE \"App\".keyless (id int);\nCREATE TABLE keyless (id int);")})
	require.Equal(t, []string{"2:2 error column-dropped public.orders", "2:2 error publication-changed public.orders",
		"2:3 error no-replica-identity App.keyless"}, brief(report.Findings))
	require.Equal(t, []string{"Some", "inserts"}, report.Findings[0].Reach.Publications)
}

func TestMirrorsAPublishedSchemaThatIsEmpty(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const history = "CREATE SCHEMA sales;"
	db := deployed(t, history)
	if db.Version() < 15 {
		t.Skip("needs Postgres 15")
	}
	db.Admin.Exec("CREATE PUBLICATION by_schema FOR TABLES IN SCHEMA sales")
	report := run(t, Options{DB: config(t, db.URL), Dir: folder(t, history, "CREATE TABLE sales.keyless (id int);")})
	require.Equal(t, []string{"2:2 error no-replica-identity sales.keyless"}, brief(report.Findings))
}

func TestSaysWhenTheDatabaseReplicatesNothing(t *testing.T) {
	t.Parallel()
	db := deployed(t, orders)
	var said string
	options := Options{DB: config(t, db.URL), Dir: folder(t, orders), Progress: func(message string) { said = message }}
	run(t, options)
	require.Contains(t, said, "no publication and no slot")

	db.Exec("CREATE PUBLICATION shop FOR TABLE orders")
	said = ""
	run(t, options)
	require.Empty(t, said)
}

func TestScratchServerMustNotBeTheRealOne(t *testing.T) {
	t.Parallel()
	db, other := deployed(t, orders), testutil.NewDB(t)
	options := Options{DB: config(t, db.URL), ScratchDB: config(t, other.Admin.URL), Dir: folder(t, orders, "DROP TABLE orders;")}
	_, err := Run(t.Context(), options)
	require.ErrorIs(t, err, ErrSameCluster)

	db.Admin.Exec("REVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC")
	_, err = Run(t.Context(), options)
	require.ErrorIs(t, err, ErrSameCluster)
}

func TestReadsAStandbyWithFewRights(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := deployed(t, orders+"CREATE PUBLICATION shop FOR TABLE orders")
	db.Admin.Exec("CREATE ROLE ci LOGIN PASSWORD 'ci'; GRANT SELECT ON goose_db_version TO ci")
	standby, err := db.Cluster.StartStandby(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, standby.Stop()) })
	options := Options{DB: config(t, standby.URL(db.Name)), Dir: folder(t, orders, "DROP TABLE orders;")}
	options.DB.User, options.DB.Password = "ci", "ci"
	require.Equal(t, []string{"shop"}, only(t, run(t, options), finding.TableDropped).Reach.Publications)

	options.ScratchDB = config(t, db.Admin.URL)
	_, err = Run(t.Context(), options)
	require.ErrorIs(t, err, ErrSameCluster, "its primary is no scratch server")
}

func TestBorrowedServerIsLeftAsFound(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewCluster(t, nil).NewDB(t)
	db.Admin.Exec("ALTER ROLE app CREATEDB CREATEROLE; CREATE ROLE bystander")
	state := func() string {
		return db.Admin.Value(`SELECT ARRAY(SELECT (datname, datacl)::text FROM pg_database ORDER BY 1), ARRAY(SELECT r::text FROM pg_authid r ORDER BY 1),
			ARRAY(SELECT s::text FROM pg_db_role_setting s), ARRAY(SELECT m::text FROM pg_auth_members m), pg_read_file('postgresql.auto.conf')`)
	}
	before := state()
	commands := fmt.Sprintf(`-- +goose NO TRANSACTION
		ALTER SYSTEM SET work_mem = '5MB';
		CREATE DATABASE extra;
		SELECT 1; ALTER DATABASE %[1]s SET work_mem = '5MB';
		/* hidden */ DROP DATABASE %[1]s WITH (FORCE);
		REVOKE CONNECT ON DATABASE %[1]s FROM PUBLIC;
		ALTER ROLE bystander LOGIN; GRANT bystander TO app; DROP ROLE bystander;
		CREATE ROLE bystander;
		`, db.Name)
	dir := folder(t, commands+"CREATE ROLE reader; ALTER ROLE reader NOINHERIT;"+orders, commands+"GRANT SELECT ON orders TO reader;")
	for _, url := range []string{db.Admin.URL, db.URL} {
		report := run(t, Options{ScratchDB: config(t, url), Dir: dir, Since: "1"})
		require.Equal(t, []string{"2:3 warning alter-system", "2:4 warning database-command", "2:5 warning database-command",
			"2:6 warning database-command", "2:7 warning database-command"}, brief(report.Findings), "%v", report.Findings)
		require.Equal(t, before, state())
	}

	db.Admin.Exec("GRANT CONNECT ON DATABASE postgres TO bystander")
	before = state()
	report := run(t, Options{ScratchDB: config(t, db.Admin.URL), Since: "1", Dir: folder(t,
		orders+"CREATE ROLE a; CREATE ROLE c; ALTER ROLE c RENAME TO b; ALTER TABLE orders OWNER TO a;",
		"REASSIGN OWNED BY a TO b;\nDROP OWNED BY a;\nDROP OWNED BY b CASCADE;\nDROP OWNED BY a, bystander;")})
	require.Equal(t, []string{"2:4 error table-dropped public.orders", "2:5 error could-not-analyse"}, brief(report.Findings))
	require.Equal(t, before, state())
}

func TestHistoryMayRenameWhatTheDatabaseHas(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const history = orders + `CREATE ROLE old_name; ALTER ROLE old_name RENAME TO "New name";
		CREATE PUBLICATION store FOR TABLE orders; ALTER PUBLICATION store RENAME TO Shop;`
	db := deployed(t, "SELECT 1")
	db.Admin.Exec(history)
	report, err := Run(t.Context(), Options{DB: config(t, db.URL), Dir: folder(t, history, "DROP TABLE orders;")})
	require.NoError(t, err)
	require.Equal(t, []string{"2:2 error table-dropped public.orders"}, brief(report.Findings), "%v", report.Findings)
}

func TestMirrorsKeysThatWereMadeByHand(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	const history = "CREATE TABLE a (id int NOT NULL); CREATE UNIQUE INDEX a_id ON a (id); CREATE TABLE b (id int); CREATE TABLE c (id int);" +
		"CREATE TABLE d (id int); CREATE TABLE misfit ();"
	db := deployed(t, history+`CREATE PUBLICATION shop FOR TABLE a, b, c, d; ALTER TABLE a REPLICA IDENTITY USING INDEX a_id;
		ALTER TABLE b ALTER id SET NOT NULL; CREATE UNIQUE INDEX "By hand" ON b (id); ALTER TABLE b REPLICA IDENTITY USING INDEX "By hand";
		ALTER TABLE c ALTER id SET NOT NULL, ADD CONSTRAINT c_id UNIQUE (id); ALTER TABLE c REPLICA IDENTITY USING INDEX c_id;
		ALTER TABLE d ADD PRIMARY KEY (id); ALTER TABLE misfit ADD id int PRIMARY KEY`)
	report := run(t, Options{DB: config(t, db.URL), Dir: folder(t, history, "UPDATE b SET id = 1;\nDROP INDEX a_id;\n"+
		"ALTER TABLE c DROP CONSTRAINT IF EXISTS c_id;\nALTER TABLE d DROP CONSTRAINT IF EXISTS d_pkey;")})
	require.Equal(t, []string{"2:3 error key-changed public.a", "2:3 error no-replica-identity public.a",
		"2:4 error key-changed public.c", "2:4 error no-replica-identity public.c",
		"2:5 error key-changed public.d", "2:5 error no-replica-identity public.d"}, brief(report.Findings))

	db.Exec("INSERT INTO goose_db_version (version_id, is_applied) VALUES (2, true)")
	report = run(t, Options{DB: config(t, db.URL), Since: "1", Dir: folder(t, history, "ALTER TABLE d ADD PRIMARY KEY (id);")})
	require.True(t, report.Complete(), "a key that a pending file has made: %v", report.Findings)
}

func TestRolesMadeByHandAreMirrored(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := deployed(t, orders)
	db.Admin.Exec(`CREATE ROLE by_hand; CREATE ROLE "By ""Hand"""`)
	report, err := Run(t.Context(), Options{DB: config(t, db.URL), Dir: folder(t, orders, `GRANT SELECT ON orders TO by_hand, "By ""Hand""";`)})
	require.NoError(t, err)
	require.Empty(t, report.Findings)
	require.Len(t, report.Pending, 1)
}

func TestMirrorsAKeyInItsOwnOrder(t *testing.T) {
	t.Parallel()
	const history = "CREATE TABLE t (a int NOT NULL, b int NOT NULL);"
	db := deployed(t, history+"ALTER TABLE t ADD PRIMARY KEY (b, a); CREATE PUBLICATION shop FOR TABLE t")
	report := run(t, Options{DB: config(t, db.URL), Dir: folder(t, history, "ALTER TABLE t DROP CONSTRAINT t_pkey;")})
	require.Contains(t, only(t, report, finding.KeyChanged).Message, "had primary key (b, a)")
}
