package check

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/check/internal/scratchdb"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
	"github.com/shapedrop/shapedrop/sql"
)

// execute runs a batch. It may hold several statements, each with its own line, and
// any of which may have to be skipped.
func (r *replayer) execute(ctx context.Context, conn *pgx.Conn, batch Batch) error {
	scanner := sqltext.NewScanner(batch.SQL)
	scanner.BackslashEscapes = scratchdb.BackslashEscapes(conn)
	var statements []*statement
	for _, s := range scanner.All() {
		statements = append(statements, &statement{Statement: s, file: r.running[batch.Migration], line: batch.Lines[s.Line()-1]})
	}
	switch len(statements) {
	case 0:
		return batch.Send()
	case 1:
		err := r.executeOne(ctx, conn, statements[0], batch.Send)
		// up captures just ahead of a COMMIT that stands alone.
		if commit := statements[0].Starts("commit|end"); r.trace != nil && (commit || !pg.InTransaction(conn)) {
			r.trace.committed(commit)
		}
		return err
	}
	committed, err := r.executeEach(ctx, conn, statements)
	if committed && r.trace != nil {
		// up captures after a batch that commits. It did not send this one, so that is left to us.
		r.trace.committed(false)
		_, captureErr := sql.Capture(ctx, r.conn, sql.CaptureOptions{Source: "check", Recent: true})
		err = errors.Join(err, captureErr)
	}
	return err
}

// executeEach runs statements one by one to the same effect as sending them together.
// Outside a transaction, Postgres would wrap them in one of its own, which a
// BEGIN takes over and a COMMIT ends.
func (r *replayer) executeEach(ctx context.Context, conn *pgx.Conn, statements []*statement) (committed bool, err error) {
	exec := func(sql string) error { return conn.PgConn().Exec(ctx, sql).Close() }
	implicit := false
	for _, at := range statements {
		if !pg.InTransaction(conn) {
			if implicit, err = true, exec("BEGIN"); err != nil {
				return committed, err
			}
		}
		implicit = implicit && !at.Starts("begin", "start transaction")
		if err = r.executeOne(ctx, conn, at, func() error { return exec(at.SQL) }); err != nil {
			break
		}
		if committed = committed || at.Starts("commit|end"); committed && r.trace != nil {
			r.trace.partlyCommitted = true
		}
	}
	switch {
	case !implicit || !pg.InTransaction(conn):
		return committed, err
	case err != nil:
		return committed, errors.Join(err, exec("ROLLBACK"))
	}
	return true, exec("COMMIT")
}

// executeOne runs one statement, unless it would act beyond the scratch database.
func (r *replayer) executeOne(ctx context.Context, conn *pgx.Conn, at *statement, send func() error) error {
	if r.trace != nil {
		if err := r.trace.beforeStatement(ctx, conn, at); err != nil {
			return err
		}
		// It is the one skipped statement that can drop a table.
		if at.Starts("drop owned") && r.scratch.Skips(at.Statement) {
			r.add(at.locate(cannotAnalyse("Leave --scratch-db out, so that check starts a server of its own.",
				"DROP OWNED would revoke the role's rights on every database of --scratch-db")))
		}
	}
	err := r.scratch.Run(ctx, conn, at.Statement, send)
	if err != nil {
		r.failed = *at
	}
	return err
}
