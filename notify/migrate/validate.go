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
	for i, count := range []*int{&outline.Up, &outline.Down} {
		half, err := readSource(fsys, file.Name, i == 1, &a.m.redactor)
		if err != nil {
			return outline, a.explain(ctx, err)
		} else if cut := half.text.CutBody(half.statements); cut != nil {
			return outline, a.explain(ctx, cut)
		}
		*count, outline.Transaction = len(half.statements), half.text.Line(goosefile.NoTransaction) == 0
	}
	return outline, nil
}
