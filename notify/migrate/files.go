package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"

	"github.com/pressly/goose/v3"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
)

// File is one migration.
type File struct {
	Version int64
	// Name is the file's, without a folder.
	Name string
	// Go says that it is written in Go, and so runs only in a program that has
	// it compiled in.
	Go bool

	registered bool
}

// lookalike matches a name that was probably meant for a migration.
var lookalike = regexp.MustCompile(`(?i)\.sql\s*$|^\d+_[^.]*$|^\d+_.*\.(p|pg)?sql?\b|^\d+_.*\.txt$`)

// Files lists the migrations at the top of fsys, by version. As for goose's
// command line, a .sql file with no version, or two of one version, is an error.
// It tells notify.Progress of any file that looks like a migration, and that
// goose would pass over in silence.
func Files(ctx context.Context, fsys fs.FS) ([]File, error) {
	entries, err := fs.ReadDir(fsys, ".")
	if err != nil {
		return nil, fmt.Errorf("read the migrations: %w", err)
	}
	var (
		files    []File
		problems []error
	)
	for _, entry := range entries {
		name := entry.Name()
		version, isMigration := goosefile.Version(name)
		switch ext := path.Ext(name); {
		case ext == ".sql" && !isMigration:
			problems = append(problems, fmt.Errorf(
				"%s has no version: name it like 00001_create_users.sql, or move it out of the folder", name))
		case isMigration:
			files = append(files, File{Version: version, Name: name, Go: ext == ".go"})
		case !entry.IsDir() && lookalike.MatchString(name):
			notify.Progress(ctx, fmt.Sprintf("%s is not run: a migration's name must end in .sql", name))
		}
	}
	slices.SortStableFunc(files, byVersion)
	for i := 1; i < len(files); i++ {
		if files[i].Version == files[i-1].Version {
			problems = append(problems, fmt.Errorf(
				"%s and %s have the same version: renumber the one that is not yet applied", files[i-1].Name, files[i].Name))
		}
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	return files, nil
}

func byVersion(a, b File) int { return cmp.Compare(a.Version, b.Version) }

func find(files []File, version int64) (int, bool) {
	return slices.BinarySearchFunc(files, File{Version: version}, byVersion)
}

// withRegistered marks the Go migrations that goose can run, and adds those
// that have no file here.
func withRegistered(files []File, known []*goose.Source) []File {
	files = slices.Clone(files)
	for _, source := range known {
		if source.Type != goose.TypeGo {
			continue
		}
		i, found := find(files, source.Version)
		if !found {
			name := fmt.Sprintf("%d.go", source.Version)
			if source.Path != "" {
				name = path.Base(source.Path)
			}
			files = slices.Insert(files, i, File{Version: source.Version, Name: name, Go: true})
		}
		files[i].registered = true
	}
	return files
}
