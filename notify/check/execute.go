package check

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/sandbox"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/sql"
)

// execute runs what goose takes for one statement. A StatementBegin block may
// hold several, and each needs its own line and its own leave to run.
func (r *replay) execute(ctx context.Context, conn *pgx.Conn, block migrate.Statement, run func() error) error {
	file := r.running[block.File]
	scanner := sqltext.NewScanner(block.SQL)
	scanner.BackslashEscapes = sandbox.BackslashEscapes(conn)
	statements := scanner.All()
	locate := func(s sqltext.Statement) *place {
		return &place{file: file, line: file.lineAfter(block.Line, s.Line()-1), Statement: s}
	}
	switch len(statements) {
	case 0:
		return run()
	case 1:
		err := r.step(ctx, conn, locate(statements[0]), run)
		// up captures just ahead of a COMMIT that stands alone.
		if commit := statements[0].Starts("commit|end"); r.trace != nil && (commit || conn.PgConn().TxStatus() == 'I') {
			r.trace.committed(commit)
		}
		return err
	}
	places := make([]*place, len(statements))
	for i, statement := range statements {
		places[i] = locate(statement)
	}
	committed, err := r.block(ctx, conn, places)
	if committed && r.trace != nil {
		// As up does after such a block, which it has not seen us run.
		r.trace.committed(false)
		_, captureErr := sql.Capture(ctx, r.conn, sql.CaptureOptions{Source: "goose", Migration: file.version, Recent: true})
		err = errors.Join(err, captureErr)
	}
	return err
}

// block runs statements one by one to the same effect as sending them together.
// Outside a transaction, Postgres would wrap them in one of its own, which a
// BEGIN takes over and a COMMIT ends.
func (r *replay) block(ctx context.Context, conn *pgx.Conn, places []*place) (committed bool, err error) {
	exec := func(sql string) error { return conn.PgConn().Exec(ctx, sql).Close() }
	implicit := false
	for _, at := range places {
		if conn.PgConn().TxStatus() == 'I' {
			if implicit, err = true, exec("BEGIN"); err != nil {
				return committed, err
			}
		}
		implicit = implicit && !at.Starts("begin", "start transaction")
		if err = r.step(ctx, conn, at, func() error { return exec(at.SQL) }); err != nil {
			break
		}
		if committed = committed || at.Starts("commit|end"); committed && r.trace != nil {
			r.trace.strayed = true
		}
	}
	switch {
	case !implicit || conn.PgConn().TxStatus() == 'I':
		return committed, err
	case err != nil:
		return committed, errors.Join(err, exec("ROLLBACK"))
	}
	return true, exec("COMMIT")
}

// step runs one SQL statement, unless it would act beyond the sandbox.
func (r *replay) step(ctx context.Context, conn *pgx.Conn, at *place, run func() error) (err error) {
	if r.trace != nil {
		if err := r.trace.before(ctx, conn, at); err != nil {
			return err
		}
	}
	if r.box.Skips(at.Statement) {
		// It is the one skipped statement that can take a table away.
		if r.trace != nil && at.Starts("drop owned") {
			f := finding.New(finding.CouldNotAnalyse, "could not analyse: DROP OWNED would revoke the role's rights on every database of --scratch-db")
			f.Fix = "Leave --scratch-db out, so that check starts a server of its own."
			r.add(at.file.at(at.line, f))
		}
		err = r.box.Substitute(ctx, conn, at.Statement)
	} else if err = run(); err == nil {
		r.box.Ran(at.Statement)
	}
	if err != nil {
		r.failed = at
	}
	return err
}
