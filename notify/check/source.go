package check

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/shapedrop/shapedrop/notify/check/finding"
)

// maxFileSize bounds a migration or a dump, since each is held in memory.
const maxFileSize = 256 << 20

// source is a file that findings can point into.
type source struct {
	path, repoPath string
	text           string
	lines          []string
}

func readSource(path string) (*source, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Size() > maxFileSize {
		return nil, fmt.Errorf("%s is over the limit of %d MB: leave its rows out", path, maxFileSize>>20)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return newSource(path, data), nil
}

func newSource(path string, data []byte) *source {
	// As up does, for editors on Windows. Bytes that it cannot decode, it refuses.
	if decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data); err == nil {
		data = decoded
	}
	// A second mark would have up decode the text again, unseen by substitute.
	text := strings.TrimLeft(string(data), "\ufeff")
	return &source{path: filepath.ToSlash(path), repoPath: repoPath(path), text: text, lines: strings.Split(text, "\n")}
}

// repoPath spells path from the root of its git work tree, if it is in one.
func repoPath(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		for dir, below := filepath.Dir(absolute), absolute; dir != below; dir, below = filepath.Dir(dir), dir {
			if _, err := fs.Stat(os.DirFS(dir), ".git"); err == nil {
				if relative, err := filepath.Rel(dir, absolute); err == nil {
					return filepath.ToSlash(relative)
				}
			}
		}
	}
	return filepath.ToSlash(path)
}

// secret matches from where a line starts to spell out a password: as SQL, as
// a libpq keyword, or in a URL.
var secret = regexp.MustCompile(`(?i)(password\s*(=|e?'|\$)|://[^/\s:]*:).*`)

// at places f on a line of the file. Line 0 stands for the file as a whole.
func (s *source) at(line int, f finding.Finding) finding.Finding {
	f.File, f.RepoPath, f.Line = s.path, s.repoPath, max(line, 1)
	if line >= 1 && line <= len(s.lines) {
		// Reports travel further than the repository does.
		f.Source = secret.ReplaceAllString(strings.TrimSpace(s.lines[line-1]), "$1…")
		if runes := []rune(f.Source); len(runes) > 200 {
			f.Source = string(runes[:200]) + "…"
		}
	}
	return f
}

// readScript reads the psql script that a flag names, if it names one.
func readScript(flag, path string) (*source, error) {
	if path == "" {
		return nil, nil
	}
	script, err := readSource(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	if strings.Contains(script.text, "\x00") {
		return nil, fmt.Errorf("%s: %s is not plain SQL: write it with pg_dump --schema-only --format=plain, or convert it with pg_restore --file", flag, path)
	}
	return script, nil
}
