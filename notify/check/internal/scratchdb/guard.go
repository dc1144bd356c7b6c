package scratchdb

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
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

// Run calls send to run a statement on conn, unless the database Skips it.
func (db *DB) Run(ctx context.Context, conn *pgx.Conn, statement sqltext.Statement, send func() error) error {
	if err := db.refuseTaken(statement); err != nil {
		return err
	}
	if db.Skips(statement) {
		return db.keepSearchPath(ctx, conn, statement)
	}
	if err := send(); err != nil {
		return err
	}
	// Close drops the roles that were created, under their latest names.
	if createdRole(statement) != "" || statement.Starts("do") {
		db.created = append(db.created, slices.DeleteFunc(CreatedRoles(statement.SQL), db.had)...)
	}
	if i := slices.Index(db.created, statement.After("role|user|group").Name()); i >= 0 && changesRole(statement) && statement.Has("rename to") {
		db.created[i] = statement.After("rename to").Name()
	}
	if changesRole(statement) && statement.Starts("drop role|user|group") {
		db.existing = slices.DeleteFunc(db.existing, statement.Tokens[2:].Mentions)
	}
	return nil
}

// Skips reports whether the statement must not run in the scratch database.
func (db *DB) Skips(statement sqltext.Statement) bool {
	if role := createdRole(statement); role != "" {
		return db.had(role)
	}
	if IsServerCommand(statement) {
		return true
	}
	if !changesRole(statement) {
		return false
	}
	if db.server != nil {
		// Later sessions must still be able to log in, and to do anything.
		return statement.Has("in database") || db.altersUs(statement)
	}
	return !db.ownsRoles(statement)
}

func (db *DB) altersUs(statement sqltext.Statement) bool {
	return statement.Starts("alter role|user|group") &&
		(slices.Contains([]string{db.Config.User, cmp.Or(db.founder, db.Config.User)}, statement.Tokens[2:].Name()) ||
			statement.Tokens[2:].Starts("current_user|current_role|session_user"))
}

// keepSearchPath gives the scratch database any default search_path that a skipped
// statement sets, without which later sessions would miss their tables. The statement
// may be for another database, so its path goes ahead of the path so far.
func (db *DB) keepSearchPath(ctx context.Context, conn *pgx.Conn, statement sqltext.Statement) error {
	schemas := statement.After("set search_path to|=")
	if len(schemas) == 0 || schemas.Starts("default") || !statement.Starts("alter database", "alter role|user all") && !db.altersUs(statement) {
		return nil
	}
	db.path = statement.SQL[schemas[0].Start-statement.Tokens[0].Start:] + ", " + cmp.Or(db.path, `"$user", public`)
	return conn.PgConn().Exec(ctx, "ALTER DATABASE "+pg.Ident(db.Config.Database)+" SET search_path = "+db.path).Close()
}

// ownsRoles reports whether a statement that changes roles leaves no trace once
// the roles that migrations created are dropped.
func (db *DB) ownsRoles(statement sqltext.Statement) bool {
	ours := func(list sqltext.Tokens) bool {
		return !slices.ContainsFunc(list.Clauses(), func(c sqltext.Tokens) bool { return !slices.Contains(db.created, c.Name()) })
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

func createdRole(s sqltext.Statement) string {
	if s.Starts("create role|user|group") && !s.Starts("create user mapping for|if") {
		return s.Tokens[2:].Name()
	}
	return ""
}

// changesRole reports whether the statement changes a role, which the whole
// server shares. REASSIGN OWNED and DROP OWNED also affect the role's databases.
func changesRole(s sqltext.Statement) bool {
	return s.Starts("alter|drop role|user|group") && !s.Starts("alter|drop user mapping for|if") ||
		s.Starts("grant|revoke") && !s.Has("on") ||
		s.Starts("comment on role", "reassign|drop owned")
}
