package sql_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

func TestOurWarningsHaveTheirOwnSQLSTATE(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := triggered(t, items+"CREATE TABLE other ()")
	var codes []string
	config := db.Pool.Config().ConnConfig
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) { codes = append(codes, notice.Code) }
	conn, err := pgx.ConnectConfig(t.Context(), config)
	require.NoError(t, err)
	defer conn.Close(context.Background())

	db.Exec("SET LOCAL shapedrop.quiet = on; ALTER TABLE shapedrop.markers ADD CHECK (false)")
	run(t, conn, "DROP TABLE items")
	require.Equal(t, []string{"01SD1"}, codes, "from the capture")

	codes = nil
	db.Exec("REVOKE ALL ON FUNCTION shapedrop.capture_transaction FROM PUBLIC, app")
	run(t, conn, "DROP TABLE other")
	require.Equal(t, []string{"01SD1"}, codes, "from the event trigger")
}
