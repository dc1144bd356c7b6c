package pg

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Sleep waits for d, or returns ctx's error once that ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// Poll calls check until it is done or fails, or ctx ends. The pauses are short at
// first, since a table's writers may be waiting too, and grow to longest.
func Poll(ctx context.Context, longest time.Duration, check func() (done bool, err error)) error {
	for start := time.Now(); ; {
		if done, err := check(); done || err != nil {
			return err
		}
		if err := Sleep(ctx, min(max(time.Since(start)/10, time.Millisecond), longest)); err != nil {
			return err
		}
	}
}

// Backoff returns the delays between retries, which double from first to longest.
func Backoff(first, longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.25}
}

// WithTimeout is context.WithTimeout, where 0 means none.
func WithTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}

// Detached returns a context for work that has to be done even though ctx has
// ended, such as cleaning up. It ends after timeout.
func Detached(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), timeout)
}
