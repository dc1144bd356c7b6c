package testutil_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func TestStandbyFollowsAndIsPromoted(t *testing.T) {
	primary := testutil.NewDB(t)
	standby := primary.Standby()
	primary.Exec("CREATE TABLE t AS SELECT 1 AS id")
	standby.AwaitReplay(primary)
	require.Equal(t, "1|t", standby.Value("SELECT id, pg_is_in_recovery() FROM t"))

	standby.Promote()
	standby.Exec("INSERT INTO t VALUES (2)")
	require.Equal(t, "2", standby.Value("SELECT count(*) FROM t"))
	require.Equal(t, "1", primary.Value("SELECT count(*) FROM t"))
}

func TestTLSIsRequired(t *testing.T) {
	db := testutil.NewTLSDB(t)
	require.Equal(t, "t", db.Value("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"))

	_, err := pgconn.Connect(t.Context(), strings.Replace(db.URL, "verify-full", "disable", 1))
	require.ErrorContains(t, err, "pg_hba.conf rejects")
}
