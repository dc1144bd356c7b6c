package check

import (
	"context"
	"io/fs"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/migrate"
)

// Source is all that check knows of a migration tool. [Goose] is one.
type Source interface {
	// List returns the names of the folder's migrations, in the order that the tool
	// applies them. It may tell notify.Progress of files that it passes over.
	List(ctx context.Context, folder fs.FS) ([]string, error)
	// Parse describes a file, or returns false if its name is no migration's. The text
	// may be an older commit's, or empty. A fault in it is for Apply to report.
	Parse(name, text string) (Migration, bool)
	// Compare orders two versions. "" comes before all others.
	Compare(a, b string) int
	// History reads the tool's record of what it has applied, under the search_path
	// that conn has. It must not write: conn may be to the real database.
	History(ctx context.Context, conn *pgx.Conn) (History, error)
	// Apply runs migrations on the scratch database, in the transactions that the tool
	// would use. It returns a result for each that it began, and stops at a failure.
	Apply(ctx context.Context, replay Replay) ([]migrate.Result, error)
	// Redact takes out of a message the values that Apply puts into the migrations.
	Redact(message string, migrations []Migration) string
}

// Migration is one file of a Source.
type Migration struct {
	// Name is the file's within the folder, and Version is how the history knows it.
	Name, Version string
	// Text is the whole file. SQL is what runs going up, with its comments, and with
	// each line at the number that it has in Text.
	Text, SQL string
	// Header counts the lines at the top in which a directive covers the whole file.
	Header int
	// NoTransaction says that the tool opens no transaction for it.
	NoTransaction bool
	// Language is set for a migration that is a program, which check does not run.
	Language string
	// Unset holds, by line, the variables that it reads and that Apply has no value for.
	Unset map[int][]string
}

// History is a database's record of the migrations that it has had.
type History struct {
	// Table is the OID of the table that holds the record, or 0 if there is none.
	Table uint32
	// Applied holds the versions that are applied.
	Applied map[string]bool
	// Hidden is set if there is no Table, but one seems to be off the search_path.
	// The real database is then refused, since every migration would seem pending.
	Hidden error
}

// Replay is one call's worth of work for [Source.Apply].
type Replay struct {
	// Config connects to the scratch database.
	Config     *pgx.ConnConfig
	Migrations []Migration
	// Capture asks for shapedrop to be installed, and for each migration's markers.
	Capture bool
	// Starting, if not nil, is to be called just ahead of the first migration, once
	// shapedrop and the history table are there.
	Starting func(ctx context.Context) error
	// Execute is to be called in place of sending each batch.
	Execute func(ctx context.Context, conn *pgx.Conn, batch Batch) error
	// Hook takes part in each migration. Execute stands for its Statement.
	Hook migrate.Hook
}

// Batch is the SQL that a tool sends in one message: one statement, or several.
type Batch struct {
	// Migration is the name of the file that it is from.
	Migration string
	SQL       string
	// Lines holds the number, in that file, of each line of SQL.
	Lines []int
	// Send sends it as the tool would.
	Send func() error
}
