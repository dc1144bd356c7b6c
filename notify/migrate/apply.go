package migrate

import (
	"context"
	dbsql "database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/pressly/goose/v3"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

var errGoMigration = errors.New("this is a Go migration, which only a program that has it compiled in can run: " +
	"wrap yours with the package github.com/shapedrop/shapedrop/notify/migrate, or run it under shapedrop exec")

// apply runs one migration. If an attempt was rolled back whole, it starts over when a
// hook asks for that, or after a lock timeout while there are retries left.
func (m *Migrator) apply(ctx context.Context, step step) Result {
	result, start := Result{File: step.file, Down: step.down}, time.Now()
	retries, delays := m.options.LockRetries, pg.Backoff(max(m.options.LockTimeout, 100*time.Millisecond), 30*time.Second)
	prepared := prepared{}
	_ = pg.StartOver(func() error {
		a := &attempt{m: m, step: step, prepared: prepared}
		err := a.run(ctx)
		result.Duration, result.Markers, result.Err = time.Since(start), a.committed, nil
		if err != nil {
			result.Err = a.explain(ctx, err)
		}
		switch {
		case a.partial || a.done:
		case errors.Is(err, ErrStartOver):
			notify.Progress(ctx, step.file.Name+" was rolled back after a trial, and runs again")
			return ErrStartOver
		case pg.HasCode(err, pg.LockNotAvailable) && m.options.LockTimeout > 0 && retries > 0:
			notify.Progress(ctx, fmt.Sprintf("%s did not get a lock within %s; %d more tries", step.file.Name, m.options.LockTimeout, retries))
			if retries--; pg.Sleep(ctx, delays.NextBackOff()) == nil {
				return ErrStartOver
			}
		}
		return nil
	})
	return result
}

// run has goose run the migration, between the hooks that go round it.
func (a *attempt) run(ctx context.Context) (err error) {
	m := a.m
	provider := m.provider
	if a.file.Go && !a.file.registered {
		return errGoMigration
	} else if !a.file.Go {
		if a.source, err = readSource(m.options.FS, a.file.Name, a.down, &m.redactor); err != nil {
			return err
		}
		m.sources.current = a.source
		a.queued.Queue(pg.UndoDump)
		// A Provider parses a file once, and ours differs with the direction.
		if provider, err = m.providerFor(a.file); err != nil {
			return err
		}
	}

	var entered []Hook
	for _, hook := range m.options.Hooks {
		entered = append(entered, hook)
		if hook.Before != nil {
			if err = m.withConn(ctx, func(conn *pgx.Conn) error { return hook.Before(ctx, conn) }); err != nil {
				break
			}
		}
	}
	if err == nil {
		m.versions.applied = a.down
		before := *m.versions
		m.attempt.Store(a)
		_, err = provider.ApplyVersion(ctx, a.file.Version, !a.down)
		m.attempt.Store(nil)
		if partial, ok := errors.AsType[*goose.PartialError](err); ok {
			err = partial.Err
		}
		// After a failed commit goose rolls back, and adds that it was too late to.
		if both, ok := err.(interface{ Unwrap() []error }); ok && errors.Is(both.Unwrap()[len(both.Unwrap())-1], dbsql.ErrTxDone) {
			err = both.Unwrap()[0]
		}
		if err == nil && a.unclosed {
			err = pg.ErrLeftOpen
		}
		if a.done = err == nil; !a.done {
			*m.versions = before
		}
		// A Go migration that was handed the pool may have committed anything.
		a.partial = a.partial || a.file.Go && !a.transactional
	}

	// What follows has to run, however the migration ended.
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = pg.Detached(ctx, lastCaptureTimeout)
		defer cancel()
	}
	if err == nil && !a.finished {
		err = m.withConn(ctx, func(conn *pgx.Conn) error {
			_, err := a.finish(ctx, conn)
			return err
		})
	} else if err != nil && a.partial {
		err = errors.Join(err, a.captureCommitted(ctx, false))
	}
	// A capture that left work is finished now. The next migration could undo a change
	// that is not marked yet, or change a new table that is not in the baseline yet.
	if err == nil && a.incomplete.Load() {
		err = a.captureCommitted(ctx, false)
	}
	for _, hook := range entered {
		if hook.After != nil {
			failure := err
			err = errors.Join(err, m.withConn(ctx, func(conn *pgx.Conn) error { return hook.After(ctx, conn, a.committed, failure) }))
		}
	}
	return err
}

// providerFor returns a Provider that has yet to parse the file.
func (m *Migrator) providerFor(file File) (*goose.Provider, error) {
	if !m.parsed[file.Version] {
		m.parsed[file.Version] = true
		return m.provider, nil
	}
	return m.newProvider()
}

// withConn lends out the connection that goose used last, and will use next.
func (m *Migrator) withConn(ctx context.Context, use func(*pgx.Conn) error) error {
	pooled, err := m.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = pooled.Close() }()
	return pooled.Raw(func(raw any) error { return use(raw.(*conn).Conn.Conn()) })
}
