package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"testing/fstest"

	"github.com/jackc/pgx/v5"
	"github.com/pressly/goose/v3"

	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/sql"
)

// Goose is the Source for a folder of goose migrations. The zero value is ready to use.
type Goose struct {
	// Table is the version table, if it is not goose's default.
	Table string
	// Vars is all that ENVSUB can read. The environment may hold credentials, and
	// the files come from a pull request.
	Vars map[string]string
}

// List implements Source.
func (Goose) List(ctx context.Context, folder fs.FS) (names []string, err error) {
	files, err := migrate.Files(ctx, folder)
	for _, file := range files {
		names = append(names, file.Name)
	}
	return names, err
}

// Parse implements Source.
func (g Goose) Parse(name, text string) (Migration, bool) {
	version, ok := goosefile.Version(name)
	m := Migration{Name: name, Version: strconv.FormatInt(version, 10), Text: text}
	up := goosefile.Split(text).Half(false)
	m.Header = cmp.Or(up.Line(goosefile.Up), len(up)+1) - 1
	if strings.HasSuffix(name, ".go") {
		m.Language = "Go"
		return m, ok
	}
	_, m.Unset = up.Substitute(g.Vars)
	for i, line := range up {
		// A block's last statement needs no semicolon, so its end becomes one.
		if goosefile.Annotated(line) == goosefile.StatementEnd {
			up[i] = ";"
		}
	}
	m.SQL, m.NoTransaction = up.String(), up.Line(goosefile.NoTransaction) > 0
	return m, ok
}

// Compare implements Source. A version is a number with no leading zeros.
func (Goose) Compare(a, b string) int { return cmp.Or(len(a)-len(b), strings.Compare(a, b)) }

// History implements Source.
func (g Goose) History(ctx context.Context, conn *pgx.Conn) (h History, err error) {
	name := cmp.Or(g.Table, goose.DefaultTablename)
	var found, elsewhere string
	err = conn.QueryRow(ctx, `
		SELECT coalesce(t::oid, 0), coalesce(t::text, ''), coalesce((
			SELECT min(format('%s.%I', relnamespace::regnamespace, relname)) FROM pg_class
			WHERE t IS NULL AND ARRAY[relname::text] = parse_ident($1::text) AND relkind = 'r' AND relpersistence <> 't'), '')
		FROM to_regclass($1::text) t`, name).Scan(&h.Table, &found, &elsewhere)
	var rows goosefile.History
	if err == nil && h.Table != 0 {
		rows, err = goosefile.ReadHistory(ctx, conn, found)
	}
	if err != nil {
		return h, fmt.Errorf("read the version table %s, on which the role needs SELECT: %w", name, err)
	}
	h.Applied = map[string]bool{}
	for _, version := range rows.Applied() {
		h.Applied[strconv.FormatInt(version, 10)] = true
	}
	if elsewhere != "" {
		h.Hidden = errors.New("the role's search_path leads to no version table, but another schema has one: qualify yours, as in --table " + elsewhere)
	}
	return h, nil
}

// Apply implements Source, with the same code as up.
func (g Goose) Apply(ctx context.Context, replay Replay) ([]migrate.Result, error) {
	// MapFS is the one in-memory fs.FS in the standard library.
	folder, files := fstest.MapFS{}, map[string]goosefile.File{}
	for _, m := range replay.Migrations {
		files[m.Name], _ = goosefile.Split(m.Text).Half(false).Substitute(g.Vars)
		folder[m.Name] = &fstest.MapFile{Data: []byte(files[m.Name].String())}
	}
	replay.Hook.Statement = func(ctx context.Context, conn *pgx.Conn, s migrate.Statement, run func() error) error {
		return replay.Execute(ctx, conn, Batch{Migration: s.File, SQL: s.SQL, Lines: files[s.File].Lines(s.Line, s.SQL), Send: run})
	}
	migrator, err := migrate.Open(ctx, replay.Config, migrate.Options{
		FS: folder, Table: g.Table, AllowMissing: true, Starting: replay.Starting, Hooks: []migrate.Hook{replay.Hook},
		NoCapture: !replay.Capture, Install: sql.InstallOptions{AllTables: true},
	})
	if err != nil {
		return nil, err
	}
	defer migrator.Close()
	return migrator.Up(ctx)
}

// Redact implements Source.
func (g Goose) Redact(message string, migrations []Migration) string {
	var redactor goosefile.Redactor
	for _, m := range migrations {
		redactor.Add(goosefile.Split(m.Text))
	}
	return redactor.Redact(message, func(name string) string { return g.Vars[name] })
}
