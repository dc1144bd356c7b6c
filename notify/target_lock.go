package notify

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// targetLock is the advisory lock that keeps other processes off one target. The
// target's lines of the ledger are read and written in the lock's transaction, so
// a process that has lost the lock can record nothing.
type targetLock struct {
	*pg.Lock
	target string
	// ledger is outside that transaction, for what others must see at once.
	ledger Ledger
}

// withLock waits for the target's lock, runs work, and commits.
func (c Confirmer) withLock(ctx context.Context, target Target, work func(targetLock) error) error {
	name := target.Name()
	lock, err := pg.Acquire(ctx, c.Ledger.DB, pg.LockKey("shapedrop target "+name), func(holder string) {
		Progress(ctx, name+": waiting for another shapedrop that is purging it: "+holder)
	})
	if _, held := errors.AsType[*pg.HeldError](err); held {
		return fmt.Errorf("another shapedrop is still purging it: %w", err)
	} else if err != nil {
		return fmt.Errorf("reach the ledger: %w", err)
	}
	defer lock.Release()
	if err := work(targetLock{lock, name, c.Ledger}); err != nil {
		return err
	}
	return lock.Commit()
}

// owed returns the next batch, starting at seq from.
func (l targetLock) owed(ctx context.Context, from int64) (markers []Marker, err error) {
	// The connection has just answered, and there may be a long history to get past.
	ctx, cancel := context.WithTimeout(ctx, 6*pg.StallTimeout)
	defer cancel()
	err = l.Use(func(tx pgx.Tx) (err error) {
		if markers, err = (Ledger{DB: tx}).owed(ctx, l.target, from, batchSize); err != nil || len(markers) == 0 {
			return err
		}
		return l.reregister(ctx, tx)
	})
	if err != nil || len(markers) == 0 {
		return nil, err
	}
	// This ends the query's snapshot, which would hold up a CREATE INDEX
	// CONCURRENTLY for as long as the target takes.
	return markers, l.Check()
}

// reregister enters the target again if a restore, a reinstall or Forget has
// removed it meanwhile. Its results could not be recorded otherwise, and it
// would be sent the same batch for ever.
func (l targetLock) reregister(ctx context.Context, tx pgx.Tx) error {
	var known bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM shapedrop.targets WHERE name = $1)`, l.target).Scan(&known)
	if err != nil {
		return fmt.Errorf("reach the ledger: %w", err)
	} else if known {
		return nil
	}
	Progress(ctx, l.target+": it was removed from the ledger while in use, and is entered again as a new target")
	return l.ledger.Register(ctx, l.target, false)
}

// call runs one of the target's methods, and cancels it if the lock is lost.
func (l targetLock) call(ctx context.Context, method func(context.Context)) error {
	if err := l.While(ctx, method); err != nil {
		return fmt.Errorf("lost the connection to the ledger: %w", err)
	}
	return nil
}

// record enters results even if ctx has ended, since losing them would mean a second purge.
func (l targetLock) record(ctx context.Context, markers []Marker, results []Result) error {
	return l.Use(func(tx pgx.Tx) error {
		return pg.Promptly(context.WithoutCancel(ctx), l.ledger.DB, func(ctx context.Context) error {
			return Ledger{DB: tx}.record(ctx, l.target, markers, results)
		})
	})
}
