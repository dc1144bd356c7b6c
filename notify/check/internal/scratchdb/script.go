package scratchdb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// Load runs a psql script, such as pg_dump writes, in a session of its own. If a
// statement fails, it returns that too.
func (db *DB) Load(ctx context.Context, script string) (*sqltext.Statement, error) {
	conn, err := pgx.ConnectConfig(ctx, db.Config)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	for scanner := sqltext.NewScanner(script); ; {
		scanner.BackslashEscapes = BackslashEscapes(conn)
		statement, ok := scanner.Statement()
		if !ok {
			return nil, nil
		}
		if err := db.load(ctx, conn, scanner, statement); err != nil && !ignorable(statement, err) {
			return &statement, err
		}
	}
}

// BackslashEscapes reports whether the session reads \' as a quote in any string.
func BackslashEscapes(conn *pgx.Conn) bool {
	return conn.PgConn().ParameterStatus("standard_conforming_strings") == "off"
}

func (db *DB) load(ctx context.Context, conn *pgx.Conn, scanner *sqltext.Scanner, statement sqltext.Statement) error {
	switch {
	case statement.Tokens[0].Kind == sqltext.Meta:
		// These are all that pg_dump writes, and none changes the schema.
		command := strings.Fields(statement.SQL)[0]
		if !slices.Contains([]string{`\restrict`, `\unrestrict`, `\connect`, `\encoding`}, command) {
			return fmt.Errorf("the psql command %s is not supported", command)
		}
		return nil
	case statement.Starts("create|alter event trigger", "comment on event trigger") && strings.Contains(statement.SQL, "shapedrop"):
		// They would fire on a schema that is about to be installed afresh.
		return nil
	case statement.Starts("alter publication shapedrop"):
		// Postgres 18 dumps this even if told to leave our schema out.
		return nil
	case statement.CopiesRows():
		rows, ok := scanner.CopyData()
		if !ok {
			return errors.New(`the rows of this COPY do not end in \. (is the file cut short?)`)
		}
		_, err := conn.PgConn().CopyFrom(ctx, strings.NewReader(rows), statement.SQL)
		return err
	}
	return db.Run(ctx, conn, statement, func() error { return conn.PgConn().Exec(ctx, statement.SQL).Close() })
}

// ignorable reports whether a statement's failure leaves every table as the
// dump describes it.
func ignorable(s sqltext.Statement, err error) bool {
	failure := pg.ServerError(err)
	if failure == nil {
		return false
	}
	// Owners and rights, which need the real server's roles; settings that a
	// newer pg_dump knows; comments on what is not ours.
	incidental := s.Starts("grant|revoke|set|comment", "alter default privileges") || s.Starts("alter") && s.Has("owner to")
	// What pg_dump --clean starts with.
	cleaning := s.Starts("drop") || s.Starts("alter") && s.Has("drop constraint|default|table|tables")
	switch failure.Code {
	case pg.UndefinedObject:
		return incidental || cleaning
	case pg.InsufficientPrivilege:
		return incidental || s.Starts("drop schema public")
	case pg.UndefinedTable, pg.UndefinedFunction, pg.InvalidSchemaName:
		return cleaning
	case pg.InvalidParameterValue: // which is how SET reports a missing role
		return s.Starts("set session authorization")
	case pg.DuplicateSchema:
		return s.Starts("create schema public")
	}
	return false
}
