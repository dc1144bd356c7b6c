package migrate

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Error is a migration's failure. Its message holds no value from ENVSUB; the
// error that it wraps may.
type Error struct {
	File string
	// Line is where it failed, or 0 if that is not known.
	Line int
	// Partial says that some of it ran outside a transaction, and may have committed.
	Partial bool

	message string
	err     error
}

func (e *Error) Error() string {
	place := e.File
	if e.Line > 0 {
		place = fmt.Sprintf("%s:%d", e.File, e.Line)
	}
	return place + ": " + e.message
}

func (e *Error) Unwrap() error { return e.err }

// explain says where an attempt failed, in what state it left the database,
// and what to do.
func (a *attempt) explain(err error) error {
	e := &Error{File: a.file.Name, Line: a.line, Partial: a.leaked, message: err.Error(), err: err}
	pgErr, fromServer := errors.AsType[*pgconn.PgError](err)
	if fromServer {
		// Position counts characters from 1.
		if text := []rune(a.text); pgErr.Position > 0 && int(pgErr.Position) <= len(text) {
			e.Line += strings.Count(string(text[:pgErr.Position-1]), "\n")
		}
		e.message = strings.Replace(e.message, pgErr.Error(), describe(pgErr), 1)
	}
	// goose names the file and the migration, which we have done.
	if _, cause, ok := strings.Cut(e.message, "failed to parse "+a.file.Name+": "); ok {
		e.message = strings.TrimPrefix(cause, "failed to parse migration: ") +
			"\nA file starts with -- +goose Up, and each statement ends with a semicolon. shapedrop validate checks that."
	} else if a.leaked {
		e.message += "\nWhat ran outside a transaction stays done. Make the file safe to repeat before you run it again."
	} else if a.line > 0 && (fromServer || errors.Is(err, context.Canceled)) {
		e.message += "\nThe file was rolled back. " + nextStep(pgErr)
	}
	if a.source != nil {
		e.message = a.source.redact(e.message)
	}
	return e
}

func describe(pgErr *pgconn.PgError) string {
	text := fmt.Sprintf("%s (SQLSTATE %s)", pgErr.Message, pgErr.Code)
	// The detail of a constraint's or a value's error quotes rows.
	if pgErr.Detail != "" && !strings.HasPrefix(pgErr.Code, "22") && !strings.HasPrefix(pgErr.Code, "23") {
		text += "\n" + pgErr.Detail
	}
	if pgErr.Hint != "" {
		text += "\n" + pgErr.Hint
	}
	return text
}

func nextStep(pgErr *pgconn.PgError) string {
	switch {
	case pgErr == nil || pgErr.Code == "57014":
		return "Run again."
	case pgErr.Code == "55P03":
		return "Find who holds the lock in pg_stat_activity, and run again."
	case pgErr.Code == "25001":
		return "If it cannot run in a transaction, put -- +goose NO TRANSACTION in it."
	}
	return "Mend it and run again."
}
