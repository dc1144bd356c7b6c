package notify

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// batchSize is the most markers that one Purge is given.
const batchSize = 500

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
		s.err = c.inTurn(ctx, target, func(turn turn) (err error) {
			if markers, err = turn.owed(ctx, from); err != nil || len(markers) == 0 {
				return err
			}
			err = turn.hold(ctx, func(ctx context.Context) { results, purgeErr = purge(ctx, target, markers) })
			if err != nil || purgeErr != nil && ctx.Err() != nil {
				return cmp.Or(err, purgeErr) // Keep the last note: it says more than "time is up".
			}
			return turn.record(ctx, markers, results)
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

// sleep reports whether it slept its time out.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
