package stream

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
)

const (
	// pollInterval is how often the table is read while there is no slot.
	pollInterval = time.Second
	// visibleTimeout bounds the wait for a streamed marker to show in the table.
	// Its commit may be waiting for a synchronous standby.
	visibleTimeout = 2 * time.Second
	// locateTimeout ends the wait on a connection that has silently stalled.
	locateTimeout = 10 * time.Second
)

// Tail keeps a slot open, and makes it the news for a notify.Confirmer to follow.
type Tail struct {
	Config  *pgx.ConnConfig
	Ledger  notify.Ledger
	Options Options
	// Changed, if not nil, is called with nil when a slot opens, and with the
	// reason when one is lost or cannot be had.
	Changed func(err error)
	// Seen, if not nil, is called with each marker that the slot carries.
	Seen func(notify.Marker)
}

// Run sends news until ctx ends. It reconnects by itself, and while it has no
// slot it has the table polled. Each new slot is followed by a look at the whole
// table, which is what joins backlog and stream with no gap.
func (t Tail) Run(ctx context.Context, news chan<- int64) {
	delays := &backoff.ExponentialBackOff{
		InitialInterval: 200 * time.Millisecond, MaxInterval: 30 * time.Second, Multiplier: 2, RandomizationFactor: 0.25,
	}
	for {
		s, err := Open(ctx, t.Config, t.Options)
		if err == nil {
			t.changed(nil)
			opened := time.Now()
			err = t.read(ctx, s, news)
			s.Close()
			if time.Since(opened) > 5*time.Second {
				delays.Reset()
			}
		}
		if ctx.Err() != nil {
			return
		}
		t.changed(err)
		for retry := time.Now().Add(delays.NextBackOff()); time.Now().Before(retry); {
			send(ctx, news, 0)
			if !sleep(ctx, min(pollInterval, time.Until(retry))) {
				return
			}
		}
	}
}

func (t Tail) changed(err error) {
	if t.Changed != nil {
		t.Changed(err)
	}
}

func (t Tail) read(ctx context.Context, s *Stream, news chan<- int64) error {
	ctx, cancel := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer cancel(nil)
	watcher.Go(func() { cancel(t.watchStandbyNames(ctx)) })

	send(ctx, news, 0)
	for {
		markers, err := s.Next(ctx)
		if err == nil {
			err = t.locate(ctx, markers)
		}
		if err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		send(ctx, news, markers[0].Seq)
		if t.Seen != nil {
			for _, marker := range markers {
				t.Seen(marker)
			}
		}
	}
}

// watchStandbyNames returns once ctx ends, or a reload has made the open slot a
// synchronous standby. Open can only look at the setting as it is then.
func (t Tail) watchStandbyNames(ctx context.Context) error {
	for sleep(ctx, pollInterval) {
		var names string
		asking, cancel := context.WithTimeout(ctx, locateTimeout)
		err := t.Ledger.DB.QueryRow(asking, "SHOW synchronous_standby_names").Scan(&names)
		cancel()
		if err == nil && WouldBeSynchronous(names) {
			return errSynchronous
		}
	}
	return nil
}

// locate enters the markers' LSNs, and returns once other sessions can see
// them. A copy that was purged any sooner could refetch the old rows.
func (t Tail) locate(ctx context.Context, markers []notify.Marker) error {
	ctx, cancel := context.WithTimeout(ctx, locateTimeout)
	defer cancel()
	lsnByID := make(map[string]string, len(markers))
	for _, marker := range markers {
		lsnByID[marker.ID] = *marker.LSN
	}
	for start, pause := time.Now(), time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		unseen, err := t.Ledger.Locate(ctx, lsnByID)
		// One that never shows is left to the next look at the whole table.
		if err != nil || len(unseen) == 0 || time.Since(start) > visibleTimeout {
			return err
		}
		maps.DeleteFunc(lsnByID, func(id, _ string) bool { return !slices.Contains(unseen, id) })
		if !sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}

func send(ctx context.Context, news chan<- int64, seq int64) {
	select {
	case news <- seq:
	case <-ctx.Done():
	}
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
