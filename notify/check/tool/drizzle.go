package tool

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	drizzleJournalFile = "meta/_journal.json"
	drizzleBreakpoint  = "--> statement-breakpoint"
	drizzleOptOut      = "Drizzle runs every migration in a transaction: run the statement outside Drizzle, or write an index without CONCURRENTLY."
	drizzleColumns     = "id serial PRIMARY KEY, hash text NOT NULL, created_at bigint"
)

// drizzleJournal is Drizzle before 1.0, where a journal lists the files. A version is
// an entry's "when", since that is all that Drizzle goes by.
type drizzleJournal Options

// drizzleFolders is Drizzle from 1.0, with a folder for each migration. A version is
// the folder's name.
type drizzleFolders Options

func drizzleTable(given string) historyTable {
	return historyTable{given: given, usual: "drizzle.__drizzle_migrations"}
}

type drizzleRow struct {
	// Hash is the SHA-256 of the file, and CreatedAt its time in milliseconds.
	Hash      string
	CreatedAt int64 `json:"created_at"`
	// Name is empty until Drizzle 1.0 has upgraded the table.
	Name string
}

func drizzleHash(m Migration) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(m.Up.Text))) }

// splitDrizzle cuts at every breakpoint, even one within a string or a comment.
func splitDrizzle(s *Script) {
	line := 1
	for piece := range strings.SplitSeq(s.SQL, drizzleBreakpoint) {
		s.Batches = append(s.Batches, Batch{SQL: piece, Line: line})
		line += strings.Count(piece, "\n")
	}
}

func (d drizzleJournal) About() About {
	return About{
		Name: "drizzle", HistoryTable: drizzleTable(d.Table).create(drizzleColumns), OneTransaction: true, Skips: true,
		OptOut:     drizzleOptOut,
		Reorder:    `In ` + drizzleJournalFile + `, move its entry to the end, and make its "when" the highest.`,
		OutOfOrder: `Drizzle runs only the entries whose "when" in ` + drizzleJournalFile + ` is later than every applied one, and says nothing of the others.`,
	}
}

func (drizzleJournal) Read(ctx context.Context, folder fs.FS) ([]Migration, error) {
	r := &reader{ctx: ctx, folder: folder, tool: "Drizzle"}
	var journal struct {
		Dialect string
		Entries []struct {
			Tag  string
			When *int64
		}
	}
	text, err := readText(folder, drizzleJournalFile)
	if err == nil {
		err = json.Unmarshal([]byte(text), &journal)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w: restore it from git, or finish its merge", drizzleJournalFile, err)
	}
	if !slices.Contains([]string{"", "pg", "postgresql"}, journal.Dialect) {
		return nil, fmt.Errorf("%s is for %s: name the folder of the Postgres migrations with --dir", drizzleJournalFile, journal.Dialect)
	}

	var migrations []Migration
	files, _ := r.list(".")
	listed := map[string]bool{}
	for i, entry := range journal.Entries {
		if entry.Tag == "" || entry.When == nil {
			r.fail(`entry %d of %s lacks its "tag" or its "when": restore it from git`, i+1, drizzleJournalFile)
			continue
		}
		name := r.find(files, entry.Tag+".sql")
		if name == "" {
			r.fail("%s lists %s.sql, which is missing: restore the file, or remove its entry", drizzleJournalFile, entry.Tag)
			continue
		}
		listed[name] = true
		migrations = append(migrations, Migration{Version: strconv.FormatInt(*entry.When, 10), Up: r.script(name, splitDrizzle)})
	}
	for _, name := range files {
		if isSQL(name) && !listed[name] {
			r.note("%s is not run: %s does not list it", name, drizzleJournalFile)
		}
	}
	return r.done(migrations, `Drizzle skips the second wherever the first is applied already. In `+drizzleJournalFile+
		`, raise the "when" of the second, or if both are applied, lower that of the first by 1`)
}

// History does not take an entry for applied just because Drizzle will skip it: that
// it never ran is what check has to report. The exception is the entries before the
// first that has a row, since a database is adopted by writing one row by hand.
func (d drizzleJournal) History(ctx context.Context, conn *pgx.Conn, migrations []Migration) (History, error) {
	h, rows, err := readHistory[drizzleRow](ctx, conn, drizzleTable(d.Table))
	if len(rows) == 0 {
		return h, err
	}
	var newest int64
	hashes := map[string]bool{}
	for _, row := range rows {
		hashes[row.Hash] = true
		h.Applied[strconv.FormatInt(row.CreatedAt, 10)], newest = true, max(newest, row.CreatedAt)
	}
	adopted := true
	for _, m := range migrations {
		skipped := CompareVersions(m.Version, strconv.FormatInt(newest, 10)) <= 0
		if h.Applied[m.Version] || skipped && hashes[drizzleHash(m)] {
			h.Applied[m.Version], adopted = true, false
		} else if skipped && adopted {
			h.Applied[m.Version] = true
		}
	}
	return h, nil
}

func (d drizzleFolders) About() About {
	return About{
		Name: "drizzle", OneTransaction: true, OptOut: drizzleOptOut,
		HistoryTable: drizzleTable(d.Table).create(drizzleColumns + ", name text, applied_at timestamptz DEFAULT now()"),
		OutOfOrder:   "Drizzle runs it after the newer ones, but before them on a new database.",
	}
}

func (drizzleFolders) Read(ctx context.Context, folder fs.FS) ([]Migration, error) {
	r := &reader{ctx: ctx, folder: folder, tool: "Drizzle"}
	var migrations []Migration
	for _, dir := range r.migrationFolders() {
		files, _ := r.list(dir)
		if name := r.find(files, path.Join(dir, migrationFile)); name != "" {
			migrations = append(migrations, Migration{Version: dir, Up: r.script(name, splitDrizzle)})
		} else if slices.ContainsFunc(files, isSQL) {
			r.note("%s is not run: it has no %s", dir, migrationFile)
		}
	}
	return r.done(migrations, renumber)
}

// History matches the rows from before 1.0 as Drizzle's upgrade of the table does: by
// the second in the folder's name, and by the hash where that does not decide.
func (d drizzleFolders) History(ctx context.Context, conn *pgx.Conn, migrations []Migration) (History, error) {
	h, rows, err := readHistory[drizzleRow](ctx, conn, drizzleTable(d.Table))
	for _, row := range rows {
		if row.Name != "" {
			h.Applied[row.Name] = true
			continue
		}
		second := time.UnixMilli(row.CreatedAt).UTC().Format("20060102150405")
		matches := slices.DeleteFunc(slices.Clone(migrations), func(m Migration) bool { return !strings.HasPrefix(m.Version, second) })
		if len(matches) == 0 {
			matches = migrations
		} else if len(matches) == 1 {
			h.Applied[matches[0].Version] = true
			continue
		}
		if i := slices.IndexFunc(matches, func(m Migration) bool { return drizzleHash(m) == row.Hash }); i >= 0 {
			h.Applied[matches[i].Version] = true
		}
	}
	return h, err
}
