package migrate

import (
	"context"
	"database/sql/driver"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// A migration holds its locks until it commits. So the version row, the capture
// and the COMMIT go to the server together, unless a hook has to come between.

// queueVersion keeps goose's write to the version table for the commit.
func (a *attempt) queueVersion(query string, args []driver.NamedValue) {
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = arg.Value
	}
	a.queued.Queue(query, values...)
}

// commit ends a transaction that goose or a Go migration began. last says that
// nothing of the migration comes after it.
func (a *attempt) commit(ctx context.Context, conn *pgx.Conn, last bool) (err error) {
	var markers []notify.Marker
	if last {
		markers, err = a.finish(ctx, conn)
	} else if canCommit(conn) {
		markers, err = a.captureTransaction(ctx, conn, &pgx.Batch{}, true)
	}
	if err == nil && pg.InTransaction(conn) {
		err = a.send(ctx, conn, &pgx.Batch{}, true)
	}
	if err != nil {
		rollBack(ctx, conn)
		return err
	}
	a.add(markers)
	return nil
}

// finish runs once the migration's SQL has: in place of goose's COMMIT, or where
// there is no transaction, after goose has recorded the version. It returns the
// markers of the last transaction, which it leaves open if a hook saw it.
func (a *attempt) finish(ctx context.Context, conn *pgx.Conn) (markers []notify.Marker, err error) {
	a.finished = true
	for _, hook := range a.m.options.Hooks {
		if hook.Changed != nil {
			if err := hook.Changed(ctx, conn); err != nil {
				return nil, err
			}
			a.uncaptured = true
		}
	}
	if canCommit(conn) {
		hooked := slices.ContainsFunc(a.m.options.Hooks, func(hook Hook) bool { return hook.Captured != nil })
		if err = a.collectTriggered(ctx); err == nil {
			markers, err = a.captureTransaction(ctx, conn, &a.queued, !hooked)
		}
	} else if err = a.send(ctx, conn, &a.queued, false); err == nil {
		if a.partial = true; a.uncaptured || a.file.Go {
			err = a.captureCommitted(ctx, false)
		}
	}
	for _, hook := range a.m.options.Hooks {
		if hook.Captured != nil && err == nil {
			err = hook.Captured(ctx, conn, slices.Concat(a.committed, markers))
		}
	}
	return markers, err
}

// captureTransaction sends what batch holds, the capture, and if told to the COMMIT.
func (a *attempt) captureTransaction(ctx context.Context, conn *pgx.Conn, batch *pgx.Batch, commit bool) (markers []notify.Marker, err error) {
	if !a.m.options.NoCapture {
		// A transaction that the file began has no version yet.
		if !a.file.Go && a.partial {
			if _, err := conn.Exec(ctx, a.identify()); err != nil {
				return nil, err
			}
		}
		notify.QueueCapture(batch, sourceGoose, &markers)
		batch.Queue(`SELECT WHERE pg_catalog.current_setting('shapedrop.incomplete', true) = 'on'`).Exec(func(tag pgconn.CommandTag) error {
			a.incomplete.CompareAndSwap(false, tag.RowsAffected() > 0)
			return nil
		})
	}
	if err := a.send(ctx, conn, batch, commit); err != nil {
		return nil, err
	}
	return markers, nil
}

// send takes one round trip. The server skips whatever follows an error.
func (a *attempt) send(ctx context.Context, conn *pgx.Conn, batch *pgx.Batch, commit bool) error {
	if commit {
		batch.Queue("COMMIT").Exec(func(tag pgconn.CommandTag) error {
			if tag.String() == "ROLLBACK" {
				return pgx.ErrTxCommitRollback
			}
			return nil
		})
	}
	if batch.Len() == 0 {
		return nil
	}
	for _, query := range batch.QueuedQueries {
		// Parsing the same two queries for every migration adds a quarter to a capture.
		if len(query.Arguments) > 0 && !a.m.pooled && !a.m.deallocated.Load() {
			name := fmt.Sprintf("shapedrop_%08x", crc32.ChecksumIEEE([]byte(query.SQL)))
			if _, err := conn.Prepare(ctx, name, query.SQL); err != nil {
				return err
			}
			query.SQL = name
		}
	}
	return conn.SendBatch(ctx, batch).Close()
}

// rollBack closes the connection if it has to, which rolls back as well.
func rollBack(ctx context.Context, conn *pgx.Conn) {
	if !pg.InTransaction(conn) {
		return
	}
	if _, err := conn.Exec(ctx, "ROLLBACK"); err != nil {
		_ = conn.Close(ctx)
	}
}
