package tool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
)

// reader reads one folder for a Source. It goes on after a problem, since Read has
// to return all that it could read.
type reader struct {
	ctx    context.Context
	folder fs.FS
	// tool is the tool's name in a sentence. dropsMark says that it copes with a
	// byte order mark.
	tool      string
	dropsMark bool
	problems  []error
}

func (r *reader) fail(format string, args ...any) {
	r.problems = append(r.problems, fmt.Errorf(format, args...))
}

func (r *reader) note(format string, args ...any) {
	notify.Progress(r.ctx, fmt.Sprintf(format, args...))
}

// list returns the names in a folder, in the order of their bytes, less the hidden ones.
func (r *reader) list(dir string) (files, folders []string) {
	entries, err := fs.ReadDir(r.folder, dir)
	if err != nil {
		r.fail("read the migrations: %w", err)
	}
	for _, entry := range entries {
		name, isFolder := path.Join(dir, entry.Name()), entry.IsDir()
		if entry.Type()&fs.ModeSymlink != 0 {
			target, err := fs.Stat(r.folder, name)
			isFolder = err == nil && target.IsDir()
		}
		switch {
		case strings.HasPrefix(entry.Name(), "."):
		case isFolder:
			folders = append(folders, name)
		default:
			files = append(files, name)
		}
	}
	return files, folders
}

// naming is how a tool wants its files named.
type naming struct {
	// exact matches the names that the tool runs, and meant also those that were
	// plainly meant for it, such as in another case.
	exact, meant *regexp.Regexp
	example      string
}

// match returns the submatches of each file that is meant as a migration. The first
// is the whole name.
func (r *reader) match(files []string, n naming) (matches [][]string) {
	for _, name := range files {
		parts := n.meant.FindStringSubmatch(path.Base(name))
		if parts == nil {
			if isSQL(name) {
				r.note("%s is not run: %s takes only names like %s", name, r.tool, n.example)
			}
			continue
		}
		if !n.exact.MatchString(parts[0]) {
			r.misnamed(name, "like "+n.example)
		}
		parts[0] = name
		matches = append(matches, parts)
	}
	return matches
}

// find returns the one of files that has the wanted name, if need be in another case, or "".
func (r *reader) find(files []string, wanted string) (found string) {
	for _, name := range files {
		if name == wanted {
			return name
		}
		if strings.EqualFold(name, wanted) {
			found = name
		}
	}
	if found != "" {
		r.misnamed(found, wanted)
	}
	return found
}

func (r *reader) misnamed(name, better string) {
	r.note("%s is checked, but %s will not run it under that name: name it %s", name, r.tool, better)
}

// text returns a file's text, or "" after a problem.
func (r *reader) text(name string) string {
	text, err := readText(r.folder, name)
	if err != nil {
		r.problems = append(r.problems, err)
	}
	return text
}

// script returns a file that is all of one direction, with the batches that split makes of it.
func (r *reader) script(name string, split func(*Script)) Script {
	text := r.text(name)
	if !r.dropsMark && r.hasMark(name) {
		r.note("%s starts with a byte order mark, on which %s fails: save it as UTF-8 without one", name, r.tool)
	}
	script := Script{Name: name, Text: text, SQL: text}
	split(&script)
	return script
}

func (r *reader) hasMark(name string) bool {
	file, err := r.folder.Open(name)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	head := make([]byte, 3)
	n, _ := file.Read(head)
	return bytes.Equal(head[:n], []byte("\ufeff"))
}

// done returns what Read returns. It refuses two migrations of one version, with advice.
func (r *reader) done(migrations []Migration, advice string) ([]Migration, error) {
	first := map[string]string{}
	for _, m := range migrations {
		if other, taken := first[m.Version]; taken {
			r.fail("%s and %s have the same version: %s", other, m.Up.Name, advice)
		}
		first[m.Version] = m.Up.Name
	}
	return migrations, errors.Join(r.problems...)
}

const renumber = "renumber the one that is not yet applied"

// addDown gives the migration of a version its other direction.
func (r *reader) addDown(migrations []Migration, version string, down Script) {
	for i, m := range migrations {
		if m.Version != version {
			continue
		}
		if m.Down != nil {
			r.fail("%s and %s undo the same version: remove or renumber one", m.Down.Name, down.Name)
		}
		migrations[i].Down = &down
		return
	}
	r.note("%s is not run: no migration has its version", down.Name)
}

func isSQL(name string) bool { return strings.EqualFold(path.Ext(name), ".sql") }

// migrationFile is the script in a migration's own folder, for Prisma and Drizzle.
const migrationFile = "migration.sql"

// migrationFolders lists the folders for a tool that has one for each migration.
func (r *reader) migrationFolders() []string {
	files, folders := r.list(".")
	for _, name := range files {
		if isSQL(name) {
			r.note("%s is not run: %s takes only FOLDER/%s", name, r.tool, migrationFile)
		}
	}
	return folders
}
