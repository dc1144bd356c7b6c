package notify

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"
)

// Follow collects what is owed until ctx ends, beginning with the backlog.
//
// news tells it where to look. Each value says that a marker with that seq has
// become visible; 0 says to look at the whole table. Markers are always read
// from the table, so late, doubled or out-of-order news does no harm, and lost
// news is made good by the next 0. Once news is closed, only what is already
// known to be owed is still collected.
func (c Confirmer) Follow(ctx context.Context, news <-chan int64) {
	inboxes := make([]*inbox, len(c.Targets))
	for i := range inboxes {
		inboxes[i] = &inbox{bell: make(chan struct{}, 1)}
	}
	var followers sync.WaitGroup
	defer followers.Wait()
	followers.Go(func() {
		c.eachTarget(func(i int, target Target) { c.follow(ctx, target, inboxes[i]) })
	})
	for {
		select {
		case <-ctx.Done():
			return
		case seq, open := <-news:
			if !open {
				<-ctx.Done()
				return
			}
			for _, inbox := range inboxes {
				inbox.post(seq)
			}
		}
	}
}

func (c Confirmer) follow(ctx context.Context, target Target, inbox *inbox) {
	delays := newBackoff(15 * time.Second)
	for from := int64(math.MaxInt64); ; {
		from = min(from, inbox.take())
		s := c.sweep(ctx, target, from)
		if s.clear() && from == 0 {
			if err := c.settle(ctx, target); err != nil && ctx.Err() == nil {
				Progress(ctx, fmt.Sprintf("%s: %v", target.Name(), err))
			}
		}
		if ctx.Err() != nil {
			return
		}

		bell := inbox.bell
		var retry <-chan time.Time
		if s.clear() {
			from = math.MaxInt64
			delays.Reset()
		} else {
			reportRetry(ctx, target, s)
			from, retry = s.oldest, time.After(nextDelay(delays, s))
			if s.err != nil {
				bell = nil // A failing target gets its rest, however much news there is.
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-bell:
		case <-retry:
		}
	}
}

// inbox keeps the lowest seq that one target has yet to look at. It starts at 0.
type inbox struct {
	mu     sync.Mutex
	lowest int64
	bell   chan struct{}
}

func (b *inbox) post(seq int64) {
	b.mu.Lock()
	b.lowest = min(b.lowest, seq)
	b.mu.Unlock()
	select {
	case b.bell <- struct{}{}:
	default:
	}
}

func (b *inbox) take() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	lowest := b.lowest
	b.lowest = math.MaxInt64
	return lowest
}
