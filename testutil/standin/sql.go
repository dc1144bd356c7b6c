package standin

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	duplicateObject       = "42710"
	insufficientPrivilege = "42501"
	queryCanceled         = "57014"
	undefinedColumn       = "42703"
	undefinedFunction     = "42883"
	undefinedObject       = "42704"
	undefinedTable        = "42P01"
)

// sqlState is "" unless err came from Postgres.
func sqlState(err error) string {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		return failure.Code
	}
	return ""
}

func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// identifiers splits text at separator, by SQL's rules for quotes and case.
func identifiers(text string, separator rune) []string {
	var parts []string
	var part strings.Builder
	quoted, justClosed := false, false
	for _, r := range text {
		switch {
		case r == '"':
			if justClosed {
				part.WriteRune(r)
			}
			quoted = !quoted
		case quoted:
			part.WriteRune(r)
		case r == separator:
			parts = append(parts, part.String())
			part.Reset()
		default:
			part.WriteString(strings.ToLower(string(r)))
		}
		justClosed = r == '"' && !quoted
	}
	return append(parts, part.String())
}
