package sql_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/sql"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestOwnSettings(t *testing.T) {
	testutil.Slow(t)
	t.Parallel()
	db := testutil.NewDB(t)
	settings := []struct{ name, theirs, ours string }{
		{"statement_timeout", "'1min'", "0"},
		{"lock_timeout", "'1min'", "0"},
		{"idle_session_timeout", "'1min'", "0"},
		{"idle_in_transaction_session_timeout", "'1min'", "0"},
		{"default_transaction_isolation", "serializable", "read committed"},
		{"standard_conforming_strings", "off", "on"},
		{"client_encoding", "LATIN1", "UTF8"},
		{"DateStyle", "German", "ISO, MDY"},
		{"quote_all_identifiers", "on", "off"},
		{"search_path", `"$user", pg_catalog, pg_catalogue`, `"$user", pg_catalogue`},
		{"TimeZone", "'Asia/Tokyo'", "Asia/Tokyo"},
		{"default_transaction_read_only", "on", "off"},
		{"transaction_timeout", "'1min'", "0"},
	}
	if db.Version() < 17 {
		settings = settings[:len(settings)-1]
	}
	for _, setting := range settings {
		db.Admin.Exec("ALTER ROLE app IN DATABASE " + db.Name + " SET " + setting.name + " = " + setting.theirs)
	}
	config := db.Pool.Config().ConnConfig
	config.RuntimeParams["DateStyle"] = "SQL"

	conn, err := pgx.ConnectConfig(t.Context(), sql.OwnSettings(config))
	require.NoError(t, err)
	defer conn.Close(t.Context())

	for _, setting := range settings {
		var value string
		require.NoError(t, conn.QueryRow(t.Context(), "SELECT current_setting($1)", setting.name).Scan(&value))
		require.Equal(t, setting.ours, value, setting.name)
	}
	require.Nil(t, config.AfterConnect, "the caller's config is left for migrations")
}
