package migrate

import (
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
)

// source is the half of a SQL file that is about to run.
type source struct {
	name string
	text goosefile.File
	// statements are all of its statements, of which goose has begun that many.
	statements []goosefile.Statement
	begun      int
}

// readSource reads one direction of a file, and refuses what goose would.
func readSource(fsys fs.FS, name string, down bool, redactor *goosefile.Redactor) (*source, error) {
	data, err := fs.ReadFile(fsys, name)
	if err != nil {
		return nil, err
	}
	text, err := goosefile.Decode(data)
	if err != nil {
		return nil, err
	}
	s := &source{name: name, text: goosefile.Split(text).Half(down)}
	redactor.Add(s.text)
	s.statements, err = s.text.Statements(os.LookupEnv)
	return s, err
}

// next returns the line of the statement that goose is about to run.
func (s *source) next() (line int) {
	if s.begun < len(s.statements) {
		line, s.begun = s.statements[s.begun].First, s.begun+1
	}
	return line
}

// sources is the file system that goose sees: the SQL migrations and nothing
// else, of which only the one that is about to run can be opened.
type sources struct {
	fsys    fs.FS
	files   []File
	current *source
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
	return sourceFile{strings.NewReader(s.current.text.String()), s.fsys, name}, nil
}

type sourceFile struct {
	io.Reader
	fsys fs.FS
	name string
}

func (f sourceFile) Stat() (fs.FileInfo, error) { return fs.Stat(f.fsys, f.name) }
func (f sourceFile) Close() error               { return nil }
