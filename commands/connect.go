package commands

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/sql"
)

// parseDB reads the connection string that was given for flag.
func parseDB(flag, address string) (*pgxpool.Config, error) {
	config, err := pgxpool.ParseConfig(address)
	if err != nil {
		// The parser's message quotes the string, and in a malformed one it
		// cannot be trusted to find the password. Only these causes are safe.
		for _, cause := range []string{"sslmode is invalid", "failed to configure TLS", "failed to read service", "invalid connect_timeout"} {
			if strings.Contains(err.Error(), cause) {
				return nil, usagef("%s: %s: check that setting, and any file that it names", flag, cause)
			}
		}
		return nil, usagef("%s is not a connection string: write postgres://user:password@host:5432/database, "+
			"with special characters percent-encoded", flag)
	}
	conn := config.ConnConfig
	// A password with an unescaped @ or / would be taken for a host or a
	// database, and be repeated in every error from then on.
	if strings.Contains(address, "://") && (strings.Contains(conn.Database, "@") || strings.Contains(conn.Host, "@")) &&
		!strings.Contains(address, "%40") {
		return nil, usagef("%s has an @ after the host: percent-encode the special characters of the password", flag)
	}
	// Prepared statements do not survive a pooler.
	conn.DefaultQueryExecMode = pgx.QueryExecModeExec
	conn.RuntimeParams["client_encoding"] = "UTF8"
	// Prisma's URLs carry these, which are no settings of Postgres's.
	for _, name := range []string{"schema", "pgbouncer", "connection_limit", "pool_timeout", "socket_timeout", "statement_cache_size"} {
		delete(conn.RuntimeParams, name)
	}
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "shapedrop"
	}
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = 10 * time.Second
	}
	sql.CancelOnServer(conn, 2*time.Second)
	return config, nil
}

// explainConnection puts a failure to connect in one line, with the next step.
func explainConnection(err error) error {
	failure, ok := errors.AsType[*pgconn.ConnectError](err)
	if !ok || exitCode(err) != exitFailed {
		return err
	}
	config := failure.Config
	// There is a line for each address and TLS mode that was tried.
	attempts := strings.Split(failure.Unwrap().Error(), "\n")
	cause, advice := attempts[len(attempts)-1], "check the host, port and sslmode, and that the server is running"
	if pgErr, ok := errors.AsType[*pgconn.PgError](failure); ok {
		cause, advice = pgErr.Message, "check the connection string"
		switch pgErr.Code {
		case "28P01", "28000":
			advice = "check the user and password"
		case "3D000":
			advice = "check the database's name"
		case "53300", "57P03":
			advice = "try again shortly"
		}
	} else if opErr, ok := errors.AsType[*net.OpError](failure); ok {
		cause = opErr.Err.Error()
	}
	explained := fmt.Sprintf("cannot connect to database %q at %s as %q: %s: %s",
		config.Database, net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))), config.User, cause, advice)
	// What was being done when the first connection was needed is of no interest.
	if message := err.Error(); !strings.HasSuffix(message, failure.Error()) || strings.Count(message, "\n") > len(attempts) {
		return errors.New(strings.ReplaceAll(message, failure.Error(), explained))
	}
	return errors.New(explained)
}
