package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// catchUpTimeout bounds Finish's wait for a slot that has much WAL to decode.
// An LSN is not worth keeping a purge waiting for.
const catchUpTimeout = 5 * time.Second

// Recorder reads a slot for the length of one piece of work, to give the
// markers that it writes their commit LSNs.
type Recorder struct {
	ledger notify.Ledger
	// after is the newest seq from before the slot. Any later one is in the stream.
	after   int64
	stop    context.CancelFunc
	reading sync.WaitGroup

	mu      sync.Mutex
	lsnByID map[string]string
	// err is why the slot is no longer read.
	err error
}

// Record opens a slot. The caller must call Close.
func Record(ctx context.Context, config *pgx.ConnConfig, ledger notify.Ledger, options Options) (*Recorder, error) {
	s, err := Open(ctx, config, options)
	if err != nil {
		return nil, err
	}
	r := &Recorder{ledger: ledger, lsnByID: map[string]string{}}
	if r.after, err = ledger.Latest(ctx); err != nil {
		s.Close()
		return nil, err
	}
	ctx, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	r.reading.Go(func() {
		defer s.Close()
		for r.err == nil {
			markers, err := s.Next(ctx)
			r.mu.Lock()
			for _, marker := range markers {
				r.lsnByID[marker.ID] = *marker.LSN
			}
			r.err = err
			r.mu.Unlock()
		}
	})
	return r, nil
}

// Finish waits until the slot has carried every marker committed so far, enters
// their LSNs in the ledger, and lets the slot go. An error means only that some
// markers have no LSN.
func (r *Recorder) Finish(ctx context.Context) error {
	// The marker table may be locked. This leaves as long for it as for the slot.
	ctx, cancel := context.WithTimeout(ctx, 2*catchUpTimeout)
	defer cancel()
	awaited, err := r.ledger.Unlocated(ctx, r.after)
	if err != nil {
		return err
	}
	waitErr := r.await(ctx, awaited)
	r.stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.lsnByID) > 0 {
		_, err = r.ledger.Locate(ctx, r.lsnByID)
	}
	return errors.Join(waitErr, err)
}

func (r *Recorder) await(ctx context.Context, ids []string) error {
	start := time.Now()
	return pg.Poll(ctx, 20*time.Millisecond, func() (bool, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if ids = slices.DeleteFunc(ids, func(id string) bool { return r.lsnByID[id] != "" }); len(ids) == 0 {
			return true, nil
		} else if time.Since(start) > catchUpTimeout {
			return false, fmt.Errorf("the slot did not catch up within %s", catchUpTimeout)
		}
		return false, r.err
	})
}

// Close returns once the slot is gone.
func (r *Recorder) Close() {
	r.stop()
	r.reading.Wait()
}
