package tool

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// historyTable is where a tool records what it has applied. Names are spelled as in SQL.
type historyTable struct {
	// given is Options.Table, and usual the tool's default.
	given, usual string
	// fixed says that the tool cannot be told to use another schema.
	fixed bool
}

func (t historyTable) name() string { return cmp.Or(t.given, t.usual) }

// parts returns the table's schema, or "" if the search_path decides, and its own name.
func (t historyTable) parts() (schema, table string) {
	s, _ := sqltext.NewScanner(t.name()).Statement()
	if s.Has(".") {
		return s.Name(), s.After(".").Name()
	}
	return "", s.Name()
}

// schema returns the schema that the table's name has, or "".
func (t historyTable) schema() string {
	schema, _ := t.parts()
	return schema
}

// create returns the script for About.HistoryTable.
func (t historyTable) create(columns string) string {
	schema, table := t.parts()
	if schema == "" {
		return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s);", pg.Ident(table), columns)
	}
	return fmt.Sprintf("CREATE SCHEMA IF NOT EXISTS %s; CREATE TABLE IF NOT EXISTS %s (%s);",
		pg.Ident(schema), pg.Name{Schema: schema, Table: table}, columns)
}

// find returns a History with nothing applied yet, and the table's name for a query.
func (t historyTable) find(ctx context.Context, conn *pgx.Conn) (h History, found string, err error) {
	schema, table := t.parts()
	mayHide := !t.fixed && (t.given == "" || schema == "")
	var elsewhere string
	err = conn.QueryRow(ctx, `
		SELECT coalesce(t::oid, 0), coalesce(t::text, ''), coalesce((
			SELECT min(format('%s.%I', relnamespace::regnamespace, relname)) FROM pg_class
			WHERE t IS NULL AND $3 AND relname = $2 AND relkind = 'r' AND relpersistence <> 't'), '')
		FROM to_regclass($1::text) t`, t.name(), table, mayHide).Scan(&h.Table, &found, &elsewhere)
	h.Applied = map[string]bool{}
	if elsewhere != "" {
		h.Hidden = errors.New("the role finds no history table " + t.name() + ", but another schema has one: qualify yours, as in --table " + elsewhere)
	}
	return h, found, err
}

// readHistory returns a History with nothing applied yet, and the table's rows. They
// go through JSON, since the columns differ between a tool's releases.
func readHistory[Row any](ctx context.Context, conn *pgx.Conn, t historyTable) (History, []Row, error) {
	h, found, err := t.find(ctx, conn)
	var all []Row
	if err == nil && h.Table != 0 {
		// Supabase keeps each migration's whole text in statements.
		rows, _ := conn.Query(ctx, "SELECT pg_catalog.to_jsonb(t.*) - 'statements' FROM "+found+" t")
		all, err = pgx.CollectRows(rows, pgx.RowTo[Row])
	}
	if err != nil {
		err = fmt.Errorf("read the history table %s, which must be this tool's, and on which the role needs SELECT: %w", t.name(), err)
	}
	return h, all, err
}

// readVersions is History for a table that has a row for each applied version.
func readVersions(ctx context.Context, conn *pgx.Conn, t historyTable) (History, error) {
	h, rows, err := readHistory[struct{ Version string }](ctx, conn, t)
	for _, row := range rows {
		h.Applied[row.Version] = true
	}
	return h, err
}

// applyThrough takes every migration up to a version for applied.
func (h History) applyThrough(version string, migrations []Migration) {
	h.Applied[version] = true
	for _, m := range migrations {
		if !m.Repeatable && CompareVersions(m.Version, version) <= 0 {
			h.Applied[m.Version] = true
		}
	}
}

// noteFailed tells of a migration that a database records as begun and not finished.
func noteFailed(ctx context.Context, version, command string) {
	notify.Progress(ctx, fmt.Sprintf("migration %s failed on the database, or is still running, and is taken for pending. "+
		"If it failed, no other will run until you undo what it did and run %s", version, command))
}
