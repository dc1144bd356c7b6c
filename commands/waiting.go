package commands

import (
	"context"
	"time"
)

// whileSlow calls report after 2 seconds and then every 10, until it is stopped.
func whileSlow(ctx context.Context, report func(ctx context.Context, waited time.Duration)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(2*time.Second, func() {
		for waited := 2 * time.Second; ctx.Err() == nil; waited += 10 * time.Second {
			report(ctx, waited)
			select {
			case <-ctx.Done():
			case <-time.After(10 * time.Second):
			}
		}
	})
	return func() {
		timer.Stop()
		cancel()
	}
}

// withTimeout is context.WithTimeout, where 0 means none.
func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}
