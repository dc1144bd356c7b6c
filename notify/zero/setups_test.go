//go:build tools && linux

package zero_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/realzero"
)

var grantsInFix = regexp.MustCompile(`run (GRANT USAGE ON SCHEMA [^\n]+)`)

// Two Zeros publish schema public. The target has its own app id and change database, and starts with no grants.
func TestSetUps(t *testing.T) {
	db := isolated(t)
	if db == nil {
		return
	}
	changeDB := testutil.NewDB(t)
	db.Exec(`CREATE TABLE items (id int PRIMARY KEY, v int); INSERT INTO items VALUES (1, 1)`)
	neighbour := realzero.Start(t, db, realzero.Options{Triggers: true})
	r := newRig(t, db, realzero.Options{Triggers: true, NoGrants: true, App: "shop", ChangeDB: changeDB})
	r.flags = append(r.flags, "--zero-app-id", "z=shop/0", "--zero-change-db", "z="+changeDB.URL)

	_, err := db.Pool.Exec(t.Context(), "CREATE TABLE denied ()")
	require.ErrorContains(t, err, "permission denied for schema shop_0")
	// A superuser installs as the database's owner, and so is stopped too.
	for _, url := range []string{db.URL, db.Admin.URL} {
		require.Contains(t, testutil.Start(t, "install", "--db", url).Exits(1).Output(),
			`run GRANT USAGE ON SCHEMA shop_0 TO app; GRANT SELECT, UPDATE ON shop_0."publishedSchema" TO app`+"\n")
	}
	for _, where := range []*testutil.DB{db, changeDB} {
		grants := grantsInFix.FindStringSubmatch(r.start(t, "doctor").Exits(4).Output())
		require.NotNil(t, grants)
		where.Admin.Exec(grants[1])
	}
	r.up(t, "ALTER TABLE items ADD c int", "--strict").Exits(0)
	r.requireEqual(t)

	r.mark("items")
	refused := func(says string, flags ...string) {
		t.Helper()
		output := testutil.Start(t, append([]string{"confirm", "--db", db.URL, "--repair", "--allow-reload"}, flags...)...).Exits(3).Output()
		require.Contains(t, output, says)
		require.NotContains(t, output, testutil.Password)
		require.Equal(t, "1", r.owed())
	}
	url, app, changes := "--zero=z="+r.zero.URL, "--zero-app-id=shop", "--zero-change-db="+changeDB.URL
	refused("only schemas shop_0, zero_0", url, "--zero-app-id=shop/1", changes)
	refused("pass its ZERO_CHANGE_DB as --zero-change-db", url, app)
	refused("did not read schema shop_0 of this database", "--zero=z="+neighbour.URL, app, changes)
	refused("the Zero of schema zero_0 replicates table public.items as well", url, app, changes)
	for change, says := range map[string]string{`"schemaVersion" = 29`: "upgrade Zero", `"schemaVersion" = 31, "minSafeVersion" = 31`: "upgrade shapedrop"} {
		db.Admin.Exec(`UPDATE shop_0."versionHistory" SET ` + change)
		refused(says, url, app, changes)
		db.Admin.Exec(`UPDATE shop_0."versionHistory" SET "schemaVersion" = 30, "minSafeVersion" = 1`)
	}
	setenv(t, "ZERO_ADMIN_PASSWORD_Z", "wrong")
	refused("401 Unauthorized: set ZERO_ADMIN_PASSWORD", url, app, changes)
	setenv(t, "ZERO_ADMIN_PASSWORD_Z", "")

	// A second name for the same Zero stands for another of its replicas, and shares its backfill.
	output := r.start(t, "confirm", append(mayReload, "--zero", "neighbour="+neighbour.URL,
		"--zero", "twin="+r.zero.URL, "--zero-app-id", "twin=shop", "--zero-change-db", "twin="+changeDB.URL)...).Exits(0).Output()
	require.Equal(t, 2, strings.Count(output, "having Zero take"), output)
	r.requireEqual(t)
	require.Equal(t, neighbour.Published(), neighbour.Replica())
}
