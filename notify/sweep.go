package notify

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// batchSize is the most markers that one Purge is given.
	batchSize = 500
	// recordTimeout is how long results may take to store once time is up.
	// They were paid for, and losing them would mean a second purge.
	recordTimeout = 5 * time.Second
	turnPoll      = 25 * time.Millisecond
)

// sweep is what came of offering one target all that it owes.
type sweep struct {
	confirmed int64
	// waiting and stuck count what is still owed, and oldest is its first seq.
	waiting, stuck int64
	oldest         int64
	// trouble is why, in the target's words.
	trouble string
	// err cut the sweep short.
	err error
}

func (s sweep) clear() bool { return s.err == nil && s.waiting+s.stuck == 0 }

// sweep offers a target what it owes from seq from on, a batch at a time.
func (c Confirmer) sweep(ctx context.Context, target Target, from int64) sweep {
	s := sweep{oldest: from}
	for more := true; more && s.err == nil; {
		var (
			markers  []Marker
			results  []Result
			purgeErr error
		)
		s.err = c.inTurn(ctx, target, func(tx pgx.Tx) (err error) {
			if markers, err = (Ledger{DB: tx}).owed(ctx, target.Name(), from, batchSize); err != nil || len(markers) == 0 {
				return err
			}
			// This also ends the query's snapshot, which would hold up a
			// CREATE INDEX CONCURRENTLY for as long as the target takes.
			if _, err := tx.Exec(ctx, `SET LOCAL synchronous_commit = off`); err != nil {
				return err
			}
			if results, purgeErr = purge(ctx, target, markers); purgeErr != nil && ctx.Err() != nil {
				return purgeErr // Keep the last note: it says more than "time is up".
			}
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordTimeout)
			defer cancel()
			return Ledger{DB: tx}.record(ctx, target.Name(), markers, results)
		})
		if s.err != nil {
			break
		}
		for i, result := range results {
			s.count(markers[i], result)
			if c.Observe != nil {
				c.Observe(target.Name(), markers[i], result)
			}
		}
		s.err = purgeErr
		if more = len(markers) == batchSize; more {
			from = markers[batchSize-1].Seq + 1
		}
	}
	if s.err != nil {
		s.trouble = s.err.Error()
	}
	return s
}

func (s *sweep) count(marker Marker, result Result) {
	if result.Evidence != "" {
		s.confirmed++
		return
	}
	if s.waiting+s.stuck == 0 {
		s.oldest, s.trouble = marker.Seq, result.Note
	}
	if result.Stuck {
		s.stuck++
	} else {
		s.waiting++
	}
}

// purge calls the target, and returns one result for each marker come what may.
func purge(ctx context.Context, target Target, markers []Marker) ([]Result, error) {
	results, err := target.Purge(ctx, markers)
	if err == nil && len(results) != len(markers) {
		err = fmt.Errorf("the target gave %d results for %d markers", len(results), len(markers))
	}
	if err != nil {
		results = make([]Result, len(markers))
		for i := range results {
			results[i].Note = err.Error()
		}
	}
	return results, err
}

// inTurn runs work while no other process works on the same target. The lock
// belongs to a transaction so that it holds behind a pooler, and dies with us.
func (c Confirmer) inTurn(ctx context.Context, target Target, work func(pgx.Tx) error) error {
	key := fnv.New64a()
	_, _ = key.Write([]byte("shapedrop target " + target.Name()))

	tx, err := c.Ledger.DB.Begin(ctx)
	if err != nil {
		return fmt.Errorf("reach the ledger: %w", err)
	}
	finish := func(end func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordTimeout)
		defer cancel()
		return end(ctx)
	}
	defer func() { _ = finish(tx.Rollback) }()

	if _, err := tx.Exec(ctx, `SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0`); err != nil {
		return fmt.Errorf("reach the ledger: %w", err)
	}
	for tries := 1; ; tries++ {
		var ours bool
		err := tx.QueryRow(ctx, fmt.Sprintf(`SELECT pg_catalog.pg_try_advisory_xact_lock(%d)`, key.Sum64()>>1),
			pgx.QueryExecModeSimpleProtocol).Scan(&ours)
		if ours {
			break
		}
		if tries == int(time.Second/turnPoll) {
			Progress(ctx, target.Name()+": waiting for another shapedrop that is purging it")
		}
		if err != nil && ctx.Err() == nil {
			return fmt.Errorf("reach the ledger: %w", err)
		}
		if !sleep(ctx, turnPoll) {
			return errors.New("another shapedrop is still purging it")
		}
	}
	if err := work(tx); err != nil {
		return err
	}
	return finish(tx.Commit)
}

// sleep reports whether it slept its time out.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
