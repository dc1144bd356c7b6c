// Package sql is shapedrop's database side: the schema, its installer, and the calls
// that capture changes.
//
// A capture compares the catalog with a baseline, and writes a marker for each change
// that logical replication does not carry. It runs in the database, in functions/:
//
//	capture.sql         the entry points: every table, or what this transaction changed
//	event_triggers.sql  capturing after each DDL command
//	scope.sql           which tables can have changed
//	describe.sql        a table as the baseline keeps it
//	routes.sql          how each publication carries a table
//	compare.sql         comparing with the baseline, and deciding what to mark
//	definition.sql      the markers that a changed definition calls for
//	storage.sql         telling a rewrite from VACUUM FULL or TRUNCATE
//	rows.sql            reading a table's rows safely, to help with that
//	children.sql        the markers of a changed child's ancestors
//	mark.sql            inserting the marker row, with new_id.sql for its id
//	notify.sql          marking by hand
//	exemptions.sql      ignored tables and publications
//	provisional.sql     what a capture records when it cannot update the baseline
//	restore.sql         carrying the baseline over a restore or pg_upgrade
//	grants.sql          what other roles may call
//
// The tables are in migrations/, with a folder for each version. The Go files are:
//
//	capture.go       calling a capture
//	install.go       installing and upgrading, with script.go for the SQL
//	ignore.go        the rules that keep tables from being marked
//	owner.go         which role owns the schema
//	publication.go   the publication that carries the markers
//	status.go        what is installed, read by status.sql
//	parts.go         what an installed schema lacks
//	uninstall.go     removing it
//	settings.go      the settings of shapedrop's own connections
//	pooler.go        whether a connection has its backend to itself
//	cancel.go        cancelling a statement on the server
//	lock.go          running work under an advisory lock
//	lock_holders.go  naming who holds a lock
package sql

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// DB is a pgx connection, pool or transaction.
type DB interface {
	Begin(ctx context.Context) (pgx.Tx, error)
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// The rest repeats a little of notify/internal/pg, which this package cannot import.

const (
	insufficientPrivilege = "42501"
	lockNotAvailable      = "55P03"
)

func hasCode(err error, code string) bool {
	server, ok := errors.AsType[*pgconn.PgError](err)
	return ok && server.Code == code
}

func ident(name string) string { return pgx.Identifier{name}.Sanitize() }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
