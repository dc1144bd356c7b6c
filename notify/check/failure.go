package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/catalog"
)

var (
	missingRole      = regexp.MustCompile(`^role (".*") does not exist`)
	fromExtension    = regexp.MustCompile(`^(type|function|procedure|operator|access method|text search|collation|language|foreign-data) `)
	missingExtension = regexp.MustCompile(`^extension ".*" is not available|^could not open extension control file|^could not (access file|load library)`)
)

// failure reports an error from the scratch server. It is the migration's fault
// only if that is pending and the scratch server lacks nothing that it needs.
func (r *replay) failure(ctx context.Context, what string, err error, pending bool) finding.Finding {
	// The lines after the first are advice for a real deploy.
	message, _, _ := strings.Cut(err.Error(), "\n")
	remedy := ""
	if cause, ok := errors.AsType[*pgconn.PgError](err); ok {
		message, remedy = cause.Message, cmp.Or(r.remedyFor(cause), r.remedyForUnknown(ctx, cause))
	}
	message = r.conceal(message)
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

func (r *replay) remedyFor(cause *pgconn.PgError) string {
	role := missingRole.FindStringSubmatch(cause.Message)
	switch {
	case role != nil:
		return fmt.Sprintf("Put CREATE ROLE %s; in a file, and pass it with --setup.", r.conceal(role[1]))
	case missingExtension.MatchString(cause.Message):
		return "Install the extension for the Postgres that check starts (SHAPEDROP_PG_BINDIR chooses which), or name a server that has it with --scratch-db."
	case strings.HasPrefix(cause.Message, "required extension"):
		return "Put its CREATE EXTENSION in a file, and pass it with --setup."
	case strings.HasPrefix(cause.Message, "tablespace") && cause.Code == "42704":
		return "check creates no tablespace: name a server that has it with --scratch-db."
	case strings.Contains(cause.Hint, "max_locks_per_transaction"):
		return remedyForLocks
	case cause.Code == "42501": // insufficient_privilege
		return "If the real deploy has this right, give it to the role in --scratch-db, or grant it in a --setup file."
	}
	return ""
}

// remedyForUnknown is for a name that the real database may well know.
func (r *replay) remedyForUnknown(ctx context.Context, cause *pgconn.PgError) string {
	// undefined_object, undefined_function
	if !slices.Contains([]string{"42704", "42883"}, cause.Code) {
		return ""
	}
	if publication := strings.HasPrefix(cause.Message, "publication"); publication && r.live == nil {
		return "If the publication was made by hand, pass --db, or create it in a --setup file."
	} else if r.live == nil || !fromExtension.MatchString(cause.Message) {
		return ""
	}
	installed, err := catalog.ReadExtensions(ctx, r.conn)
	if lacking := without(r.live.Extensions, installed); err == nil && len(lacking) > 0 {
		return fmt.Sprintf("The database has %s, which no migration has created by now. If this needs one, "+
			"put its CREATE EXTENSION in a file, and pass it with --setup.", finding.Names("extension", lacking))
	}
	return ""
}
