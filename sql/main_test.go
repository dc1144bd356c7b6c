package sql_test

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

const items = "CREATE TABLE items (id int PRIMARY KEY, qty int); INSERT INTO items VALUES (1, 10), (2, 20);"

// installed returns a database that had setup in it when shapedrop was installed.
func installed(t testing.TB, setup string) *testutil.DB {
	t.Helper()
	db := testutil.NewDB(t)
	db.Exec(setup)
	install(t, db, sql.InstallOptions{})
	return db
}

func install(t testing.TB, db *testutil.DB, options sql.InstallOptions) (changed bool) {
	t.Helper()
	changed, err := sql.Install(t.Context(), db.Pool, options)
	require.NoError(t, err)
	return changed
}

// triggered is installed, with the event triggers.
func triggered(t testing.TB, setup string) *testutil.DB {
	t.Helper()
	db := installed(t, setup)
	install(t, db.Admin, sql.InstallOptions{EventTriggers: true})
	return db
}

// capture runs a full capture, and returns every marker in the database.
func capture(t testing.TB, db *testutil.DB) []string {
	t.Helper()
	_, err := sql.Capture(t.Context(), db.Pool, sql.CaptureOptions{Source: "test"})
	require.NoError(t, err)
	return db.Markers()
}

func run(t require.TestingT, conn *pgx.Conn, statements string) {
	_, err := conn.Exec(context.Background(), statements)
	require.NoError(t, err, statements)
}

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

func hint(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Hint
	}
	return ""
}

// strict opens a session in which a warning, such as a capture's that gave up, fails the test.
func strict(t *testing.T, db *testutil.DB) *pgx.Conn {
	config := db.Pool.Config().ConnConfig
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.SeverityUnlocalized == "WARNING" {
			t.Errorf("warning: %s", notice.Message)
		}
	}
	conn, err := pgx.ConnectConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}
