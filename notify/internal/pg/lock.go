package pg

import (
	"context"
	"fmt"
	"hash/fnv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql"
)

const (
	lockPoll = 25 * time.Millisecond
	// The server ends a Lock that misses its heartbeats for abandonedAfter, so
	// that a process which froze or was cut off cannot keep it.
	heartbeat      = 5 * time.Second
	abandonedAfter = 30 * time.Second
)

// LockKey returns the key of the advisory lock that has a name.
func LockKey(name string) int64 {
	key := fnv.New64a()
	_, _ = key.Write([]byte(name))
	return int64(key.Sum64() >> 1)
}

// Lock is an advisory lock that an open transaction holds. So it works behind a
// pooler, and ends with the process. It holds no snapshot, which a CREATE INDEX
// CONCURRENTLY would have to wait for.
type Lock struct {
	db sql.DB
	// mu keeps the heartbeat off tx while its owner uses it.
	mu sync.Mutex
	tx pgx.Tx
	// held ends when the lock does. Its cause says how it was lost.
	held context.Context
	end  context.CancelCauseFunc
}

// HeldError means that the wait for a lock ended while another connection had it.
type HeldError struct{ Holder string }

func (e *HeldError) Error() string { return "its lock is held by " + e.Holder }

// Acquire waits for a lock until ctx ends, and then returns a *HeldError. If the
// lock is not free within a second, it tells waiting who has it. db should be a
// pool. The caller must call Release.
func Acquire(ctx context.Context, db sql.DB, key int64, waiting func(holder string)) (*Lock, error) {
	l := &Lock{db: db}
	err := Promptly(ctx, db, func(ctx context.Context) (err error) {
		if l.tx, err = db.Begin(ctx); err == nil {
			_, err = l.tx.Exec(ctx, "SET TRANSACTION READ WRITE; "+sql.OwnSettingsLocally()+"; SET LOCAL jit = off; SET LOCAL synchronous_commit = off; "+
				SetTimeout("idle_in_transaction_session_timeout", abandonedAfter))
		}
		return err
	})
	if l.tx == nil {
		return nil, err
	}
	l.held, l.end = context.WithCancelCause(context.WithoutCancel(ctx))
	if err == nil {
		err = l.await(ctx, key, waiting)
	}
	if err != nil {
		l.Release()
		return nil, err
	}
	go func() {
		for Sleep(l.held, heartbeat) == nil && l.Check() == nil {
		}
	}()
	return l, nil
}

// await polls, since a backend that blocks on the lock would hold a snapshot.
func (l *Lock) await(ctx context.Context, key int64, waiting func(holder string)) error {
	for tries := 1; ; tries++ {
		var ours bool
		err := Promptly(ctx, l.db, func(ctx context.Context) error {
			// With no arguments this is a simple query, which leaves no snapshot behind.
			tag, err := l.tx.Exec(ctx, fmt.Sprintf(`SELECT WHERE pg_catalog.pg_try_advisory_xact_lock(%d)`, key))
			ours = tag.RowsAffected() == 1
			return err
		})
		switch {
		case ours || err != nil && (ctx.Err() == nil || tries == 1):
			return err
		case Sleep(ctx, lockPoll) != nil:
			return &HeldError{sql.LockHolder(ctx, l.db, key)}
		case tries == int(time.Second/lockPoll):
			waiting(sql.LockHolder(ctx, l.db, key))
		}
	}
}

// Use lends out the lock's transaction, for queries that must run only while the
// lock is held. A query with arguments leaves a snapshot behind until the next Check.
func (l *Lock) Use(queries func(pgx.Tx) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return queries(l.tx)
}

// Check asks the server whether the lock is still held.
func (l *Lock) Check() error {
	if err := l.promptly(func(ctx context.Context) error {
		_, err := l.tx.Exec(ctx, "SELECT")
		return err
	}); err != nil {
		l.end(err)
	}
	return context.Cause(l.held)
}

// While runs work, and cancels it if the lock is lost. It returns how that happened.
func (l *Lock) While(ctx context.Context, work func(context.Context)) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.held, cancel)()
	work(ctx)
	return context.Cause(l.held)
}

// Commit releases the lock, and keeps what Use has written. It does not wait for the
// disk or a standby, so write only what it is safe to lose in a crash.
func (l *Lock) Commit() error {
	defer l.end(nil)
	return l.promptly(l.tx.Commit)
}

// Release releases the lock, unless Commit has. If it cannot reach the server, the
// lock ends with the connection.
func (l *Lock) Release() {
	defer l.end(nil)
	_ = l.promptly(l.tx.Rollback)
}

// promptly runs whether or not the owner's context has ended.
func (l *Lock) promptly(query func(context.Context) error) error {
	return l.Use(func(pgx.Tx) error { return Promptly(context.WithoutCancel(l.held), l.db, query) })
}
