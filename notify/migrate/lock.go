package migrate

import (
	"context"
	"fmt"
	"time"

	"github.com/pressly/goose/v3/lock"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// locked runs work while no other run migrates this database, with the version
// table in place. The lock is goose's own, so it also keeps out a Provider that
// has a session locker.
func (m *Migrator) locked(ctx context.Context, work func(context.Context) error) error {
	waiting := func() {
		notify.Progress(ctx, "waiting for another run to finish migrating: "+sql.LockHolder(ctx, m.pool, lock.DefaultLockID))
	}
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
		if err := m.shareVersions(ctx); err != nil {
			return err
		}
	}
	return pg.Poll(ctx, 50*time.Millisecond, func() (bool, error) {
		var busy bool
		err := m.pool.QueryRow(ctx, `
			SELECT EXISTS (SELECT FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_database d ON d.oid = l.database
			WHERE l.relation = $1::text::regclass::oid AND l.mode = 'RowExclusiveLock' AND d.datname = pg_catalog.current_database())`,
			m.versions.Tablename()).Scan(&busy)
		if busy {
			notify.Progress(ctx, "waiting for a transaction that has written the version table")
		}
		return !busy, err
	})
}

// shareVersions gives a new version table to the role that owns our schema, where
// this login is only a member of it, so that its other logins can migrate too.
func (m *Migrator) shareVersions(ctx context.Context) error {
	var owner *string
	err := m.pool.QueryRow(ctx, `
		SELECT (SELECT ours.nspowner::regrole::text FROM pg_catalog.pg_namespace ours, pg_catalog.pg_class c
		        WHERE ours.nspname = 'shapedrop' AND c.oid = $1::text::regclass::oid AND c.relowner <> ours.nspowner
		          AND pg_catalog.pg_get_userbyid(c.relowner) = current_user AND NOT pg_catalog.current_setting('is_superuser')::bool
		          AND pg_catalog.has_schema_privilege(ours.nspowner, c.relnamespace, 'CREATE')
		          AND pg_catalog.pg_has_role(ours.nspowner, CASE WHEN pg_catalog.current_setting('server_version_num')::int >= 160000
		                                                         THEN 'SET' ELSE 'MEMBER' END))`, m.versions.Tablename()).Scan(&owner)
	if err == nil && owner != nil && !m.options.NoCapture {
		_, err = m.pool.Exec(ctx, "ALTER TABLE "+m.versions.Tablename()+" OWNER TO "+*owner)
	}
	return err
}
