package tool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
	"github.com/shapedrop/shapedrop/notify/migrate"
)

// Names lists what Named takes.
func Names() []string {
	return []string{"goose", "drizzle", "prisma", "supabase", "flyway", "golang-migrate", "dbmate", "sql"}
}

// Named returns the Source of the tool of that name. The folder tells Drizzle's two
// layouts apart, and whether the database is Supabase's.
func Named(name string, folder fs.FS, options Options) (Source, error) {
	switch strings.ToLower(name) {
	case "goose":
		return Goose(options), nil
	case "drizzle", "drizzle-kit":
		if hasJournal(folder) {
			return withPlatform(drizzleJournal(options), folder), nil
		}
		return withPlatform(drizzleFolders(options), folder), nil
	case "prisma":
		return withPlatform(prisma(options), folder), nil
	case "supabase":
		return supabase(options), nil
	case "flyway":
		return flyway(options), nil
	case "golang-migrate", "migrate":
		return withPlatform(golangMigrate(options), folder), nil
	case "dbmate":
		return withPlatform(dbmate(options), folder), nil
	case "sql", "plain":
		return plain(options), nil
	}
	return nil, fmt.Errorf("%q is not a tool that check reads: use %s", name, strings.Join(Names(), ", "))
}

// Detect returns the Source of the tool whose folder this is. dir is the folder's path,
// for messages and as a hint, and may be "".
func Detect(folder fs.FS, dir string, options Options) (Source, error) {
	s := survey{reader: reader{ctx: context.Background(), folder: folder}, dir: dir, texts: map[string]string{}}
	if s.files, s.folders = s.list("."); len(s.problems) > 0 {
		return nil, errors.Join(s.problems...)
	}
	for _, name := range s.files {
		if isSQL(name) {
			// Read reports a file that cannot be read. This decodes UTF-16, as up does.
			data, _ := fs.ReadFile(folder, name)
			s.texts[name], _ = goosefile.Decode(data)
		}
	}
	names, err := s.candidates()
	if err != nil {
		return nil, err
	} else if len(names) > 1 {
		return nil, fmt.Errorf("these could be the migrations of %s: say which, with --tool %s", strings.Join(names, " or "), strings.Join(names, " or --tool "))
	}
	return Named(names[0], folder, options)
}

// survey is what Detect knows of a folder.
type survey struct {
	reader
	dir            string
	files, folders []string
	// texts holds the SQL files at the top of the folder, by name.
	texts map[string]string
}

// candidates returns at least one tool's name. The signs are in order of strength: a
// tool's own files or annotations, then a project's layout, then the look of the SQL.
func (s *survey) candidates() (names []string, err error) {
	isGoose := s.anyText(gooseAnnotation) || slices.ContainsFunc(s.files, func(name string) bool {
		_, numbered := goosefile.Version(name)
		return numbered && path.Ext(name) == ".go"
	})
	if isGoose && s.gooseAccepts() {
		// Other tools' files may be there too, where one of them writes the SQL for goose.
		return []string{"goose"}, nil
	}
	isPrisma, isDrizzle := s.folderTools()
	found := map[string]bool{
		"goose":          isGoose,
		"drizzle":        isDrizzle || hasJournal(s.folder),
		"prisma":         isPrisma,
		"flyway":         slices.ContainsFunc(s.files, isFlywayMigration),
		"golang-migrate": slices.ContainsFunc(s.files, golangMigrateUp.MatchString),
		"dbmate":         s.anyText(dbmateDirective),
	}
	if names = slices.DeleteFunc(Names(), func(name string) bool { return !found[name] }); len(names) > 0 {
		return names, nil
	}

	numbered := slices.ContainsFunc(s.files, supabaseNames.meant.MatchString)
	switch {
	case s.has("ops.json", "*/ops.json", "app/*/ops.json", "migrations/app/*/ops.json"):
		return nil, errors.New("these are migrations of Prisma 8, which are not SQL files: use shapedrop check -- COMMAND")
	case !numbered && slices.Contains(s.folders, "migrations"):
		// The SQL beside it, such as Supabase's seed.sql, is no migration.
		return nil, fmt.Errorf("the migrations seem to be one folder down: pass --dir %s", display.Shell(filepath.Join(s.dir, "migrations")))
	case numbered && s.isSupabase():
		return []string{"supabase"}, nil
	case s.anyText(regexp.MustCompile(drizzleBreakpoint)):
		// Without its journal, Drizzle cannot run them, but a script may.
		return []string{"sql", "drizzle"}, nil
	case !numbered && slices.ContainsFunc(flywayFiles(&s.reader, "."), isFlywayMigration):
		return []string{"flyway"}, nil
	case len(s.texts) > 0:
		return []string{"sql"}, nil
	}
	return nil, errors.New("there are no migrations: pass their folder as --dir, or for a tool whose migrations are code, use shapedrop check -- COMMAND")
}

var (
	gooseAnnotation = regexp.MustCompile(`(?m)^\s*--.*\+goose`)
	golangMigrateUp = regexp.MustCompile(`(?i)^\d+[_ ].*\.up\.\w+$`)
	// prismaComment is how Prisma heads each statement that it writes.
	prismaComment = regexp.MustCompile(`(?m)^-- (Create|Alter|Drop)(Table|Index|Enum)\r?$`)
)

func (s *survey) anyText(pattern *regexp.Regexp) bool {
	for _, text := range s.texts {
		if pattern.MatchString(text) {
			return true
		}
	}
	return false
}

func (s *survey) has(patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		names, _ := fs.Glob(s.folder, pattern)
		return len(names) > 0
	})
}

// gooseAccepts reports whether each SQL file has a goose version of its own.
func (s *survey) gooseAccepts() bool {
	_, err := migrate.Files(s.ctx, s.folder)
	return err == nil
}

// folderTools tells the two tools apart that keep a migration.sql in each folder. If
// nothing does, both are candidates.
func (s *survey) folderTools() (isPrisma, isDrizzle bool) {
	var scripts []string
	for _, dir := range s.folders {
		files, _ := s.list(dir)
		if name := s.find(files, path.Join(dir, migrationFile)); name != "" {
			scripts = append(scripts, name)
		}
	}
	isPrisma, isDrizzle = s.has(prismaLockFile), len(scripts) > 0 && s.has("*/snapshot.json")
	if isPrisma || isDrizzle || len(scripts) == 0 {
		return isPrisma, isDrizzle
	}
	for _, name := range scripts {
		text := s.text(name)
		isPrisma, isDrizzle = isPrisma || prismaComment.MatchString(text), isDrizzle || strings.Contains(text, drizzleBreakpoint)
	}
	return isPrisma || !isDrizzle, isDrizzle || !isPrisma
}

// isSupabase tells Supabase from plain SQL, whose files may have the same names.
func (s *survey) isSupabase() bool {
	if absolute, _ := filepath.Abs(s.dir); s.dir != "" && strings.HasSuffix(filepath.ToSlash(absolute), "/supabase/migrations") {
		return true
	}
	return reliesOnSupabase(slices.Collect(maps.Values(s.texts)))
}

func hasJournal(folder fs.FS) bool {
	// The snapshots count too, so that a lost journal is reported as that.
	names, _ := fs.Glob(folder, "meta/*_*.json")
	return len(names) > 0
}

// isFlywayMigration wants the two underscores, since plain files are called V1.sql too.
func isFlywayMigration(name string) bool {
	parts := flywayName.FindStringSubmatch(path.Base(name))
	return parts != nil && parts[4] == "" && strings.Contains(parts[0], "__")
}
