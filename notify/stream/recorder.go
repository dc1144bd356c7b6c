package stream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
)

// catchUpTimeout bounds Finish's wait for a slot that has much WAL to decode.
// An LSN is not worth keeping a purge waiting for.
const catchUpTimeout = 5 * time.Second

// Recorder reads a slot for the length of one piece of work, to give the
// markers that it writes their commit LSNs.
type Recorder struct {
	ledger notify.Ledger
	// after is the newest seq from before the slot. Any later one is in the stream.
	after int64
	stop  context.CancelFunc
	wake  chan struct{}
	// done is closed when the slot is, with the reason in err.
	done chan struct{}
	err  error

	mu      sync.Mutex
	lsnByID map[string]string
}

// Record opens a slot. The caller must call Close.
func Record(ctx context.Context, config *pgx.ConnConfig, ledger notify.Ledger, options Options) (*Recorder, error) {
	s, err := Open(ctx, config, options)
	if err != nil {
		return nil, err
	}
	r := &Recorder{ledger: ledger, wake: make(chan struct{}, 1), done: make(chan struct{}), lsnByID: map[string]string{}}
	if r.after, err = ledger.Latest(ctx); err != nil {
		s.Close()
		return nil, err
	}
	ctx, r.stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(r.done)
		defer s.Close()
		r.err = r.read(ctx, s)
	}()
	return r, nil
}

func (r *Recorder) read(ctx context.Context, s *Stream) error {
	for {
		markers, err := s.Next(ctx)
		if err != nil {
			return err
		}
		r.mu.Lock()
		for _, marker := range markers {
			r.lsnByID[marker.ID] = *marker.LSN
		}
		r.mu.Unlock()
		select {
		case r.wake <- struct{}{}:
		default:
		}
	}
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
	timeout := time.After(catchUpTimeout)
	for {
		r.mu.Lock()
		for len(ids) > 0 && r.lsnByID[ids[0]] != "" {
			ids = ids[1:]
		}
		r.mu.Unlock()
		if len(ids) == 0 {
			return nil
		}
		select {
		case <-r.wake:
		case <-r.done:
			return r.err
		case <-timeout:
			return fmt.Errorf("the slot did not catch up within %s", catchUpTimeout)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Close returns once the slot is gone.
func (r *Recorder) Close() {
	r.stop()
	<-r.done
}
