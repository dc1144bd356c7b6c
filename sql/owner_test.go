package sql_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

// login connects as a new member of a role.
func login(t *testing.T, db *testutil.DB, name, group string) *testutil.DB {
	name += "_" + db.Name
	db.Admin.Exec(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s' IN ROLE %s", name, testutil.Password, group))
	return testutil.Open(t, strings.Replace(db.URL, "//app:", "//"+name+":", 1))
}

func TestALoginInstallsForTheRoleThatItsRightComesFrom(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	for _, group := range []string{"app", "deployers"} {
		db := testutil.NewDB(t)
		if group != "app" {
			db.Admin.Exec("CREATE ROLE deployers; GRANT CREATE ON DATABASE " + db.Name + " TO deployers")
		}
		first, second := login(t, db, "first", group), login(t, db, "second", group)
		db.Exec(items)
		install(t, first, sql.InstallOptions{})
		require.Equal(t, group, inspect(t, second).Owner)
		db.Exec("DROP TABLE items")
		require.Equal(t, []string{"public.items dropped"}, capture(t, second))
	}
}

func TestALoginHandsTheSchemaToItsGroup(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	first, second := login(t, db, "first", "app"), login(t, db, "second", "app")
	db.Exec(items)
	first.Exec(sql.ScriptOfVersion1())
	_, err := sql.Install(t.Context(), second.Pool, sql.InstallOptions{})
	require.ErrorContains(t, err, "shapedrop install --owner")

	require.True(t, install(t, first, sql.InstallOptions{Owner: "app"}))
	require.Equal(t, whole, inspect(t, second))
	require.False(t, install(t, second, sql.InstallOptions{Owner: "second_" + db.Name}), "that would shut the others out")
	db.Admin.Exec("DROP ROLE first_" + db.Name) // which fails if it owns anything
	db.Exec("DROP TABLE items")
	require.Equal(t, []string{"public.items dropped"}, capture(t, second))
}
