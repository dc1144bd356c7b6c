package tool

import (
	"context"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// dbmate is dbmate. A version is the digits that a name starts with, zeros and all.
type dbmate Options

var (
	dbmateNames = naming{
		exact:   regexp.MustCompile(`\.sql$`),
		meant:   regexp.MustCompile(`(?i)^(\d+).*\.sql$`),
		example: "20240131120000_create_users.sql",
	}
	dbmateDirective = regexp.MustCompile(`(?m)^--[ \t]*migrate:(up|down)(?:$|[ \t\r](.*))`)
)

func (d dbmate) table() historyTable {
	return historyTable{given: d.Table, usual: "schema_migrations"}
}

func (d dbmate) About() About {
	return About{
		Name: "dbmate", HistoryTable: d.table().create("version varchar PRIMARY KEY"),
		OptOut:     "Give the statement a block of its own, with no other statement, under -- migrate:up transaction:false.",
		OutOfOrder: "dbmate runs it after the newer ones, but before them on a new database. With --strict it refuses to.",
	}
}

func (dbmate) Read(ctx context.Context, folder fs.FS) ([]Migration, error) {
	r := &reader{ctx: ctx, folder: folder, tool: "dbmate"}
	files, _ := r.list(".")
	var migrations []Migration
	for _, parts := range r.match(files, dbmateNames) {
		up := r.script(parts[0], func(s *Script) { splitDbmate(s, "up") })
		if len(dbmateDirective.FindAllString(up.Text, 3)) > 2 && up.Fault == nil {
			r.note("%s has several up blocks. All are checked, but dbmate 2.36 fails at the second, "+
				"and then takes the file for applied: give each a file of its own", up.Name)
		}
		down := Script{Name: up.Name, Text: up.Text}
		splitDbmate(&down, "down")
		migrations = append(migrations, Migration{Version: parts[1], Up: up, Down: &down})
	}
	return r.done(migrations, renumber)
}

// dbmateBlock runs from a directive to the line before the next.
type dbmateBlock struct {
	direction     string
	first, last   int
	noTransaction bool
}

// splitDbmate makes a batch of each block of one direction. A file may have several,
// each of which has its own transaction, or none.
func splitDbmate(s *Script, direction string) {
	lines := strings.Split(s.Text, "\n")
	var blocks []dbmateBlock
	for i, line := range lines {
		if parts := dbmateDirective.FindStringSubmatch(line); parts != nil {
			blocks = append(blocks, dbmateBlock{
				direction: parts[1], first: i + 1, noTransaction: slices.Contains(strings.Fields(parts[2]), "transaction:false"),
			})
		}
		if len(blocks) > 0 {
			blocks[len(blocks)-1].last = i + 1
		}
	}
	if s.Fault = dbmateFault(s.Text, blocks); len(blocks) == 0 {
		return
	}
	s.Header = blocks[0].first - 1
	s.NoTransaction = len(blocks) > 2
	for _, block := range blocks {
		own := lines[block.first-1 : block.last]
		batch := Batch{SQL: strings.Join(own, "\n"), Line: block.first}
		switch {
		case block.direction != direction:
			clear(own)
		case len(blocks) > 2 && !block.noTransaction:
			s.Batches = append(s.Batches, inTransaction(batch)...)
		default:
			s.Batches, s.NoTransaction = append(s.Batches, batch), s.NoTransaction || block.noTransaction
		}
	}
	s.SQL = strings.Join(lines, "\n")
}

func dbmateFault(text string, blocks []dbmateBlock) *Fault {
	if len(blocks) == 0 {
		return &Fault{Message: "the file has no -- migrate:up line", Fix: "Put -- migrate:up above its SQL, and -- migrate:down below."}
	}
	if first, ok := sqltext.NewScanner(text).Statement(); ok && first.Line() < blocks[0].first {
		return &Fault{Line: first.Line(), Message: "dbmate takes no SQL above -- migrate:up", Fix: "Move it below that line."}
	}
	for i, block := range blocks {
		switch {
		case block.direction == "down" && i%2 == 0:
			return &Fault{Line: block.first, Message: "this -- migrate:down has no -- migrate:up of its own", Fix: "Put one above it, or remove it."}
		case block.direction == "up" && (i+1 == len(blocks) || blocks[i+1].direction == "up"):
			return &Fault{Line: block.first, Message: "this -- migrate:up has no -- migrate:down", Fix: "Put one below its SQL. That block may be empty."}
		}
	}
	return nil
}

func (d dbmate) History(ctx context.Context, conn *pgx.Conn, _ []Migration) (History, error) {
	return readVersions(ctx, conn, d.table())
}
