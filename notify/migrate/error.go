package migrate

import (
	"context"
	dbsql "database/sql"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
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

func (e *Error) Error() string { return position(e.File, e.Line) + ": " + e.message }

func (e *Error) Unwrap() error { return e.err }

func position(file string, line int) string {
	if line == 0 {
		return file
	}
	return fmt.Sprintf("%s:%d", file, line)
}

// explain says where an attempt failed, in what state it left the database,
// and what to do.
func (a *attempt) explain(ctx context.Context, err error) error {
	e := &Error{File: a.file.Name, Line: a.line, Partial: a.partial, message: err.Error(), err: err}
	pgErr, fromServer := errors.AsType[*pgconn.PgError](err)
	if fromServer {
		// Postgres gives the position in characters, from 1.
		if text := []rune(a.text); a.line > 0 && int(pgErr.Position) <= len(text) {
			e.Line = a.source.text.LineAt(a.line, string(text[:max(pgErr.Position, 0)]))
		}
		e.message = strings.Replace(e.message, pgErr.Error(), describe(pgErr), 1)
		if a.line > 0 {
			if cut := a.source.text.CutBody(a.source.statements[a.source.begun-1:][:1]); cut != nil {
				e.Line, e.message = cut.Line, cut.Error()
			}
		}
	}
	interrupted := ctx.Err() != nil && !a.done &&
		(fromServer && pgErr.Code == pg.QueryCanceled || errors.Is(err, ctx.Err()) || errors.Is(err, dbsql.ErrTxDone))
	if interrupted {
		e.message, e.err = whyEnded(ctx), errors.Join(ctx.Err(), err)
	}

	e.message = a.m.redactor.Redact(e.message, os.Getenv)
	switch syntax, unparsed := errors.AsType[*goosefile.SyntaxError](err); {
	case unparsed:
		e.Line = syntax.Line
	case a.done:
		e.message += "\nThe migration itself committed."
	case a.partial:
		e.message += "\nWhat ran outside a transaction stays done. Make the file safe to repeat before you run it again."
	case a.line > 0 && (fromServer || interrupted):
		e.message += "\nThe file was rolled back. " + nextStep(pgErr)
	}
	return e
}

func whyEnded(ctx context.Context) string {
	switch {
	case errors.Is(context.Cause(ctx), sql.ErrLockLost):
		return "cancelled, since another run could have started"
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return "cancelled, since the timeout ran out"
	}
	return "interrupted"
}

func describe(pgErr *pgconn.PgError) string {
	text := fmt.Sprintf("%s (SQLSTATE %s)", pgErr.Message, pgErr.Code)
	// The detail of a constraint's or a value's error quotes rows.
	if pgErr.Detail != "" && !pg.HasClass(pgErr, pg.ClassDataException, pg.ClassIntegrityConstraintViolation) {
		text += "\n" + pgErr.Detail
	}
	if pgErr.Hint != "" {
		text += "\n" + pgErr.Hint
	}
	return text
}

func nextStep(pgErr *pgconn.PgError) string {
	switch {
	case pgErr == nil || pgErr.Code == pg.QueryCanceled:
		return "Run again."
	case pgErr.Code == pg.LockNotAvailable:
		return "Find who holds the lock in pg_stat_activity, and run again."
	case pgErr.Code == pg.CharacterNotInRepertoire:
		return "Save it as UTF-8."
	case pgErr.Code == pg.ActiveSQLTransaction:
		return "If it cannot run in a transaction, put -- +goose NO TRANSACTION in it."
	}
	return "Mend it and run again."
}
