package notify

import (
	"context"
	"fmt"
	"hash/fnv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql"
)

const (
	turnPoll = 25 * time.Millisecond
	// A turn that misses its heartbeats for abandonedAfter is ended by the
	// server, so that a process that froze or was cut off cannot keep it.
	heartbeat      = 5 * time.Second
	abandonedAfter = 30 * time.Second
	// stepTimeout ends the wait on a connection that has silently stalled.
	stepTimeout = 10 * time.Second
)

// turn is the sole right to work on one target. It is a transaction with an
// advisory lock, which holds behind a pooler and dies with the process.
type turn struct {
	tx     pgx.Tx
	target string
	// outside is the ledger beyond tx, for what others must see at once.
	outside Ledger
}

// inTurn waits for the target's turn, runs work, and commits.
func (c Confirmer) inTurn(ctx context.Context, target Target, work func(turn) error) error {
	t := turn{target: target.Name(), outside: c.Ledger}
	err := within(ctx, stepTimeout, func(ctx context.Context) (err error) {
		if t.tx, err = c.Ledger.DB.Begin(ctx); err != nil {
			return err
		}
		// A ledger line lost in a crash costs one more purge, and no more.
		_, err = t.tx.Exec(ctx, fmt.Sprintf(`SET TRANSACTION READ WRITE; %s; SET LOCAL synchronous_commit = off; SET LOCAL jit = off;
			SET LOCAL idle_in_transaction_session_timeout = %d`, sql.OwnSettingsLocally(), abandonedAfter.Milliseconds()))
		return err
	})
	if t.tx != nil {
		defer func() { _ = regardless(ctx, t.tx.Rollback) }()
	}
	if err != nil {
		return fmt.Errorf("reach the ledger: %w", err)
	}
	if err := t.await(ctx); err != nil {
		return err
	}
	if err := work(t); err != nil {
		return err
	}
	return regardless(ctx, t.tx.Commit)
}

func (t turn) await(ctx context.Context) error {
	key := fnv.New64a()
	_, _ = key.Write([]byte("shapedrop target " + t.target))
	lock := int64(key.Sum64() >> 1)
	for tries := 1; ; tries++ {
		var ours bool
		err := within(ctx, stepTimeout, func(ctx context.Context) error {
			// With no arguments this is a simple query, which leaves no snapshot behind.
			tag, err := t.tx.Exec(ctx, fmt.Sprintf(`SELECT WHERE pg_catalog.pg_try_advisory_xact_lock(%d)`, lock))
			ours = err == nil && tag.RowsAffected() == 1
			return err
		})
		switch {
		case ours:
			return nil
		case err != nil && (ctx.Err() == nil || tries == 1):
			return fmt.Errorf("reach the ledger: %w", err)
		case !sleep(ctx, turnPoll):
			return fmt.Errorf("another shapedrop is still purging it: its lock is held by %s", sql.LockHolder(ctx, t.outside.DB, lock))
		case tries == int(time.Second/turnPoll):
			Progress(ctx, t.target+": waiting for another shapedrop that is purging it: "+sql.LockHolder(ctx, t.outside.DB, lock))
		}
	}
}

// owed returns the next batch, starting at seq from.
func (t turn) owed(ctx context.Context, from int64) (markers []Marker, err error) {
	// It may have a long history to get past.
	err = within(ctx, 6*stepTimeout, func(ctx context.Context) error {
		if markers, err = (Ledger{DB: t.tx}).owed(ctx, t.target, from, batchSize); err != nil || len(markers) == 0 {
			return err
		}
		if err := t.reenter(ctx); err != nil {
			return err
		}
		// This ends the query's snapshot, which would hold up a CREATE INDEX
		// CONCURRENTLY for as long as the target takes.
		return t.ping(ctx)
	})
	return markers, err
}

// reenter registers the target again if a restore, a reinstall or Forget has
// removed it meanwhile. Its results could not be recorded otherwise, and it
// would be sent the same batch for ever.
func (t turn) reenter(ctx context.Context) error {
	var known bool
	err := t.tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM shapedrop.targets WHERE name = $1)`, t.target).Scan(&known)
	if err != nil {
		return fmt.Errorf("reach the ledger: %w", err)
	} else if known {
		return nil
	}
	Progress(ctx, t.target+": it was removed from the ledger while in use, and is entered again as a new target")
	return t.outside.Register(ctx, t.target, false)
}

func (t turn) ping(ctx context.Context) error {
	_, err := t.tx.Exec(ctx, "SELECT")
	return err
}

// hold keeps the turn alive while work runs, and cancels work if it is lost.
func (t turn) hold(ctx context.Context, work func(context.Context)) error {
	working, cancel := context.WithCancel(ctx)
	lost := make(chan error, 1)
	go func() {
		var err error
		for err == nil && sleep(working, heartbeat) {
			err = regardless(ctx, t.ping)
		}
		cancel()
		lost <- err
	}()
	work(working)
	cancel()
	if err := <-lost; err != nil {
		return fmt.Errorf("lost the connection to the ledger: %w", err)
	}
	return nil
}

func (t turn) record(ctx context.Context, markers []Marker, results []Result) error {
	return regardless(ctx, func(ctx context.Context) error {
		return Ledger{DB: t.tx}.record(ctx, t.target, markers, results)
	})
}

func within(ctx context.Context, timeout time.Duration, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return step(ctx)
}

// regardless takes a step even once time is up: results were paid for, and
// losing them would mean a second purge.
func regardless(ctx context.Context, step func(context.Context) error) error {
	return within(context.WithoutCancel(ctx), stepTimeout, step)
}
