package migrate

import (
	"context"
	dbsql "database/sql"
	"database/sql/driver"
	"errors"
	"io/fs"

	"github.com/pressly/goose/v3"
)

// Outline is how goose reads a SQL migration.
type Outline struct {
	// Up and Down count its statements.
	Up, Down int
	// Transaction is false for a NO TRANSACTION file.
	Transaction bool
}

// Validate has goose parse both halves of a SQL migration, with no database.
func Validate(ctx context.Context, fsys fs.FS, file File) (outline Outline, err error) {
	// goose keeps its parser to itself, so it is made to run the file on a
	// driver that only counts.
	for _, down := range []bool{false, true} {
		a := &attempt{step: step{file: file, down: down}}
		if a.source, err = readSource(fsys, file.Name, down); err != nil {
			return outline, a.explain(ctx, err)
		}
		counter := &counter{}
		db := dbsql.OpenDB(counter)
		provider, err := goose.NewProvider(goose.DialectPostgres, db, &sources{fsys: fsys, files: []File{file}, current: a.source},
			goose.WithDisableVersioning(true), goose.WithDisableGlobalRegistry(true))
		if err == nil {
			_, err = provider.ApplyVersion(ctx, file.Version, !down)
		}
		if err = errors.Join(err, db.Close()); err != nil {
			return outline, a.explain(ctx, err)
		}
		if outline.Transaction = counter.began; down {
			outline.Down = counter.statements
		} else {
			outline.Up = counter.statements
		}
	}
	return outline, nil
}

// counter is a connector, its one connection, and that connection's transaction.
type counter struct {
	statements int
	began      bool
}

func (c *counter) Connect(context.Context) (driver.Conn, error) { return c, nil }
func (c *counter) Driver() driver.Driver                        { return nil }
func (c *counter) Prepare(string) (driver.Stmt, error)          { return nil, errors.ErrUnsupported }
func (c *counter) Close() error                                 { return nil }
func (c *counter) Commit() error                                { return nil }
func (c *counter) Rollback() error                              { return nil }

func (c *counter) Begin() (driver.Tx, error) {
	c.began = true
	return c, nil
}

func (c *counter) ExecContext(context.Context, string, []driver.NamedValue) (driver.Result, error) {
	c.statements++
	return driver.ResultNoRows, nil
}
