package check

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/tool"
	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// file is a migration or a script, which findings can point into.
type file struct {
	path, repoPath string
	text           string
	lines          []string
}

func newFile(path, text string) *file {
	return &file{path: filepath.ToSlash(path), repoPath: repoPath(path), text: text, lines: strings.Split(text, "\n")}
}

// readScript reads the psql script that a flag names, if it names one.
func readScript(flag, path string) (*file, error) {
	if path == "" {
		return nil, nil
	}
	data, err := fs.ReadFile(tool.Limited(os.DirFS(filepath.Dir(path))), filepath.Base(path))
	if err != nil {
		return nil, fmt.Errorf("%s: in %s: %w", flag, filepath.Dir(path), err)
	}
	text, err := goosefile.Decode(data)
	if err != nil || strings.Contains(text, "\x00") {
		return nil, fmt.Errorf("%s: %s is not plain SQL: write it with pg_dump --schema-only --format=plain, or convert it with pg_restore --file", flag, path)
	}
	return newFile(path, text), nil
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
	// What a command does is in no file.
	if s.path != "" {
		f.File, f.RepoPath, f.Line = s.path, s.repoPath, max(line, 1)
	}
	if line >= 1 && line <= len(s.lines) {
		// A report may be posted where the repository cannot be read.
		f.Excerpt = secret.ReplaceAllString(strings.TrimSpace(s.lines[line-1]), "$1…")
		if runes := []rune(f.Excerpt); len(runes) > 200 {
			f.Excerpt = string(runes[:200]) + "…"
		}
	}
	return f
}

// migration is one direction of a migration, with the file that it is in.
type migration struct {
	*file
	tool.Script
	Version, Language string
	Repeatable        bool
	// down is the other direction, if there is one. It has isDown set, and sharesFile if
	// both are in one file.
	down               *migration
	isDown, sharesFile bool
	// mayFail is set for an older one that only stands in for what really ran.
	mayFail bool
	// analysed is set for a pending one that ran to its end.
	analysed bool
}

func newMigration(dir string, described tool.Migration) *migration {
	half := func(script tool.Script) *migration {
		return &migration{
			file: newFile(filepath.Join(dir, script.Name), script.Text), Script: script,
			Version: described.Version, Language: described.Language, Repeatable: described.Repeatable,
		}
	}
	m := half(described.Up)
	if described.Down != nil {
		m.down = half(*described.Down)
		m.down.isDown, m.down.sharesFile = true, m.down.Name == m.Name
	}
	return m
}

// at puts f on a line of the migration. Line 0 stands for the file as a whole.
func (m *migration) at(line int, f finding.Finding) finding.Finding {
	f.Down = m.isDown
	return m.file.at(line, f)
}

func (m *migration) isProgram() bool { return m.Language != "" }

func (m *migration) statements() []sqltext.Statement { return sqltext.NewScanner(m.SQL).All() }
