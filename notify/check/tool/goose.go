package tool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/pressly/goose/v3"

	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
	"github.com/shapedrop/shapedrop/notify/migrate"
)

// Goose is the Source for a folder of goose migrations. Vars is what ENVSUB can read.
type Goose Options

func (g Goose) table() historyTable {
	return historyTable{given: g.Table, usual: goose.DefaultTablename}
}

// About implements Source.
func (g Goose) About() About {
	return About{
		Name: "goose", Native: true,
		OptOut:     "Put -- +goose NO TRANSACTION at the top of the file.",
		OutOfOrder: "up refuses it without --allow-missing, and databases then apply the two in different orders.",
		HistoryTable: "DO " + pg.Literal(fmt.Sprintf(`BEGIN IF to_regclass(%[1]s) IS NULL THEN
			EXECUTE 'CREATE TABLE ' || (SELECT string_agg(quote_ident(part), '.') FROM unnest(parse_ident(%[1]s)) part) ||
				' (id serial PRIMARY KEY, version_id bigint NOT NULL, is_applied boolean NOT NULL, tstamp timestamp NOT NULL DEFAULT now())';
			END IF; END`, pg.Literal(g.table().name()))),
	}
}

// Read implements Source.
func (g Goose) Read(ctx context.Context, folder fs.FS) (migrations []Migration, err error) {
	// This refuses a folder as up would, and names the files that goose passes over.
	runs, refusal := migrate.Files(ctx, folder)
	entries, _ := fs.ReadDir(folder, ".")
	for _, entry := range entries {
		name, ext := entry.Name(), path.Ext(entry.Name())
		version, ok := goosefile.Version(strings.TrimSuffix(name, ext) + strings.ToLower(ext))
		// A name that ends in .SQL is checked all the same, unless goose runs another of its version.
		if !ok || slices.ContainsFunc(runs, func(f migrate.File) bool { return f.Version == version && f.Name != name }) {
			continue
		}
		// Unlike other tools, up reads UTF-16 too.
		data, err := fs.ReadFile(folder, name)
		text, _ := goosefile.Decode(data)
		if err == nil && strings.Contains(text, "\x00") {
			_, err = readText(folder, name)
		}
		refusal = errors.Join(refusal, err)
		m := Migration{Version: strconv.FormatInt(version, 10), Up: g.half(name, text, false)}
		m.Up.Record = "INSERT INTO %s (version_id, is_applied) VALUES (" + m.Version + ", true)"
		if strings.EqualFold(ext, ".go") {
			m.Language, m.Up = "Go", Script{Name: name, Text: text, Header: strings.Count(text, "\n") + 1}
		} else if goosefile.Split(text).Line(goosefile.Down) > 0 {
			m.Down = new(g.half(name, text, true))
			m.Down.Record = "DELETE FROM %s WHERE version_id = " + m.Version
		}
		migrations = append(migrations, m)
	}
	sortByVersion(migrations)
	return migrations, refusal
}

// half describes one direction of a SQL file.
func (g Goose) half(name, text string, down bool) Script {
	written := goosefile.Split(text).Half(down)
	s := Script{
		Name: name, Text: text, NoTransaction: written.Line(goosefile.NoTransaction) > 0,
		Header: cmp.Or(written.Line(goosefile.Up), len(written)+1) - 1,
	}
	var run goosefile.File
	run, s.Unset = written.Substitute(g.Vars)
	statements, err := run.Statements(nil)
	for _, statement := range statements {
		batch := Batch{SQL: run.SQL(statement), Line: statement.First}
		if s.Batches = append(s.Batches, batch); sqltext.Starts(batch.SQL, "copy") && sqltext.Contains(batch.SQL, "from stdin") {
			s.Fault = cmp.Or(s.Fault, &Fault{batch.Line, "this COPY would wait for rows that goose does not send", "Write the rows as INSERTs."})
		}
	}
	syntax, _ := errors.AsType[*goosefile.SyntaxError](err)
	if syntax = cmp.Or(syntax, run.CutBody(statements)); syntax != nil && s.Fault == nil {
		s.Fault = &Fault{Line: syntax.Line, Message: syntax.Message, Fix: syntax.Fix}
	}
	for i, line := range written {
		// A block's last statement needs no semicolon, so its end becomes one.
		if goosefile.Annotated(line) == goosefile.StatementEnd {
			written[i] = ";"
		}
	}
	s.SQL = written.String()
	return s
}

// History implements Source.
func (g Goose) History(ctx context.Context, conn *pgx.Conn, _ []Migration) (History, error) {
	h, found, err := g.table().find(ctx, conn)
	var rows goosefile.History
	if err == nil && h.Table != 0 {
		rows, err = goosefile.ReadHistory(ctx, conn, found)
	}
	if err != nil {
		return h, fmt.Errorf("read the version table %s, on which the role needs SELECT: %w", g.table().name(), err)
	}
	for _, version := range rows.Applied() {
		h.Applied[strconv.FormatInt(version, 10)] = true
	}
	return h, nil
}

// Redact implements Redactor.
func (g Goose) Redact(message string, migrations []Migration) string {
	var redactor goosefile.Redactor
	for _, m := range migrations {
		redactor.Add(goosefile.Split(m.Up.Text))
	}
	return redactor.Redact(message, func(name string) string { return g.Vars[name] })
}
