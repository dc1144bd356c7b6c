package scratchdb

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// These go by the text so as to see into DO blocks, which is where CREATE ROLE is made
// conditional.
var (
	createsRole = regexp.MustCompile(`(?i)\bcreate\s+(?:role|user|group)\s+((?:"[^"]*")+|[\pL_][\pL\d_$]*)`)
	comment     = regexp.MustCompile(`--.*|(?s:/\*.*?\*/)`)
)

// CreatedRoles returns the roles that some SQL may create under a name that it spells out.
func CreatedRoles(sql string) (names []string) {
	if !sqltext.Contains(sql, "create role|user|group") {
		return nil
	}
	for _, match := range createsRole.FindAllStringSubmatch(comment.ReplaceAllString(sql, " "), -1) {
		if name, _ := sqltext.NewScanner(match[1]).Statement(); !name.Starts("mapping") {
			names = append(names, name.Name())
		}
	}
	return names
}

// Borrowed reports whether the server is not a throwaway one. Other databases then share
// its roles, so AddRoles and MigrateAs are not for it.
func (db *DB) Borrowed() bool { return db.server == nil }

// had reports whether a role was there before any migration could create it.
func (db *DB) had(role string) bool { return slices.Contains(db.existing, role) }

// AddRoles creates those of the roles that the server lacks, unable to log in. From then
// on, a plain CREATE ROLE of one is skipped.
func (db *DB) AddRoles(ctx context.Context, conn *pgx.Conn, names []string) error {
	var script string
	err := conn.QueryRow(ctx, `SELECT coalesce(string_agg(format('CREATE ROLE %I', name), ';'), '')
		FROM (SELECT unnest($1::text[]) EXCEPT SELECT rolname FROM pg_roles) lacking (name)`, names).Scan(&script)
	if err == nil {
		db.existing = append(db.existing, names...)
		_, err = conn.Exec(ctx, script)
	}
	return err
}

// MigrateAs makes a role a superuser, and has Config connect as it. What migrations create
// then has the owner and the default privileges that it would have in a deploy.
func (db *DB) MigrateAs(ctx context.Context, conn *pgx.Conn, role string) error {
	if role == db.Config.User {
		return nil
	}
	_, err := conn.Exec(ctx, "ALTER ROLE "+pg.Ident(role)+" SUPERUSER LOGIN PASSWORD "+pg.Literal(db.Config.Password))
	db.Config.User = role
	return err
}

// Reserve has a later CREATE ROLE of any of the names fail, as it would on the real
// server, whichever roles this one has.
func (db *DB) Reserve(names []string) {
	if db.taken = slices.Clone(names); !db.Borrowed() {
		db.existing = nil
	}
}

// refuseTaken returns the error that the real server would give to a CREATE ROLE.
func (db *DB) refuseTaken(statement sqltext.Statement) error {
	if statement.Starts("drop role|user|group") || statement.Starts("alter role|user|group") && statement.Has("rename to") {
		db.taken = slices.DeleteFunc(db.taken, statement.Tokens[2:].Mentions)
	}
	// A DO block may have dropped it.
	if statement.Starts("do") && sqltext.Contains(statement.SQL, "drop role|user|group") {
		db.taken = slices.DeleteFunc(db.taken, func(name string) bool { return strings.Contains(statement.SQL, name) })
	}
	if role := createdRole(statement); slices.Contains(db.taken, role) {
		return &pgconn.PgError{Severity: "ERROR", Code: pg.DuplicateObject, Routine: "CreateRole", Message: `role "` + role + `" already exists`}
	}
	return nil
}
