package sql

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// ErrLockLost is wrapped by WithLock's error when the lock went before the work ended.
var ErrLockLost = errors.New("the connection that held the lock was lost")

const lockPoll = 50 * time.Millisecond

// WithLock runs work while holding an advisory lock, and cancels it if the lock
// is lost. waiting is called once if the lock is not free within a second.
//
// The lock has a connection of its own, so that no SQL that work runs can release it.
// It is polled for, since a backend that blocks on it would hold a snapshot
// that the holder's CREATE INDEX CONCURRENTLY has to wait for.
func WithLock(ctx context.Context, config *pgx.ConnConfig, key int64, waiting func(), work func(context.Context) error) error {
	conn, err := pgx.ConnectConfig(ctx, OwnSettings(config))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(context.WithoutCancel(ctx)) }()
	if err := acquire(ctx, conn, key, waiting); err != nil {
		return fmt.Errorf("wait for the lock: %w", err)
	}

	ctx, cancel := context.WithCancelCause(ctx)
	// The server sends this idle connection nothing of note, so a failed read means that it is lost.
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for err := error(nil); err == nil; {
			_, err = conn.PgConn().Frontend().Receive()
		}
		cancel(ErrLockLost)
	}()
	defer func() {
		cancel(nil)
		_ = conn.PgConn().Conn().SetReadDeadline(time.Now())
		<-watched
	}()

	if err = work(ctx); errors.Is(context.Cause(ctx), ErrLockLost) {
		return errors.Join(ErrLockLost, err)
	}
	return err
}

func acquire(ctx context.Context, conn *pgx.Conn, key int64, waiting func()) error {
	// A pooler gives us a made-up process id, and a server connection only for
	// the length of a transaction. An idle one holds no snapshot.
	tag, err := conn.Exec(ctx, fmt.Sprintf("SELECT WHERE pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.<>) %d", conn.PgConn().PID()))
	if err != nil {
		return err
	}
	pooled := tag.RowsAffected() == 1
	// The keepalives make the server free the lock of a host that vanished.
	try := `SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
		SELECT WHERE pg_catalog.pg_try_advisory_lock(%d)`
	if pooled {
		try = "BEGIN; " + OwnSettingsLocally() + "; SELECT WHERE pg_catalog.pg_try_advisory_xact_lock(%d)"
	}
	for pause, waited := lockPoll, time.Duration(0); ; waited += pause {
		if tag, err := conn.Exec(ctx, fmt.Sprintf(try, key)); err != nil || tag.RowsAffected() == 1 {
			return err
		}
		// Give the server connection back: whoever has the lock may need it.
		if pooled {
			if _, err := conn.Exec(ctx, "ROLLBACK"); err != nil {
				return err
			}
		}
		if waited == time.Second {
			waiting()
			pause = 5 * lockPoll
		}
		if err := sleep(ctx, pause); err != nil {
			return err
		}
	}
}
