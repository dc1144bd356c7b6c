package check

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestRolesHaveTheirRealRights(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := deployed(t, "SELECT 1")
	named := strings.NewReplacer("@", db.Name+"_")
	// The history needs the owner's grant on the schema, which was made by hand.
	history := named.Replace(orders + `CREATE ROLE @plain; CREATE ROLE @gone;
		DO 'BEGIN CREATE ROLE "@In ""Block"""; END';
		DO 'BEGIN IF to_regrole(''@guarded'') IS NULL THEN CREATE ROLE @guarded; CREATE TABLE beside (); END IF; END';
		-- CREATE ROLE @owner was run by hand.
		SET ROLE @owner; CREATE TABLE owned (id int); RESET ROLE;`)
	db.Admin.Exec(named.Replace("CREATE ROLE @owner; GRANT CREATE ON SCHEMA public TO @owner;" + history +
		"ALTER TABLE orders OWNER TO @owner; GRANT @owner TO @plain; GRANT @guarded TO @plain WITH ADMIN OPTION; DROP ROLE @gone"))
	check := func(pending string) finding.Report {
		return throwaway(t, Options{DB: config(t, db.URL), Dir: folder(t, history, named.Replace(pending))})
	}
	require.Empty(t, check(`SET ROLE @plain; CREATE INDEX ON orders (total); GRANT @guarded TO "@In ""Block"""; RESET ROLE;
		TABLE beside; DROP ROLE "@In ""Block"""; CREATE ROLE "@In ""Block""";`).Findings)

	// Each of these fails on the real server too.
	for pending, fix := range map[string]string{
		"SET ROLE @guarded; CREATE INDEX ON orders (total);": "exists, but lacks this right in --db too",
		"GRANT SELECT ON orders TO @gone;":                   "has no such role",
		`DO 'BEGIN CREATE ROLE "@In ""Block"""; END';`:       "would be there by then",
	} {
		require.Contains(t, only(t, check(pending), finding.MigrationFailed).Fix, fix)
		_, err := db.Admin.Conn().Exec(t.Context(), named.Replace(pending))
		require.Error(t, err)
	}
}

func TestAdviceOnRolesWorksWhenFollowed(t *testing.T) {
	t.Parallel()
	db := deployed(t, orders)
	named := strings.NewReplacer("@", db.Name+"_")
	db.Admin.Exec(named.Replace(`CREATE ROLE "@By ""Hand"""`))
	check := func(setup, pending string) finding.Report {
		return run(t, Options{DB: config(t, db.URL), Dir: folder(t, orders, named.Replace(pending)),
			Setup: filepath.Join(testutil.Dir(t, map[string]string{"setup.sql": setup}), "setup.sql")})
	}

	const toNobody = `GRANT SELECT ON orders TO "@No ""one""";`
	require.Empty(t, check("", fixSQL(t, only(t, check("", toNobody), finding.MigrationFailed))+toNobody).Findings)

	again := only(t, check("", `CREATE ROLE "@By ""Hand""";`), finding.MigrationFailed)
	require.Contains(t, again.Message, "already exists")
	require.Empty(t, check("", fixSQL(t, again)).Findings)

	// The block's role was dropped with the scratch database, so it is missing again.
	const toSomebody = `GRANT SELECT ON orders TO "@By ""Hand""";`
	before, create, _ := strings.Cut(only(t, check("", toSomebody), finding.CouldNotAnalyse).Fix, " put ")
	require.Contains(t, before, "--db has the role")
	create, _, _ = strings.Cut(create, " in a file")
	require.Empty(t, check(create, toSomebody).Findings)
}

func TestTheHistoryShowsWhichRolesItCreates(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := deployed(t, "SELECT 1")
	named := strings.NewReplacer("@", db.Name+"_").Replace
	first := named("CREATE TABLE users (id int PRIMARY KEY, @reporting bool); GRANT SELECT ON users TO @early;")
	second := named(`DO 'BEGIN CREATE ROLE @reporting; END'; DO 'BEGIN EXECUTE ''CREATE ROLE '' || ''@computed''; END';
		DO 'BEGIN CREATE ROLE @early; EXCEPTION WHEN duplicate_object THEN NULL; END';`)
	db.Admin.Exec(named("CREATE ROLE @early;") + first + second + "INSERT INTO goose_db_version (version_id, is_applied) VALUES (2, true)")
	require.Empty(t, throwaway(t, Options{DB: config(t, db.URL), Dir: folder(t, first, second, "CREATE INDEX ON users (id);")}).Findings)
}

// It changes the working folder, so it cannot be parallel.
func TestACommandsBaseMayCreateRolesAndNeedPublications(t *testing.T) {
	testutil.Slow(t)
	t.Chdir(t.TempDir())
	for _, args := range []string{"init -q -b main", "-c user.name=a -c user.email=a@example.com -c commit.gpgsign=false commit -q --allow-empty -m base"} {
		require.NoError(t, exec.Command("git", strings.Fields(args)...).Run())
	}
	db := testutil.NewDB(t)
	base := orders + "CREATE ROLE " + db.Name + "_made; ALTER PUBLICATION by_hand ADD TABLE orders;"
	db.Admin.Exec("CREATE PUBLICATION by_hand;" + base)
	options := Options{DB: config(t, db.URL), GitBase: "main", Command: sqlCommand(base, "ALTER TABLE orders DROP total")}
	require.Equal(t, []string{".:0 error column-dropped public.orders"}, brief(throwaway(t, options).Findings))
}
