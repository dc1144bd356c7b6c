package commands

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/migrate"
)

func validateCommand() *cli.Command {
	return &cli.Command{
		Name:     "validate",
		Usage:    "check that goose can read the files in --dir, or the one that it names",
		Category: categoryFiles,
		Flags:    []cli.Flag{dirFlag(), jsonFlag()},
		Action:   runValidate,
	}
}

func runValidate(c *cli.Context) error {
	if err := wantArgs(c, 0, 0); err != nil {
		return err
	}
	dir, files, err := filesToValidate(c)
	if err != nil {
		return err
	}
	type outline struct {
		File        string `json:"file"`
		Up          int    `json:"up"`
		Down        int    `json:"down"`
		Transaction bool   `json:"transaction"`
		Error       string `json:"error,omitempty"`
	}
	out, outlines := newPrinter(c), []outline{}
	if len(files) == 0 {
		out.Progress("there are no migrations in " + c.String("dir") + ": pass their folder as --dir")
	}
	var problems []error
	for _, file := range files {
		if file.Go {
			out.Progress(file.Name + " is left to the Go compiler")
			continue
		}
		o, err := migrate.Validate(c.Context, dir, file)
		outlines = append(outlines, outline{File: file.Name, Up: o.Up, Down: o.Down, Transaction: o.Transaction})
		if err != nil {
			problems, outlines[len(outlines)-1].Error = append(problems, err), err.Error()
		} else {
			out.Line("%s: %d up, %d down", file.Name, o.Up, o.Down)
		}
	}
	return errors.Join(append(problems, out.JSON(map[string]any{"files": outlines}))...)
}

func filesToValidate(c *cli.Context) (fs.FS, []migrate.File, error) {
	if info, err := os.Stat(c.String("dir")); err == nil && !info.IsDir() {
		dir, name := os.DirFS(filepath.Dir(c.String("dir"))), info.Name()
		// Its neighbours' faults are not this file's.
		files, err := migrate.Files(c.Context, only{dir, info})
		if err == nil && len(files) == 0 {
			err = fmt.Errorf("%s is not a migration: name it like 00001_create_users.sql", name)
		}
		return dir, files, err
	}
	dir, err := migrationDir(c)
	if err != nil {
		return nil, nil, err
	}
	files, err := migrate.Files(notify.WithProgress(c.Context, newPrinter(c).Progress), dir)
	return dir, files, err
}

// only is a folder that lists one file.
type only struct {
	fs.FS
	file fs.FileInfo
}

func (o only) ReadDir(string) ([]fs.DirEntry, error) {
	return []fs.DirEntry{fs.FileInfoToDirEntry(o.file)}, nil
}
