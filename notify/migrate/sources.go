package migrate

import (
	"io"
	"io/fs"
	"path"
	"strings"
)

// sources is the file system that goose sees: the SQL migrations and nothing
// else, of which only the one that is about to run can be opened.
type sources struct {
	fsys    fs.FS
	files   []File
	current *source
}

// advance makes next the file that is about to run.
func (s *sources) advance(next *source) {
	if s.current != nil {
		next.earlier = s.current.earlier + s.current.substituted()
	}
	s.current = next
}

// Glob implements fs.GlobFS. Go files are left out because goose refuses to
// start if one is not registered, even one that was applied long ago.
func (s *sources) Glob(pattern string) ([]string, error) {
	var names []string
	for _, file := range s.files {
		if matched, err := path.Match(pattern, file.Name); err != nil {
			return nil, err
		} else if matched && !file.Go {
			names = append(names, file.Name)
		}
	}
	return names, nil
}

// Open implements fs.FS.
func (s *sources) Open(name string) (fs.File, error) {
	if s.current == nil || s.current.name != name {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return sourceFile{strings.NewReader(strings.Join(s.current.lines, "\n")), s.fsys, name}, nil
}

type sourceFile struct {
	io.Reader
	fsys fs.FS
	name string
}

func (f sourceFile) Stat() (fs.FileInfo, error) { return fs.Stat(f.fsys, f.name) }
func (f sourceFile) Close() error               { return nil }
