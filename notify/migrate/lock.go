package migrate

import (
	"context"
	"fmt"
	"time"

	"github.com/pressly/goose/v3/lock"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/sql"
)

// locked runs work while no other run migrates this database, with the version
// table in place. The lock is goose's own, so it also keeps out a Provider that
// has a session locker.
func (m *Migrator) locked(ctx context.Context, work func(context.Context) error) error {
	waiting := func() { notify.Progress(ctx, "waiting for another run to finish migrating") }
	return sql.WithLock(ctx, m.config, lock.DefaultLockID, waiting, func(ctx context.Context) error {
		if !m.options.NoVersioning {
			if err := m.awaitVersions(ctx); err != nil {
				return fmt.Errorf("prepare the version table %s: %w", m.versions.Tablename(), err)
			}
		}
		return work(ctx)
	})
}

// awaitVersions creates the version table, or waits for whoever is writing it:
// a run that was killed loses its lock while its last COMMIT may be under way.
func (m *Migrator) awaitVersions(ctx context.Context) error {
	if !m.versions.exists {
		if err := m.versions.create(ctx, m); err != nil {
			return err
		}
	}
	for {
		var busy bool
		err := m.pool.QueryRow(ctx, `
			SELECT EXISTS (SELECT FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_database d ON d.oid = l.database
			WHERE l.relation = $1::text::regclass AND l.mode = 'RowExclusiveLock' AND d.datname = pg_catalog.current_database())`,
			m.versions.Tablename()).Scan(&busy)
		if err != nil || !busy {
			return err
		}
		notify.Progress(ctx, "waiting for a transaction that has written the version table")
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
}
