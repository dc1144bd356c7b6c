//go:build tools && unix

package commands_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestRestreamThroughPgBouncer(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	db.Exec(`CREATE TABLE t (id int PRIMARY KEY, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
		INSERT INTO t SELECT g, repeat('x', 3000) FROM generate_series(1, 500) g`)
	db.Exec("SELECT pg_create_logical_replication_slot('copy', 'test_decoding')")
	address := pgbouncer(t, db)

	require.Contains(t, testutil.Start(t, "restream", "t", "--db", address).Exits(0).Output(), "public.t: 500 rows sent")

	require.Equal(t, "500", db.Value(`SELECT count(DISTINCT data) FROM pg_logical_slot_get_changes('copy', NULL, NULL) WHERE data LIKE 'table public.t:%xxx'''`))
	pooled := testutil.Open(t, address)
	for range 5 {
		require.Equal(t, "on|on|0", pooled.Value(`SELECT current_setting('enable_seqscan'), current_setting('row_security'), current_setting('lock_timeout')`),
			"no setting is left to the pooler's other clients")
	}
}
