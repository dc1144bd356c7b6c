package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// ScriptError is a statement of a script that failed.
type ScriptError struct {
	Line int
	Err  error
}

func (e *ScriptError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *ScriptError) Unwrap() error { return e.Err }

// Load runs a psql script, such as pg_dump writes, in a session of its own.
func (s *Sandbox) Load(ctx context.Context, script string) error {
	conn, err := s.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	scanner := sqltext.NewScanner(script)
	for {
		scanner.BackslashEscapes = BackslashEscapes(conn)
		statement, ok := scanner.Statement()
		if !ok {
			return nil
		}
		if err := s.load(ctx, conn, scanner, statement); err != nil && !dispensable(statement, err) {
			return &ScriptError{Line: statement.Line(), Err: err}
		}
	}
}

// BackslashEscapes reports whether the session reads \' as a quote in any string.
func BackslashEscapes(conn *pgx.Conn) bool {
	return conn.PgConn().ParameterStatus("standard_conforming_strings") == "off"
}

func (s *Sandbox) load(ctx context.Context, conn *pgx.Conn, scanner *sqltext.Scanner, statement sqltext.Statement) error {
	switch {
	case statement.Tokens[0].Kind == sqltext.Meta:
		// These are all that pg_dump writes, and none changes the schema.
		command := strings.Fields(statement.SQL)[0]
		if !slices.Contains([]string{`\restrict`, `\unrestrict`, `\connect`, `\encoding`}, command) {
			return fmt.Errorf("the psql command %s is not supported", command)
		}
		return nil
	case s.Skips(statement):
		return s.Substitute(ctx, conn, statement)
	case statement.Starts("create|alter event trigger", "comment on event trigger") && strings.Contains(statement.SQL, "shapedrop"):
		// They would fire on a schema that is about to be installed afresh.
		return nil
	case statement.Starts("alter publication shapedrop"):
		// Postgres 18 dumps this even if told to leave our schema out.
		return nil
	case statement.Starts("copy") && statement.Has("from stdin"):
		rows, ok := scanner.CopyData()
		if !ok {
			return errors.New(`the rows of this COPY do not end in \. (is the file cut short?)`)
		}
		_, err := conn.PgConn().CopyFrom(ctx, strings.NewReader(rows), statement.SQL)
		return err
	}
	if err := conn.PgConn().Exec(ctx, statement.SQL).Close(); err != nil {
		return err
	}
	s.Ran(statement)
	return nil
}

// dispensable reports whether a statement's failure leaves every table as the
// dump describes it.
func dispensable(s sqltext.Statement, err error) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return false
	}
	// Owners and rights, which need the real server's roles; settings that a
	// newer pg_dump knows; comments on what is not ours.
	incidental := s.Starts("grant|revoke|set|comment", "alter default privileges") || s.Starts("alter") && s.Has("owner to")
	// What pg_dump --clean starts with.
	cleaning := s.Starts("drop") || s.Starts("alter") && s.Has("drop constraint|default|table|tables")
	switch failure.Code {
	case "42704": // undefined_object
		return incidental || cleaning
	case "42501": // insufficient_privilege
		return incidental || s.Starts("drop schema public")
	case "42P01", "42883", "3F000": // undefined_table, undefined_function, invalid_schema_name
		return cleaning
	case "22023": // invalid_parameter_value, which is how this reports a missing role
		return s.Starts("set session authorization")
	case "42P06": // duplicate_schema
		return s.Starts("create schema public")
	}
	return false
}
