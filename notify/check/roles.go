package check

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify/check/internal/scratchdb"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// With --db, a throwaway server gets the real roles in two steps. Those that the history
// takes for granted come before it, and those that it creates are left to it. After it, all
// of them get the rights that they really have. Which it creates is a guess from its text,
// which its errors correct.

// deployerStandIn has the deployer's rights, and unlike it is no superuser here.
const deployerStandIn = "shapedrop_deployer"

// hasRealRoles reports whether the scratch server gets the real roles. A borrowed one does
// not, since other databases share its roles.
func (r *replayer) hasRealRoles() bool { return r.live != nil && !r.scratch.Borrowed() }

// hasSameMigrations reports whether the deployed files are all that the real database has had.
func (r *replayer) hasSameMigrations() bool {
	return !r.pendingIsApplied() && len(r.plan.onlyInBaseline) == 0
}

// scripts returns the SQL of the setup script, the baseline and the files, in that order.
func (r *replayer) scripts(files []*migration) (scripts []string) {
	for _, script := range []*file{r.setup, r.baseline} {
		if script != nil {
			scripts = append(scripts, script.text)
		}
	}
	for _, m := range files {
		scripts = append(scripts, m.SQL)
	}
	return scripts
}

// mentions reports whether a name is a word of some SQL, even within a string or a comment.
func mentions(sql, name string) bool {
	sql, name = strings.ToLower(sql), strings.ToLower(strings.ReplaceAll(name, `"`, `""`))
	return strings.Contains(sql, name) && regexp.MustCompile(`(?:^|[^\pL\d_])`+regexp.QuoteMeta(name)+`(?:$|[^\pL\d_])`).MatchString(sql)
}

// addRoles creates the real roles that the history takes for granted, and has the migrations
// run as the one that deploys them.
func (r *replayer) addRoles(ctx context.Context) error {
	if !r.hasRealRoles() {
		return nil
	}
	created := r.historyRoles()
	roles := slices.DeleteFunc(slices.Clone(r.live.Roles), func(role string) bool {
		return !r.migratesAs(role) && slices.Contains(created, role) != slices.Contains(r.start.misjudged, role)
	})
	err := r.scratch.AddRoles(ctx, r.conn, roles)
	if err == nil && r.live.Deployer != "" {
		err = r.scratch.MigrateAs(ctx, r.conn, r.live.Deployer)
	}
	if err != nil {
		return fmt.Errorf("create the roles of --db on the scratch server: %w", err)
	}
	return nil
}

// migratesAs reports whether a role must be there from the start, whoever creates it.
func (r *replayer) migratesAs(role string) bool {
	return role == r.live.Deployer || role == r.scratch.Config.User
}

// historyRoles guesses which roles must not exist before the history runs: a DO block
// that found its role there would fail, or skip the grants that go with creating it.
func (r *replayer) historyRoles() []string {
	if r.start.withoutRoles {
		return r.live.Roles
	}
	// A baseline stands for some of the files, and which is not known until it is loaded.
	if r.baseline != nil {
		return nil
	}
	return without(scratchdb.CreatedRoles(strings.Join(r.scripts(r.plan.deployed), "\n;\n")), scratchdb.CreatedRoles(r.tool.Platform))
}

// noteMisjudgedRole has check start over if the history has failed for a real role that was
// wrongly there before it, or wrongly not. Each role gets one such chance.
func (r *replayer) noteMisjudgedRole(cause *pgconn.PgError) {
	role := r.missingRole(cause)
	if cause.Code == pg.DuplicateObject && (cause.Routine == "CreateRole" || cause.Routine == "RenameRole") {
		role = namedIn(cause)
	}
	if r.hasRealRoles() && !r.start.rolesMirrored && slices.Contains(r.live.Roles, role) && !r.migratesAs(role) && !slices.Contains(r.start.misjudged, role) {
		r.start.misjudged = append(r.start.misjudged, role)
		r.start.again = "the history shows whether it creates role " + display.Name(role) + ": starting over"
	}
}

// copyRights gives what exists so far its real rights. With exact, it also takes away
// those that the real database lacks.
func (r *replayer) copyRights(ctx context.Context, exact bool) error {
	if !r.hasRealRoles() {
		return nil
	}
	if err := r.live.MirrorRights(ctx, r.conn, exact); err != nil {
		return fmt.Errorf("copy the rights of --db to the scratch server: %w", err)
	}
	return nil
}

// mirrorRoles completes the roles and their rights, once the scratch database is where the real one is.
func (r *replayer) mirrorRoles(ctx context.Context) error {
	if r.start.rolesMirrored = true; r.live != nil && r.hasSameMigrations() {
		r.scratch.Reserve(r.live.Roles)
	}
	if !r.hasRealRoles() {
		return r.prepareReaders(ctx)
	}
	// The history may have passed over a CREATE ROLE that it spells out.
	if err := r.scratch.AddRoles(ctx, r.conn, r.live.Roles); err != nil {
		return fmt.Errorf("create the roles of --db on the scratch server: %w", err)
	}
	if err := r.copyRights(ctx, r.hasSameMigrations()); err != nil {
		return err
	}
	if err := r.hideDroppedRoles(ctx); err != nil {
		return err
	}
	if role := r.live.Replicator(r.live.Deployer); role != nil && !slices.Contains(r.live.Roles, deployerStandIn) {
		bypass := map[bool]string{true: " BYPASSRLS"}[role.BypassRLS]
		if _, err := r.conn.Exec(ctx, "CREATE ROLE "+deployerStandIn+bypass+" IN ROLE "+pg.Ident(role.Name)); err != nil {
			return err
		}
	}
	return r.prepareReaders(ctx)
}

// hideDroppedRoles renames the roles that the history creates and the real server no longer
// has. They cannot simply be dropped, since they may own tables here.
func (r *replayer) hideDroppedRoles(ctx context.Context) error {
	if !r.hasSameMigrations() {
		return nil
	}
	var script string
	var created []string
	for _, m := range r.plan.deployed {
		created = append(created, scratchdb.CreatedRoles(m.SQL)...)
	}
	err := r.conn.QueryRow(ctx, `SELECT coalesce(string_agg(format('ALTER ROLE %I RENAME TO shapedrop_dropped_%s', rolname, oid), ';'), '')
		FROM pg_roles WHERE rolname = ANY ($1::text[]) AND rolname <> session_user`, without(created, r.live.Roles)).Scan(&script)
	if err == nil {
		_, err = r.conn.Exec(ctx, script)
	}
	return err
}

// missingRole returns the role that an error says does not exist, or "".
func (r *replayer) missingRole(cause *pgconn.PgError) string {
	from := func(routines ...string) bool { return slices.Contains(routines, cause.Routine) }
	if cause.Code == pg.UndefinedObject && from("get_role_oid", "get_rolespec_tuple", "regrolein", "DropRole", "RenameRole") ||
		// SET ROLE fails as a bad value for any setting does.
		cause.Code == pg.InvalidParameterValue && from("call_string_check_hook") && sqltext.Contains(r.failed.SQL, "role|authorization|session_authorization") {
		return namedIn(cause)
	}
	return ""
}

// namedIn returns the name that an error is about. Postgres gives a role's only within the
// message, between quotes that it does not escape.
func namedIn(cause *pgconn.PgError) string {
	if first, last := strings.Index(cause.Message, `"`), strings.LastIndex(cause.Message, `"`); first < last {
		return cause.Message[first+1 : last]
	}
	return "NAME"
}

// roleFault returns the fix for an error about a role that the real server would give too, and
// so is a pending migration's own fault. It is "" for any other.
func (r *replayer) roleFault(cause *pgconn.PgError) string {
	pending := r.trace != nil || slices.Contains(r.plan.pending, r.failed.file)
	if cause == nil || r.live == nil || !pending {
		return ""
	}
	switch role := r.missingRole(cause); {
	case role != "" && !slices.Contains(r.live.Roles, role):
		return fmt.Sprintf("The server of --db has no such role. Mend the name, or ahead of this statement, run: CREATE ROLE %s;", pg.Ident(r.redact(role)))
	case role != "" && r.hasRealRoles():
		return "The server of --db has the role, but an earlier statement drops or renames it."
	case cause.Code == pg.DuplicateObject && cause.Routine == "CreateRole":
		// On one line, goose does not cut the block in two.
		return fmt.Sprintf("The role would be there by then. Give it its options with ALTER ROLE, and in place of this statement, "+
			"run: DO $$ BEGIN CREATE ROLE %s; EXCEPTION WHEN duplicate_object THEN NULL; END $$;", pg.Ident(r.redact(namedIn(cause))))
	case cause.Code == pg.InsufficientPrivilege && cause.File == "aclchk.c" && r.hasRealRoles() && r.hasSameMigrations():
		return "The role that the statement runs as exists, but lacks this right in --db too. Grant it ahead of the SET ROLE, or run the statement after RESET ROLE."
	}
	return ""
}

// roleRemedy is remedy for a role or a right that only the scratch server may lack.
func (r *replayer) roleRemedy(cause *pgconn.PgError) string {
	if r.noteMisjudgedRole(cause); r.roleFault(cause) != "" {
		return ""
	}
	role := r.missingRole(cause)
	create := fmt.Sprintf("CREATE ROLE %s; in a file, and pass it with --setup.", pg.Ident(r.redact(role)))
	switch {
	case role != "" && r.live != nil && r.scratch.Borrowed() && slices.Contains(r.live.Roles, role):
		return "The server of --db has the role, but check copies no role to --scratch-db. Leave that flag out, or put " + create
	case role != "":
		return "Put " + create
	case cause.Code != pg.InsufficientPrivilege:
		return ""
	case r.scratch.Borrowed():
		return "No role is missing, but a right is. If the real deploy has it, give it to the role in --scratch-db, or grant it in a --setup file."
	}
	return "No role is missing, but the one that this runs as lacks a right. If it has that in the real database, grant it in a --setup file, " +
		"with ALTER DEFAULT PRIVILEGES or a membership if the object comes later."
}
