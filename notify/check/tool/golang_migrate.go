package tool

import (
	"context"
	"io/fs"
	"regexp"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
)

// golangMigrate is golang-migrate. A version is a number with no leading zeros.
type golangMigrate Options

// golang-migrate takes any extension.
var golangMigrateNames = naming{
	exact:   regexp.MustCompile(`^\d+_.*\.(up|down)\.`),
	meant:   regexp.MustCompile(`(?i)^(\d+)[_ ].*\.(up|down)\..*$`),
	example: "000001_create_users.up.sql",
}

func (g golangMigrate) table() historyTable {
	return historyTable{given: g.Table, usual: "schema_migrations"}
}

func (g golangMigrate) About() About {
	return About{
		Name: "golang-migrate", HistoryTable: g.table().create("version bigint PRIMARY KEY, dirty boolean NOT NULL"), Skips: true,
		OptOut:     ownFile,
		OutOfOrder: "golang-migrate runs only the versions above the database's, and says nothing of the others.",
	}
}

func (golangMigrate) Read(ctx context.Context, folder fs.FS) ([]Migration, error) {
	r := &reader{ctx: ctx, folder: folder, tool: "golang-migrate"}
	files, _ := r.list(".")
	var ups, downs []Migration
	for _, parts := range r.match(files, golangMigrateNames) {
		m := Migration{Version: plainNumber(parts[1]), Up: r.script(parts[0], sendWhole)}
		if strings.EqualFold(parts[2], "up") {
			ups = append(ups, m)
		} else {
			downs = append(downs, m)
		}
	}
	for _, down := range downs {
		r.addDown(ups, down.Version, down.Up)
	}
	sortByVersion(ups)
	return r.done(ups, renumber)
}

// History reads the table's one row, which has only the latest version.
func (g golangMigrate) History(ctx context.Context, conn *pgx.Conn, migrations []Migration) (History, error) {
	h, rows, err := readHistory[struct {
		Version int64
		Dirty   bool
	}](ctx, conn, g.table())
	// A version of -1 is left by a failure to undo the first migration.
	if len(rows) == 0 || rows[0].Version < 0 {
		return h, err
	}
	version := strconv.FormatInt(rows[0].Version, 10)
	h.applyThrough(version, migrations)
	if rows[0].Dirty {
		delete(h.Applied, version)
		noteFailed(ctx, version, "migrate force with the version before it")
	}
	return h, nil
}
