package tool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// plain is a folder of SQL files that psql or a script of the project's runs. A
// version is a file's name without its extension.
type plain Options

var (
	// Run along with the rest, the way down would undo a migration and hide its
	// findings. These are the usual spellings of it, in a name and within a file.
	plainDownFile = regexp.MustCompile(`(?i)(^|\.)(down|undo)\.`)
	plainDownLine = regexp.MustCompile(`(?i)^\s*(--\s*(\+migrate down\b.*|down migration|down)|---- create above / drop below ----)\s*$`)

	// harmlessMeta matches the psql commands that change nothing in a database.
	harmlessMeta  = regexp.MustCompile(`^\\(restrict|unrestrict|echo|timing|set\s+ON_ERROR_STOP)\b`)
	leadingNumber = regexp.MustCompile(`^\d+`)
)

func (plain) About() About {
	return About{
		Name: "sql", OptOut: ownFile,
		OutOfOrder: "A new database runs it before the newer files, and one that has had those runs it after them, or never.",
	}
}

func (plain) Read(ctx context.Context, folder fs.FS) ([]Migration, error) {
	r := &reader{ctx: ctx, folder: folder, dropsMark: true}
	files, _ := r.list(".")
	files = slices.DeleteFunc(files, func(name string) bool { return !isSQL(name) })
	var migrations []Migration
	for _, name := range files {
		if plainDownFile.MatchString(name) {
			r.note("%s is not run: by its name, it undoes a migration", name)
			continue
		}
		m := Migration{Version: strings.TrimSuffix(name, path.Ext(name))}
		m.Up = r.script(name, func(up *Script) {
			lines := strings.Split(up.Text, "\n")
			if i := slices.IndexFunc(lines, plainDownLine.MatchString); i >= 0 {
				up.SQL, m.Down = only(lines, 1, i), &Script{Name: name, Text: up.Text, SQL: only(lines, i+1, len(lines))}
				splitPlain(m.Down)
			}
			splitPlain(up)
		})
		migrations = append(migrations, m)
	}
	sortByVersion(migrations)
	return r.done(migrations, "rename the one that is not yet applied")
}

func splitPlain(s *Script) {
	all := statements(s.SQL)
	if slices.ContainsFunc(all, func(s statement) bool { return s.Tokens[0].Kind == sqltext.Meta || s.CopiesRows() }) {
		// Only psql can run this file.
		all = slices.DeleteFunc(all, func(s statement) bool { return harmlessMeta.MatchString(s.batch.SQL) })
		s.Batches, s.NoTransaction = batchesOf(all), true
	} else {
		sendEitherWay(s)
	}
	// psql has a new session for each file.
	s.Batches = slices.Insert(s.Batches, 0, Batch{SQL: "RESET ALL"})
}

// History reads the table that --table names, whatever its columns. A row stands for
// the file that any of its values names, or else the one whose number is its "version".
func (p plain) History(ctx context.Context, conn *pgx.Conn, migrations []Migration) (History, error) {
	if p.Table == "" {
		return History{Hidden: errors.New("plain SQL files have no history table that says which are pending: " +
			"use --git-base or --since, name your own table with --table, or name the migration tool with --tool")}, nil
	}
	h, rows, err := readHistory[map[string]json.RawMessage](ctx, conn, historyTable{given: p.Table})
	names, numbers := map[string]bool{}, map[string]bool{}
	for _, row := range rows {
		for column, raw := range row {
			var text string
			if json.Unmarshal(raw, &text) == nil {
				names[path.Base(text)] = true
			}
			if column == "version" {
				numbers[plainNumber(strings.Trim(string(raw), `"`))] = true
			}
		}
	}
	for _, m := range migrations {
		number := leadingNumber.FindString(m.Version)
		if names[m.Up.Name] || names[m.Version] || number != "" && numbers[plainNumber(number)] {
			h.Applied[m.Version] = true
		}
	}
	if len(rows) > 0 && len(h.Applied) == 0 {
		h.Hidden = fmt.Errorf("no row of %s names a file of the folder, or has its number in a column called version: use --git-base or --since", p.Table)
	}
	return h, err
}
