package migrate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/pressly/goose/v3/lock"

	"github.com/shapedrop/shapedrop/notify"
)

const lockPoll = 50 * time.Millisecond

var errLockLost = errors.New("the connection that held the migration lock was lost: run again")

// locked runs work while no other run migrates this database, with the version
// table in place.
//
// The lock is goose's own, so it also keeps out a Provider with a session
// locker. It is held by an idle transaction on a connection of its own: that
// works behind a pooler, is out of reach of a migration's DISCARD ALL, and has
// no snapshot for CREATE INDEX CONCURRENTLY to wait for. It is polled for,
// because a backend that blocks on it would have one.
func (m *Migrator) locked(ctx context.Context, work func(context.Context) error) error {
	conn, err := pgx.ConnectConfig(ctx, m.config)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(context.WithoutCancel(ctx)) }()
	if err := acquire(ctx, conn); err != nil {
		return fmt.Errorf("take the migration lock: %w", err)
	}

	ctx, cancel := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		// Nothing is sent to an idle transaction but its end.
		_, _ = conn.PgConn().Frontend().Receive()
		cancel(errLockLost)
	}()
	defer func() {
		cancel(nil)
		_ = conn.PgConn().Conn().SetReadDeadline(time.Now())
		<-watched
	}()

	if !m.options.NoVersioning {
		if err := m.awaitVersions(ctx); err != nil {
			return fmt.Errorf("prepare the version table %s: %w", m.versions.Tablename(), err)
		}
	}
	if err = work(ctx); err != nil && errors.Is(context.Cause(ctx), errLockLost) {
		return errors.Join(errLockLost, err)
	}
	return err
}

func acquire(ctx context.Context, conn *pgx.Conn) error {
	begin := "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0;" +
		// From Postgres 17 on.
		"SELECT pg_catalog.set_config('transaction_timeout', '0', true) WHERE pg_catalog.current_setting('transaction_timeout', true) <> '0';"
	for tries := 1; ; tries++ {
		results, err := conn.PgConn().Exec(ctx,
			fmt.Sprintf("%s SELECT pg_catalog.pg_try_advisory_xact_lock(%d)", begin, lock.DefaultLockID)).ReadAll()
		if err != nil || string(results[len(results)-1].Rows[0][0]) == "t" {
			return err
		}
		// Waiting in a transaction would take a server connection from a pooler,
		// which the run that holds the lock may need.
		if _, err := conn.Exec(ctx, "ROLLBACK"); err != nil {
			return err
		}
		if tries == int(time.Second/lockPoll) {
			notify.Progress(ctx, "waiting for another run to finish migrating")
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(lockPoll):
		}
	}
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
		case <-time.After(lockPoll):
		}
	}
}
