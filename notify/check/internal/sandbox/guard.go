package sandbox

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// IsServerCommand reports whether a statement acts on a database as a whole, a
// tablespace, the server's configuration or, for a subscription, another server.
func IsServerCommand(s sqltext.Statement) bool {
	return s.Starts("create|alter|drop database|tablespace|subscription", "alter system") ||
		s.Starts("comment|security") && s.Has("on database|tablespace|subscription") ||
		// Without a name after it, the keyword is itself a table's name.
		s.Starts("grant|revoke") && s.Has("on database|tablespace|parameter") &&
			!s.Has("on database|tablespace|parameter to|from|,|.")
}

// Skips reports whether the statement must not run in the sandbox.
func (s *Sandbox) Skips(statement sqltext.Statement) bool {
	if role := createdRole(statement); role != "" {
		return slices.Contains(s.existing, role)
	}
	if IsServerCommand(statement) {
		return true
	}
	if !changesRole(statement) {
		return false
	}
	if s.server != nil {
		// Later sessions must still be able to log in, and to do anything.
		return statement.Has("in database") || s.altersUs(statement)
	}
	return !s.ownsRoles(statement)
}

func (s *Sandbox) altersUs(statement sqltext.Statement) bool {
	return statement.Starts("alter role|user|group") &&
		(statement.Tokens[2:].Name() == s.Config.User || statement.Tokens[2:].Starts("current_user|current_role|session_user"))
}

// Substitute does within the sandbox what matters of a skipped statement. That is
// a default search_path, without which later sessions would miss their tables.
// It may be another database's, so it goes ahead of the path so far, not in its place.
func (s *Sandbox) Substitute(ctx context.Context, conn *pgx.Conn, statement sqltext.Statement) error {
	schemas := statement.After("set search_path to|=")
	if len(schemas) == 0 || schemas.Starts("default") || !statement.Starts("alter database", "alter role|user all") && !s.altersUs(statement) {
		return nil
	}
	s.path = statement.SQL[schemas[0].Start-statement.Tokens[0].Start:] + ", " + cmp.Or(s.path, `"$user", public`)
	return conn.PgConn().Exec(ctx, "ALTER DATABASE "+pgx.Identifier{s.Config.Database}.Sanitize()+" SET search_path = "+s.path).Close()
}

// ownsRoles reports whether a statement that changes roles leaves no trace once
// the roles that migrations created are dropped.
func (s *Sandbox) ownsRoles(statement sqltext.Statement) bool {
	ours := func(list sqltext.Tokens) bool {
		return !slices.ContainsFunc(list.Clauses(), func(c sqltext.Tokens) bool { return !slices.Contains(s.created, c.Name()) })
	}
	switch {
	case statement.Starts("drop owned by"):
		return ours(statement.After("by"))
	case statement.Starts("reassign owned by"):
		return statement.Has("to") && ours(statement.Tokens[:statement.Index("to")].After("by"))
	case statement.Starts("alter"):
		return ours(statement.Tokens[2:].Clauses()[0]) && !statement.Has("in database")
	case statement.Starts("drop"):
		return ours(statement.Tokens[2:].Skip("if exists"))
	case statement.Starts("grant"):
		return ours(statement.After("to")) || statement.Has("to") && ours(statement.Tokens[1:statement.Index("to")])
	}
	return ours(statement.After("from")) && statement.Starts("revoke")
}

// Ran notes a statement that succeeded, so that Close can undo it.
func (s *Sandbox) Ran(statement sqltext.Statement) {
	if role := createdRole(statement); role != "" {
		s.created = append(s.created, role)
	}
	if i := slices.Index(s.created, statement.After("role|user|group").Name()); i >= 0 && changesRole(statement) && statement.Has("rename to") {
		s.created[i] = statement.After("rename to").Name()
	}
	if changesRole(statement) && statement.Starts("drop role|user|group") {
		s.existing = slices.DeleteFunc(s.existing, statement.Tokens[2:].Mentions)
	}
}

func createdRole(s sqltext.Statement) string {
	if s.Starts("create role|user|group") && !s.Starts("create user mapping for|if") {
		return s.Tokens[2:].Name()
	}
	return ""
}

// changesRole reports whether the statement changes a role, which the whole
// server shares. REASSIGN OWNED and DROP OWNED also reach the role's databases.
func changesRole(s sqltext.Statement) bool {
	return s.Starts("alter|drop role|user|group") && !s.Starts("alter|drop user mapping for|if") ||
		s.Starts("grant|revoke") && !s.Has("on") ||
		s.Starts("comment on role", "reassign|drop owned")
}
