// Package conninfo reads the connection strings that users give: libpq's URLs and
// key=value strings, and Prisma's URLs. None of its errors quotes the string,
// since in a malformed one nobody can tell which part is the password.
package conninfo

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/sql"
)

// Parse reads the connection string that was given for flag. The host, user and
// database of the result are safe to show and to store.
func Parse(flag, address string) (*pgxpool.Config, error) {
	config, err := parse(address)
	if err == nil {
		err = refuseMisplaced(address, config.ConnConfig)
	}
	if errors.Is(err, errMalformed) {
		return nil, fmt.Errorf("%s %w", flag, err)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	conn := config.ConnConfig
	// Prepared statements do not survive a pooler.
	conn.DefaultQueryExecMode = pgx.QueryExecModeExec
	// This is what migration files are written in.
	conn.RuntimeParams["client_encoding"] = "UTF8"
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "shapedrop")
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, 10*time.Second)
	sql.CancelOnServer(conn, 2*time.Second)
	withholdParameters(conn)
	return config, nil
}

var errMalformed = errors.New("is not a connection string: write postgres://user:password@host:5432/database, " +
	"with special characters percent-encoded")

func parse(address string) (*pgxpool.Config, error) {
	address = encodeOptions(address)
	config, err := pgxpool.ParseConfig(address)
	if asRoot, ok := prismaCertificate(address); err != nil && ok {
		address = asRoot
		config, err = pgxpool.ParseConfig(address)
	}
	if err == nil {
		if implied := impliedParameters(config.ConnConfig); len(implied) > 0 {
			config, err = pgxpool.ParseConfig(withParameters(address, implied))
		}
	}
	if err != nil {
		return nil, withoutString(err)
	}
	return config, applyClientParameters(config.ConnConfig)
}

// withoutString keeps of the parser's error only a cause that is known to be safe.
// pgx tells these causes apart in words alone, and any other counts as malformed.
func withoutString(err error) error {
	for _, cause := range []string{"sslmode is invalid", "failed to configure TLS", "failed to read service", "invalid connect_timeout"} {
		if strings.Contains(err.Error(), cause) {
			return fmt.Errorf("%s: check that setting, and any file that it names", cause)
		}
	}
	return errMalformed
}

// attempts lists each host and TLS mode that a connection may try, in order.
func attempts(config *pgx.ConnConfig) []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: config.Host, Port: config.Port, TLSConfig: config.TLSConfig}}, config.Fallbacks...)
}

func isSocket(host string) bool {
	network, _ := pgconn.NetworkAddress(host, 0)
	return network == "unix"
}
