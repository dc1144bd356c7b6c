package subscriber

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMirrorFollowsAnUpgrade(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	r := newChain(t, items, seedItems, "ALL TABLES")
	// A new table brings a refresh, which also subscribes ours.
	require.NoError(t, r.up(repairing, `CREATE TABLE fresh (id int PRIMARY KEY)`))
	g := r.group(looking)
	require.NoError(t, pgx.BeginFunc(t.Context(), r.U.Pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), `
			ALTER TABLE shapedrop.targets ADD later int NOT NULL DEFAULT 1; UPDATE shapedrop.targets SET later = 2;
			CREATE TABLE shapedrop.extra (id int PRIMARY KEY); INSERT INTO shapedrop.extra VALUES (1)`)
		require.NoError(t, err)
		return g.Mirror(t.Context(), tx)
	}))
	r.U.Exec(`DELETE FROM items WHERE id = 1`)
	r.requireSettled(repairing)
	r.requireAgreement()
	require.Equal(t, "4", r.D.Admin.Value(`SELECT sum(later) FROM shapedrop.targets`))
}

func TestMirrorSparesAForwardersOwnInstall(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	n := testutil.NewTopology(t)
	_, err := sql.Install(t.Context(), n.F.Pool, sql.InstallOptions{})
	require.NoError(t, err)
	n.U.Admin.Exec(`CREATE PUBLICATION pub FOR ALL TABLES`)
	n.F.Subscribe(n.U, "pub", "")
	unnamed := n.S.Subscribe(n.U, "pub", "")

	g, err := groupOf([]string{n.U.URL, n.F.URL}, looking)
	require.NoError(t, err)
	defer g.Close()
	_, err = sql.Install(t.Context(), n.U.Pool, sql.InstallOptions{AllTables: true, BeforeCommit: g.Mirror})
	require.ErrorContains(t, err, "a shapedrop install of its own")
	require.Empty(t, n.U.Value(`SELECT to_regnamespace('shapedrop')`))

	slots, err := g.Unnamed(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{unnamed}, slots)
}
