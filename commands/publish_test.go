package commands_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestUpkeepAndRepairCarryNewTables(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	u, f := testutil.NewPair(t)
	u.Exec(`CREATE PUBLICATION app; CREATE PUBLICATION app_log WITH (publish = 'insert, truncate')`)
	f.Subscribe(u, "app, app_log", "")
	dir := testutil.Dir(t, map[string]string{"1_tables.sql": `-- +goose Up
CREATE TABLE orders (id int PRIMARY KEY, total int);
CREATE TABLE visits (page text);
INSERT INTO orders VALUES (1, 10);
`})
	out, err := exec.CommandContext(t.Context(), "shapedrop", "up", "--db", u.URL, "--dir", dir,
		"--publish", "app", "--publish-insert-only", "app_log", "--subscriber", f.SubscriptionOwner().URL, "--repair").CombinedOutput()
	require.NoError(t, err, "%s", out)

	u.Exec(`UPDATE orders SET total = 20; INSERT INTO visits VALUES ('home')`)
	f.CatchUp(u)
	require.Equal(t, "1|20|home", f.Admin.Value(`SELECT * FROM orders, visits`))
}
