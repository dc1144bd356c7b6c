package scratch

import (
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
)

const superuser = "postgres"

// URL connects to database as the superuser, and holds the password. It
// overrides those of the caller's PG* variables that were meant for another
// server and would break or alter a pgx connection to this one.
func (s *Server) URL(database string) string {
	query := url.Values{"sslmode": {"disable"}}
	// Only what is set gets overridden, since older clients and poolers refuse
	// a parameter that they do not know.
	for _, o := range []struct{ variable, parameter, value string }{
		{"PGOPTIONS", "options", ""},
		{"PGTARGETSESSIONATTRS", "target_session_attrs", "any"},
		{"PGCHANNELBINDING", "channel_binding", "disable"},
		{"PGREQUIREAUTH", "require_auth", "scram-sha-256"},
		{"PGSSLNEGOTIATION", "sslnegotiation", "postgres"},
		{"PGSSLROOTCERT", "sslrootcert", ""},
		{"PGSSLCERT", "sslcert", ""},
		{"PGSSLKEY", "sslkey", ""},
		{"PGSSLCERTMODE", "sslcertmode", "allow"},
	} {
		// The entry in pg_service.conf that PGSERVICE names can set any of them.
		if os.Getenv(o.variable) != "" || os.Getenv("PGSERVICE") != "" {
			query.Set(o.parameter, o.value)
		}
	}
	address := url.URL{Scheme: "postgres", User: url.UserPassword(superuser, s.password), Path: "/" + database}
	if port := strconv.Itoa(s.port); s.socket {
		query.Set("host", s.host())
		query.Set("port", port)
	} else {
		address.Host = net.JoinHostPort(s.host(), port)
	}
	// libpq does not decode a plus as a space.
	address.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	return address.String()
}
