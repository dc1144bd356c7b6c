package conninfo

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A mistyped connection string often still parses, with its password in the
// host, the user, the database or a setting. pgx and the server repeat those in
// their errors, and a subscriber is stored under its host and database. So such
// a string is refused before it is used.

var (
	credentials = regexp.MustCompile(`(?i)://\S*@|\w\w:[^\s\\/]\S*@|(password|passwd|pwd|secret|token)\s*=|[?&][\w-]*(key|sig)=|whsec_`)
	// wholeString is narrower, since prose and paths may well have a colon, an @ or a "token =".
	wholeString = regexp.MustCompile(`(?i)://.*@|://\S*[?&]\S*=|\w:\S+@[\w.-]+(:\d+)?/\w+($|\?)|whsec_|` +
		`\b(host|server|dbname|user)\s*=.*\b(password|pwd)\s*=|^\s*(password|pwd)\s*=`)
	hostName    = regexp.MustCompile(`^[\pL\pN_.-]+$`)
	settingName = regexp.MustCompile(`^[\w.$]+$`)
)

// HoldsCredentials reports whether free text looks like a connection string or a
// URL with a secret in it.
func HoldsCredentials(text string) bool { return wholeString.MatchString(text) }

// withholdParameters keeps a server that refuses a parameter from repeating it.
// After an unescaped & or space, its name or value is the rest of a password.
func withholdParameters(config *pgx.ConnConfig) {
	next := config.OnPgError
	config.OnPgError = func(conn *pgconn.PgConn, err *pgconn.PgError) bool {
		// An invalid value, a syntax error, an invalid name or an unknown setting. PgBouncer
		// gives all its refusals one SQLSTATE, so only its words tell this one.
		refused := slices.Contains([]string{"22023", "42601", "42602", "42704"}, err.Code) ||
			strings.HasPrefix(err.Message, "unsupported startup parameter")
		// The process id is the last thing that a new connection is told.
		if refused && conn.PID() == 0 {
			err.Message = "the server refuses a parameter of the connection string, which is not shown since it may be part of a password"
			err.Detail, err.Hint = "", ""
		}
		return next(conn, err)
	}
}

func refuseMisplaced(address string, config *pgx.ConnConfig) error {
	// A name may have a delimiter in it if that is seen to be meant: by quotes, or
	// by percent-encoding, which keeps the name from appearing as it is.
	misplaced := func(name, delimiters string) bool {
		if strings.Contains(address, Quote(name)) {
			return credentials.MatchString(name)
		}
		return credentials.MatchString(name) || strings.ContainsAny(name, delimiters) && strings.Contains(address, name)
	}
	for name, value := range config.RuntimeParams {
		switch {
		case !settingName.MatchString(name):
			// A URL of another scheme reads as one key=value pair.
			return errMalformed
		case strings.Contains(name, "."), name == "options" && strings.HasPrefix(value, "-"):
			// A custom setting takes any value, so the server has no cause to repeat it.
		case name == "application_name" && !HoldsCredentials(value):
		case credentials.MatchString(value):
			return errMalformed
		case config.Password == "" && misplaced(value, "@"):
			// After user:123/word? the rest of a password passes for a query.
			return errMisplaced("query")
		}
	}
	for _, attempt := range attempts(config) {
		_, notNumeric := netip.ParseAddr(attempt.Host)
		if isSocket(attempt.Host) && misplaced(attempt.Host, "=") ||
			!isSocket(attempt.Host) && notNumeric != nil && !hostName.MatchString(attempt.Host) {
			return errMisplaced("host")
		}
	}
	switch {
	// With its colon encoded, user:password is all user.
	case misplaced(config.User, ":;=?&,|"), strings.Contains(config.User, ":") && config.Password == "" && !strings.Contains(address, Quote(config.User)):
		return errMisplaced("user")
	case misplaced(config.Database, ":;=@"):
		return errMisplaced("database")
	}
	return nil
}

func errMisplaced(part string) error {
	return fmt.Errorf("its %s seems to hold some other part of the string, which may be the password: "+
		"write postgres://user:password@host:5432/database?name=value&name=value, with special characters percent-encoded", part)
}
