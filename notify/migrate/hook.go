package migrate

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// ErrStartOver in a hook's error has the migration rolled back and attempted
// again, as often as it is returned. The migration fails with it if part of it has
// committed.
var ErrStartOver = pg.ErrStartOver

// Hook takes part in each migration. Any field may be nil. Hooks run in the
// order given, and an error from one fails the migration.
//
// The connection is the migration's own, with whatever role and search_path the
// file has set. Its PgConn().TxStatus() is 'I' where there is no transaction to
// roll back: in a NO TRANSACTION file, or after a COMMIT inside the file.
type Hook struct {
	// Before runs ahead of each attempt at a migration, before its BEGIN.
	Before func(ctx context.Context, conn *pgx.Conn) error

	// Statement runs in place of each statement and executes it by calling
	// run, more than once if it likes. A query ahead of a file's SET
	// TRANSACTION breaks that statement.
	Statement func(ctx context.Context, conn *pgx.Conn, statement Statement, run func() error) error

	// Changed runs once the migration's SQL has, ahead of the capture. What it
	// alters is captured with the rest.
	Changed func(ctx context.Context, conn *pgx.Conn) error

	// Captured runs last before the COMMIT, with every marker that the
	// migration wrote. There may be none.
	Captured func(ctx context.Context, conn *pgx.Conn, markers []notify.Marker) error

	// After runs when the attempt is over and no transaction is open, whenever
	// Before has run. failure is nil if it committed; if not, statements that
	// ran outside a transaction may have committed all the same, and so may
	// their markers.
	After func(ctx context.Context, conn *pgx.Conn, committed []notify.Marker, failure error) error
}

// Statement is one statement of a migration, as goose split it.
type Statement struct {
	// SQL may hold secrets that ENVSUB put there. Never store or print it.
	SQL string
	// File and Line say where it starts. They are empty in a Go migration.
	File string
	Line int
}
