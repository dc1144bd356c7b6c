package check

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// namesRole is namesPublication for roles.
var namesRole = regexp.MustCompile(`(?i)\balter\s+(?:role|user|group)\s+\S+\s+rename\s+to\s+(".*|\S+)`)

// addRoles gives the scratch server the real roles, ahead of any SQL that may name them.
func (r *replayer) addRoles(ctx context.Context) error {
	if r.live == nil {
		return nil
	}
	if err := r.scratch.AddRoles(ctx, r.conn, without(r.live.Roles, r.historyNames(namesRole))); err != nil {
		return fmt.Errorf("create the roles of --db on the scratch server: %w", err)
	}
	return nil
}

// roleRemedy is remedy for a missing role or right.
func (r *replayer) roleRemedy(cause *pgconn.PgError) string {
	from := func(routines ...string) bool { return slices.Contains(routines, cause.Routine) }
	switch {
	case cause.Code == pg.UndefinedObject && from("get_role_oid", "get_rolespec_tuple", "regrolein", "DropRole", "RenameRole"),
		// SET ROLE fails as a bad value for any setting does.
		cause.Code == pg.InvalidParameterValue && from("call_string_check_hook") && sqltext.Contains(r.failed.SQL, "role|authorization"):
		return fmt.Sprintf("Put CREATE ROLE %s; in a file, and pass it with --setup.", r.redact(quotedName(cause)))
	case cause.Code == pg.InsufficientPrivilege:
		return "If the real deploy has this right, give it to the role in --scratch-db, or grant it in a --setup file."
	}
	return ""
}

// quotedName returns the name that an error is about, with its quotes. Postgres gives
// a role's name only within the message. This is for advice, and decides nothing.
func quotedName(cause *pgconn.PgError) string {
	if first, last := strings.Index(cause.Message, `"`), strings.LastIndex(cause.Message, `"`); first < last {
		return cause.Message[first : last+1]
	}
	return "NAME"
}
