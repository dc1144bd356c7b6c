package conninfo_test

import (
	"crypto/tls"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/commands/internal/conninfo"
	"github.com/shapedrop/shapedrop/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func TestAMistypedStringIsRefusedAndNotQuoted(t *testing.T) {
	for _, address := range []string{
		"ecto://app:x7q@db/shop?ssl=false", "jdbc:postgresql://db/shop?user=app&password=x7q", "POSTGRES://app:x7q@db/shop?a=b",
		" postgres://app:x7q@db/shop?a=b", `"postgres://app:x7q@db/shop?a=b"`, "postgres:/app:x7q@db/shop?a=b", "app:x7q@db/shop?a=b",
		"DATABASE_URL=postgres://app:x7q@db/shop", "host=postgres://app:x7q@db/shop", "dbname='postgres://app:x7q@db/shop'",
		"postgres://db/shop&password=x7q", "postgres://db/shop;pass=x7q", "postgres://db/shop#password=x7q", "postgres://db&password=x7q",
		"postgres://db/shop%3Fpassword%3Dx7q", "postgres://db/shop:x7q", "postgres://db?password=x7q@y",
		"postgres://app;x7q@db/shop", "postgres://app%3Ax7q@db/shop", "postgres://app%3Ax7q%40db/shop", "postgres:///app:x7q@db/shop",
		"postgres://app/x7q@db/shop", "postgres://app:a@x7q@db/shop", "postgres://app:%40@a/x7q@db/shop", "postgres://app:1/x7q?a=b@db/shop",
		"postgres://db/shop,postgres:/app:x7q@db/shop", "postgres://db/shop?sslmode=require?password=x7q",
		"host=db;password=x7q", "host=db,password=x7q", "host=db dbname=shop&password=x7q", "host=db user=app:x7q",
		"host=db user= password=x7q", "host=db dbname= password=x7q", "host= password=x7q", "host=db search_path= password=x7q",
		"Server=db;Database=shop;Password=x7q", "host=db hostaddr=x7q", "host=db ssl_min_protocol_version=x7q",
	} {
		_, err := conninfo.Parse("--db", address)
		require.ErrorContains(t, err, "--db", address)
		require.NotContains(t, err.Error(), "x7q", address)
	}
}

func TestOddNamesAreKept(t *testing.T) {
	for address, want := range map[string]string{
		"postgres://me%40server:p%40ss@db/a%3Db":                                  "me@server db a=b",
		"postgres://db/shop?user=me@server&password=a@b":                          "me@server db shop",
		"postgres://IAM%3Ame:pw@[::1]/caf%C3%A9%20&%20bar":                        "IAM:me ::1 café & bar",
		"postgres://app:a?b#c=d@db_1.internal/shop?app.a=b@c":                     "app db_1.internal shop",
		"postgres://app@/shop?host=/cloudsql/project:zone:db":                     "app /cloudsql/project:zone:db shop",
		"host=db user='svc:deploy' dbname=shop application_name=ci:deploy@runner": "svc:deploy db shop",
		"host=/tmp/ws@2 user=me@server dbname='a=b' password=":                    "me@server /tmp/ws@2 a=b",
	} {
		config, err := conninfo.Parse("--db", address)
		require.NoError(t, err, address)
		require.Equal(t, want, fmt.Sprint(config.ConnConfig.User, " ", config.ConnConfig.Host, " ", config.ConnConfig.Database))
	}
}

func TestParametersOfLibpqAndPrisma(t *testing.T) {
	db := testutil.NewTLSDB(t)
	address, err := url.Parse(db.URL)
	require.NoError(t, err)
	root := address.Query().Get("sslrootcert")
	address.RawQuery = ""
	base := address.String()
	hostless := strings.Replace(base, address.Host, "", 1) + "?port=" + address.Port()

	// Each value is work_mem, or else a piece of the error.
	for address, want := range map[string]string{
		base + "?keepalives=1&keepalives_idle=30&gssencmode=disable&sslcompression=0&fallback_application_name=x": "4MB",
		base + "?load_balance_hosts=random&requiressl=1&requirepeer=postgres&client_encoding=auto&":               "4MB",
		base + "?schema=public&max_connection_lifetime=0&sslaccept=accept_invalid_certs&sslcert=missing.pem":      "4MB",
		base + "?sslmode=require&sslaccept=strict&sslcert=" + root:                                                "4MB",
		base + "?options=-c+work_mem=5MB":                "5MB",
		base + "?options=-c%20work_mem%3D6MB":            "6MB",
		base + "?work_mem=7MB":                           "7MB",
		hostless + "&hostaddr=127.0.0.1":                 "4MB",
		hostless + "&hostaddr=127.0.0.1&host=db.invalid": "4MB",
		hostless + "&hostaddr=127.0.0.1&host=db.invalid&sslmode=verify-full&sslrootcert=" + root: "db.invalid",
		base + "?sslmode=require&sslaccept=strict":                                               "unknown authority",
		base + "?gssencmode=require":                                                             "gssencmode=require is not supported",
		db.URL + "&sslcrl=revoked.crl":                                                           "sslcrl is not supported",
		base + "?sslidentity=me.p12":                                                             "sslidentity is not supported",
	} {
		require.Contains(t, workMem(t, address), want, address)
	}
}

func workMem(t *testing.T, address string) (value string) {
	config, err := conninfo.Parse("--db", address)
	if err != nil {
		return err.Error()
	}
	conn, err := pgx.ConnectConfig(t.Context(), config.ConnConfig)
	if err != nil {
		return err.Error()
	}
	defer conn.Close(t.Context())
	require.NoError(t, conn.QueryRow(t.Context(), "SHOW work_mem").Scan(&value))
	return value
}

func TestARefusedParameterIsNotRepeated(t *testing.T) {
	db := testutil.NewDB(t)
	for _, rest := range []string{"&x7q=cd", "&options=-c%20work_mem=4MB?password=x7q", "&options=x7q"} {
		got := workMem(t, db.URL+rest)
		require.Contains(t, got, "refuses a parameter")
		require.NotContains(t, got, "x7q")
	}
}

func TestProseIsNotTakenForCredentials(t *testing.T) {
	for text, want := range map[string]bool{
		"backfill set token = NULL": false, "reset password=NULL for SSO users": false, "requested by:bob@corp.com": false,
		"/var/build:7@2": false, "see https://example.com/ticket/7": false,
		"postgres://app:x7q y@db/shop": true, "app:x7q@db/shop": true, "host=db password=x7q": true, "http://db/p?auth=x7q": true,
	} {
		require.Equal(t, want, conninfo.HoldsCredentials(text), text)
	}
}

func TestAProtectionIsNotDropped(t *testing.T) {
	config, err := conninfo.Parse("--db", "host=db requiressl=1 ssl_min_protocol_version=TLSv1.3")
	require.NoError(t, err)
	require.EqualValues(t, tls.VersionTLS13, config.ConnConfig.TLSConfig.MinVersion)
	require.Empty(t, config.ConnConfig.Fallbacks, "there is no attempt in the clear")
}
