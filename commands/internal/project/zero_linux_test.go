//go:build tools

package project_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/commands/internal/project"
	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
	"github.com/shapedrop/shapedrop/testutil/realzero"
)

func TestARealZeroIsRecognisedUnderAnotherAppID(t *testing.T) {
	testutil.Slow(t)
	if !realzero.Isolate(t) {
		return
	}
	db := testutil.NewDB(t)
	db.Exec("CREATE TABLE items (id int PRIMARY KEY)")
	realzero.Start(t, db, realzero.Options{App: "shop", Triggers: true})
	db.Await(`SELECT count(*) > 0 FROM pg_class WHERE relname = 'desires'`)

	found, err := project.ReadDatabase(t.Context(), db.Pool.Config().ConnConfig)

	require.NoError(t, err)
	require.Equal(t, []project.Program{{Name: "Zero", Rules: []sql.IgnoreRule{
		{Schema: "shop_0"}, {Schema: "shop_0/cdc"}, {Schema: "shop_0/cvr"}, {Schema: "shop"},
	}}}, found.Programs)
	require.Len(t, found.OtherSlots, 1)
	require.Equal(t, "zero", found.OtherSlots[0].Kind)
}
