package notify

import (
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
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
		inboxes[i] = &inbox{wake: make(chan struct{}, 1)}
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
	delays := pg.Backoff(firstRetry, 15*time.Second)
	for from := int64(math.MaxInt64); ; {
		from = min(from, inbox.take())
		p := c.purgeOwed(ctx, target, from)
		if p.done() && from == 0 {
			if err := c.settle(ctx, target); err != nil && ctx.Err() == nil {
				Progress(ctx, fmt.Sprintf("%s: %v", target.Name(), err))
			}
		}
		if ctx.Err() != nil {
			return
		}

		wake := inbox.wake
		var retry <-chan time.Time
		if p.done() {
			from = math.MaxInt64
			delays.Reset()
		} else {
			reportRetry(ctx, target, p)
			from, retry = p.oldest, time.After(nextDelay(delays, p))
			if p.err != nil {
				wake = nil // A failing target is not asked before its delay is over, whatever comes in.
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-retry:
		}
	}
}

// inbox keeps the lowest seq that one target has yet to be offered. It starts at 0,
// which is the whole table.
type inbox struct {
	mu     sync.Mutex
	lowest int64
	wake   chan struct{}
}

func (b *inbox) post(seq int64) {
	b.mu.Lock()
	b.lowest = min(b.lowest, seq)
	b.mu.Unlock()
	select {
	case b.wake <- struct{}{}:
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
