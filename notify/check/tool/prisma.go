package tool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/display"
)

// prisma is Prisma Migrate, up to Prisma 7. A version is the name of a migration's folder.
type prisma Options

const prismaLockFile = "migration_lock.toml"

var prismaProvider = regexp.MustCompile(`(?m)^provider\s*=\s*"(\w+)"`)

func (p prisma) table() historyTable {
	return historyTable{given: p.Table, usual: "_prisma_migrations"}
}

func (p prisma) About() About {
	return About{
		Name: "prisma", OptOut: ownFile, Schema: p.table().schema(),
		HistoryTable: p.table().create(`id varchar(36) PRIMARY KEY, checksum varchar(64) NOT NULL, finished_at timestamptz,
			migration_name varchar(255) NOT NULL, logs text, rolled_back_at timestamptz,
			started_at timestamptz NOT NULL DEFAULT now(), applied_steps_count int NOT NULL DEFAULT 0`),
		OutOfOrder: "Prisma runs it after the newer ones, but before them on a new database.",
	}
}

func (prisma) Read(ctx context.Context, folder fs.FS) ([]Migration, error) {
	// The lock file is optional.
	lock, _ := readText(folder, prismaLockFile)
	if provider := prismaProvider.FindStringSubmatch(lock); provider != nil && provider[1] != "postgresql" && provider[1] != "postgres" {
		return nil, fmt.Errorf("%s is for %s: name the folder of the Postgres migrations with --dir", prismaLockFile, provider[1])
	}
	r := &reader{ctx: ctx, folder: folder, tool: "Prisma"}
	var migrations []Migration
	for _, dir := range r.migrationFolders() {
		files, _ := r.list(dir)
		name := r.find(files, path.Join(dir, migrationFile))
		if name == "" && dir == "migrations" {
			return nil, errors.New("the migrations seem to be one folder down: add /migrations to --dir")
		} else if name == "" {
			r.fail("%s has no %s, so Prisma would stop there: restore the file, or move the folder out", dir, migrationFile)
			continue
		}
		// Prisma sent a file whole until 7.4. Since then it splits those that its parser can read.
		m := Migration{Version: dir, Up: r.script(name, sendEitherWay)}
		// Prisma never runs this by itself. People run it with prisma db execute.
		if name := path.Join(dir, "down.sql"); slices.Contains(files, name) {
			m.Down = new(r.script(name, sendWhole))
		}
		migrations = append(migrations, m)
	}
	return r.done(migrations, renumber)
}

// History reads a row for each attempt at a migration.
func (p prisma) History(ctx context.Context, conn *pgx.Conn, _ []Migration) (History, error) {
	h, rows, err := readHistory[struct {
		Name       string `json:"migration_name"`
		Finished   string `json:"finished_at"`
		RolledBack string `json:"rolled_back_at"`
	}](ctx, conn, p.table())
	for _, row := range rows {
		switch {
		case row.RolledBack != "":
		case row.Finished != "":
			h.Applied[row.Name] = true
		default:
			noteFailed(ctx, row.Name, "prisma migrate resolve --rolled-back "+display.Shell(row.Name))
		}
	}
	return h, err
}
