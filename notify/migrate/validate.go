package migrate

import (
	"context"
	"io/fs"

	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
)

// Outline is how goose reads a SQL migration.
type Outline struct {
	// Up and Down count its statements.
	Up, Down int
	// Transaction is false for a NO TRANSACTION file.
	Transaction bool
}

// Validate reads both halves of a SQL migration as goose does, with no database.
func Validate(ctx context.Context, fsys fs.FS, file File) (outline Outline, err error) {
	a := &attempt{m: &Migrator{}, step: step{file: file}}
	up, err := readSource(fsys, file.Name, false, &a.m.redactor)
	if err != nil {
		return outline, a.explain(ctx, err)
	}
	outline = Outline{Up: len(up.starts), Transaction: up.text.Line(goosefile.NoTransaction) == 0}
	down, err := readSource(fsys, file.Name, true, &a.m.redactor)
	if err != nil {
		return outline, a.explain(ctx, err)
	}
	outline.Down = len(down.starts)
	return outline, nil
}
