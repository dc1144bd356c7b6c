package check

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/commands/internal/check/finding"
)

var (
	missingRole      = regexp.MustCompile(`^role (".*") does not exist`)
	missingExtension = regexp.MustCompile(`^extension ".*" is not available|^could not open extension control file|^could not (access file|load library)`)
)

// failure reports an error from the scratch server. It is the migration's fault
// only if that is pending and the scratch server lacks nothing that it needs.
func failure(what string, err error, pending bool) finding.Finding {
	// The lines after the first are advice for a real deploy.
	message, _, _ := strings.Cut(err.Error(), "\n")
	remedy := ""
	if cause, ok := errors.AsType[*pgconn.PgError](err); ok {
		message, remedy = cause.Message, remedyFor(cause)
	}
	if pending && remedy == "" {
		return finding.New(finding.MigrationFailed, "%s fails: %s", what, message)
	}
	f := finding.New(finding.CouldNotAnalyse, "could not analyse: %s fails on the scratch server: %s", what, message)
	if remedy != "" {
		f.Fix = remedy
	}
	return f
}

const remedyForLocks = "Name a server with the real one's max_locks_per_transaction with --scratch-db, or skip the history with --baseline."

func remedyFor(cause *pgconn.PgError) string {
	role := missingRole.FindStringSubmatch(cause.Message)
	switch {
	case role != nil:
		return fmt.Sprintf("Put CREATE ROLE %s; in a file, and pass it with --setup.", role[1])
	case missingExtension.MatchString(cause.Message):
		return "Install the extension for the Postgres that check starts (SHAPEDROP_PG_BINDIR chooses which), or name a server that has it with --scratch-db."
	case strings.HasPrefix(cause.Message, "required extension"):
		return "Put its CREATE EXTENSION in a file, and pass it with --setup."
	case strings.Contains(cause.Hint, "max_locks_per_transaction"):
		return remedyForLocks
	case cause.Code == "42501": // insufficient_privilege
		return "If the real deploy has this right, give it to the role in --scratch-db, or grant it in a --setup file."
	}
	return ""
}
