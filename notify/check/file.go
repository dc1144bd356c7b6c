package check

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// maxFileSize bounds a migration or a dump, since each is held in memory.
const maxFileSize = 256 << 20

// file is a migration or a script, which findings can point into.
type file struct {
	path, repoPath string
	text           string
	lines          []string
}

func newFile(path, text string) *file {
	return &file{path: filepath.ToSlash(path), repoPath: repoPath(path), text: text, lines: strings.Split(text, "\n")}
}

// readFile reads a text. ifBinary says what is wrong with one that holds a NUL byte.
func readFile(path, ifBinary string) (*file, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxFileSize {
		return nil, fmt.Errorf("%s is over the limit of %d MB: leave its rows out", path, maxFileSize>>20)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, err := goosefile.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.ToSlash(path), err)
	}
	if strings.Contains(text, "\x00") {
		return nil, fmt.Errorf("%s %s", path, ifBinary)
	}
	return newFile(path, text), nil
}

// readScript reads the psql script that a flag names, if it names one.
func readScript(flag, path string) (*file, error) {
	if path == "" {
		return nil, nil
	}
	script, err := readFile(path, "is not plain SQL: write it with pg_dump --schema-only --format=plain, or convert it with pg_restore --file")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	return script, nil
}

// repoPath spells path from the root of its git work tree, if it is in one.
func repoPath(path string) string {
	absolute, _ := filepath.Abs(path)
	for dir, below := filepath.Dir(absolute), absolute; absolute != "" && dir != below; dir, below = filepath.Dir(dir), dir {
		if _, err := os.Stat(filepath.Join(dir, ".git")); err == nil {
			return strings.TrimPrefix(filepath.ToSlash(strings.TrimPrefix(absolute, dir)), "/")
		}
	}
	return filepath.ToSlash(path)
}

// secret matches from where a line starts to spell out a password: as SQL, as
// a libpq keyword, or in a URL.
var secret = regexp.MustCompile(`(?i)(password\s*(=|e?'|\$)|://[^/\s:]*:).*`)

// at puts f on a line of the file. Line 0 stands for the file as a whole.
func (s *file) at(line int, f finding.Finding) finding.Finding {
	f.File, f.RepoPath, f.Line = s.path, s.repoPath, max(line, 1)
	if line >= 1 && line <= len(s.lines) {
		// A report may be posted where the repository cannot be read.
		f.Excerpt = secret.ReplaceAllString(strings.TrimSpace(s.lines[line-1]), "$1…")
		if runes := []rune(f.Excerpt); len(runes) > 200 {
			f.Excerpt = string(runes[:200]) + "…"
		}
	}
	return f
}

// migration is a file with what its Source makes of it.
type migration struct {
	*file
	Migration
	// analysed is set for a pending one that ran to its end.
	analysed bool
}

func parseMigration(source Source, name string, f *file) *migration {
	parsed, _ := source.Parse(name, f.text)
	return &migration{file: f, Migration: parsed}
}

func readMigrations(ctx context.Context, source Source, dir string) (migrations []*migration, err error) {
	names, err := source.List(ctx, os.DirFS(dir))
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("there are no migrations in %s: pass their folder as --dir", dir)
	}
	for _, name := range names {
		f, err := readFile(filepath.Join(dir, name), "holds a NUL byte: save it as UTF-8")
		if err != nil {
			return nil, err
		}
		migrations = append(migrations, parseMigration(source, name, f))
	}
	return migrations, nil
}

func (m *migration) isProgram() bool { return m.Language != "" }

func (m *migration) statements() []sqltext.Statement { return sqltext.NewScanner(m.SQL).All() }
