package commands_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// No Debezium reads the signal, so this shows only that the manual's SQL writes the one that it describes.
func TestTheManualsDebeziumSignal(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/webhooks.md")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```sql\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	require.Len(t, blocks, 2)
	db := testutil.NewDB(t)
	db.Exec(blocks[0][1])

	for range 2 {
		_, err = db.Pool.Exec(t.Context(), blocks[1][1], "a marker's id", "public", "orders")
		require.NoError(t, err)
	}

	require.Equal(t, []string{"a marker's id execute-snapshot"}, db.Rows("SELECT id || ' ' || type FROM debezium_signal"))
	require.JSONEq(t, `{"type": "incremental", "data-collections": ["public.orders"]}`, db.Value("SELECT data FROM debezium_signal"))
}
