package notify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Confirmer has targets purge what they owe, and enters their evidence in the
// ledger. Each target goes at its own pace, so a dead one holds up no other.
type Confirmer struct {
	Ledger Ledger
	// Targets must be registered in the ledger.
	Targets []Target
	// Observe, if not nil, hears of each result once it is in the ledger. It is
	// called from one goroutine for each target.
	Observe func(target string, marker Marker, result Result)
}

// Outcome is where a target stands at the end of Confirm.
type Outcome struct {
	Target string `json:"target"`
	// Done says that the target owes nothing and has settled. It is the only
	// field that means success.
	Done bool `json:"done"`
	// Confirmed counts the markers that this call confirmed.
	Confirmed int64 `json:"confirmed"`
	// Trouble says why the target is not done.
	Trouble string `json:"trouble,omitempty"`
}

// Prepare lets the targets look at the tables before a migration. A failure is
// passed to Progress: it may weaken the evidence, but must not block a deploy.
func (c Confirmer) Prepare(ctx context.Context) {
	c.eachTarget(func(_ int, target Target) {
		if preparer, ok := target.(Preparer); ok {
			if err := preparer.Prepare(ctx); err != nil {
				Progress(ctx, fmt.Sprintf("%s: could not prepare: %v", target.Name(), err))
			}
		}
	})
}

// Confirm collects what is owed until nothing is, or all that is left is stuck,
// or ctx ends. It returns an outcome for each target, in order.
func (c Confirmer) Confirm(ctx context.Context) []Outcome {
	outcomes := make([]Outcome, len(c.Targets))
	c.eachTarget(func(i int, target Target) { outcomes[i] = c.confirm(ctx, target) })
	return outcomes
}

func (c Confirmer) confirm(ctx context.Context, target Target) Outcome {
	outcome := Outcome{Target: target.Name()}
	delays := newBackoff(5 * time.Second)
	for from := int64(0); ; {
		s := c.sweep(ctx, target, from)
		outcome.Confirmed += s.confirmed
		if s.clear() && from > 0 {
			from = 0 // A marker with a lower seq may have committed during the wait.
			continue
		}
		if s.clear() {
			outcome.Done, outcome.Trouble = true, ""
			if err := c.settle(ctx, target); err != nil {
				outcome.Done, outcome.Trouble = false, err.Error()
			}
			return outcome
		}
		if s.err == nil || ctx.Err() == nil || outcome.Trouble == "" {
			outcome.Trouble = s.trouble
		}
		if s.err == nil && s.waiting == 0 || ctx.Err() != nil {
			return outcome
		}
		delay := nextDelay(delays, s)
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < delay && retryAfter(s.err) > 0 {
			return outcome // It asked for more time than there is.
		}
		reportRetry(ctx, target, s)
		if !sleep(ctx, delay) {
			return outcome
		}
		from = s.oldest
	}
}

func (c Confirmer) settle(ctx context.Context, target Target) error {
	settler, ok := target.(Settler)
	if !ok {
		return nil
	}
	return c.inTurn(ctx, target, func(turn turn) (err error) {
		lost := turn.hold(ctx, func(ctx context.Context) { err = settler.Settle(ctx) })
		return cmp.Or(lost, err)
	})
}

func (c Confirmer) eachTarget(work func(int, Target)) {
	var group sync.WaitGroup
	for i, target := range c.Targets {
		group.Go(func() { work(i, target) })
	}
	group.Wait()
}

func newBackoff(longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 100 * time.Millisecond, MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.25,
	}
}

// nextDelay starts over after a sweep that got somewhere.
func nextDelay(delays *backoff.ExponentialBackOff, s sweep) time.Duration {
	if s.confirmed > 0 {
		delays.Reset()
	}
	return max(delays.NextBackOff(), retryAfter(s.err))
}

func retryAfter(err error) time.Duration {
	if retry, ok := errors.AsType[*RetryError](err); ok {
		return retry.After
	}
	return 0
}

func reportRetry(ctx context.Context, target Target, s sweep) {
	if s.trouble == "" {
		s.trouble = "not purged yet"
	}
	Progress(ctx, fmt.Sprintf("%s: %s; trying again", target.Name(), s.trouble))
}
