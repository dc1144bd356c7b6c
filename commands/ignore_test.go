package commands_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestAnIgnoredTableMayRejoinElectricsPublication(t *testing.T) {
	testutil.Slow(t)
	s := newShop(t)
	s.electric.Subscribe("items")
	s.electric.Subscribe("others")
	alter := "ALTER PUBLICATION electric_publication_" + s.db.Name
	dir := testutil.Dir(t, map[string]string{
		"1_rejoin.sql": "-- +goose Up\n" + alter + " DROP TABLE items, others;\n" + alter + " ADD TABLE items, others;",
	})

	s.run(0, "up", "--dir", dir, "--ignore-table", "others")

	require.Equal(t, []string{"public.items manual"}, s.db.Markers())
}
