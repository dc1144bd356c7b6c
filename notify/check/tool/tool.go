// Package tool reads a folder of migrations as its migration tool would: which files
// run, in what order, in which transactions, and where the tool records that. It only
// describes them. Package check runs what it describes.
//
//	tool.go     Source, and what it returns
//	detect.go   the tools' names, and telling which tool a folder is for
//	reader.go   listing a folder, and the files that a tool passes over or refuses
//	text.go     reading a file
//	batches.go  the ways to split a file, and to put it in transactions
//	history.go  finding, reading and creating a history table
//	version.go  ordering versions
//
// The tools:
//
//	goose.go, drizzle.go, prisma.go, golang_migrate.go, dbmate.go
//	supabase.go                        the Supabase CLI
//	platform.go, supabase.sql          what a Supabase database has, whichever tool migrates it
//	flyway.go, flyway_placeholders.go  Flyway; and its ${placeholders}
//	plain.go                           SQL files with no tool
package tool

import (
	"context"
	"io/fs"

	"github.com/jackc/pgx/v5"
)

// Source is all that check knows of a migration tool.
type Source interface {
	// About says what holds for every folder of the tool's.
	About() About
	// Read returns the folder's migrations, in the order that the tool applies them.
	// It may tell notify.Progress of files that the tool passes over. The folder may be
	// an older commit's, so along with an error it returns all that it could read.
	Read(ctx context.Context, folder fs.FS) ([]Migration, error)
	// History reads which of the migrations the tool takes for applied, under the
	// search_path that conn has. It must not write: conn may be to the real database.
	History(ctx context.Context, conn *pgx.Conn, migrations []Migration) (History, error)
}

// Redactor is a Source that puts values into its migrations, and can take them out
// of a message again, since Postgres quotes SQL in errors.
type Redactor interface {
	Redact(message string, migrations []Migration) string
}

// Options are the settings that the tools share. The zero value has each tool's defaults.
type Options struct {
	// Table is the history table, spelled as in SQL, if it is not the tool's default.
	Table string
	// Vars is all that a migration's variables or placeholders can read. The
	// environment may hold credentials, and the files come from a pull request.
	Vars map[string]string
}

// About describes a tool.
type About struct {
	// Name is what --tool takes.
	Name string
	// Native says that shapedrop up runs this tool's migrations. Any other tool is
	// deployed under shapedrop exec.
	Native bool
	// Platform is a script that creates the roles, schemas and functions which the
	// tool's platform provides. It runs first, unless a baseline brings them.
	Platform string
	// HistoryTable is a script that creates the tool's history table, empty, unless
	// it exists. Migrations sometimes grant rights on that, or turn on its row security.
	HistoryTable string
	// Schema, unless empty, is the one that the tool puts first on the search_path.
	Schema string
	// OneTransaction says that all pending migrations share a transaction.
	OneTransaction bool
	// Checksums says that the tool refuses to go on once the text of an applied migration
	// has changed, if only in a comment.
	Checksums bool
	// OptOut says, in a sentence, how to run a statement that no transaction can hold.
	OptOut string
	// OutOfOrder says, in a sentence, what the tool does with a pending migration
	// whose version is below an applied one. Skips says that it never runs it.
	// Reorder says how to raise a version, if renaming the migration does not.
	OutOfOrder, Reorder string
	Skips               bool
}

// Migration is one step of a history.
type Migration struct {
	// Version identifies it in the history table and across commits. CompareVersions
	// orders two.
	Version string
	// Repeatable says that the tool runs it again whenever its text changes. Its
	// Version then takes no part in the order.
	Repeatable bool
	// Language is set for a migration that is a program, which check does not run.
	Language string
	// Down is nil if the migration has none.
	Up   Script
	Down *Script
}

// Script is one direction of a migration.
type Script struct {
	// Name is the file's path within the folder, with forward slashes.
	Name string
	// Text is the whole file. SQL is this direction's part of it, with its comments,
	// before any substitution, and with each line at the number that it has in Text.
	Text, SQL string
	// Header counts the lines at the top in which a directive covers the whole file.
	Header int
	// Batches are what the tool sends, in order.
	Batches []Batch
	// NoTransaction says that the tool sends no BEGIN ahead of them. Postgres still
	// runs the statements of any one batch in a transaction.
	NoTransaction bool
	// Record is the SQL with which the tool then writes to its history table, in the same
	// session, with %s for that table. It may be empty.
	Record string
	// Unset holds, by line, the variables that it reads and that Options.Vars lacks.
	Unset map[int][]string
	// Fault is why the tool would refuse to run it, or nil.
	Fault *Fault
}

// Batch is the SQL that a tool sends in one message: one statement, or several.
type Batch struct {
	SQL string
	// Line is the number, in the file, of the first line of SQL. It is 0 for SQL of
	// the tool's own, such as a RESET ALL between files.
	Line int
	// Rows is the data that follows in the file, where SQL is a COPY … FROM stdin.
	Rows string
}

// Fault is something in a file that keeps its tool from running it.
type Fault struct {
	// Line is 0 where the fault is in no one line.
	Line int
	// Fix may be empty where the message has it.
	Message, Fix string
}

// History is a database's record of the migrations that it has had.
type History struct {
	// Table is the OID of the table that holds the record, or 0 if there is none.
	Table uint32
	// Applied holds the versions that the tool would not run again. It may have
	// some that no migration of the folder has. It is nil if the tool keeps no record,
	// and Hidden then says what to do if nothing else tells what is pending.
	Applied map[string]bool
	// Outdated holds the repeatable migrations that it has applied with another text.
	Outdated []string
	// Hidden is set if there is no Table, but one seems to be off the search_path.
	// The real database is then refused, since every migration would seem pending.
	Hidden error
}
