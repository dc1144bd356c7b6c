package mend

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/restream"
)

const (
	// progressEvery is how often a long restream says how far it has got.
	progressEvery = 10 * time.Second
	// timeToReport is how long before its deadline a restream stops, so that the ledger can say where.
	timeToReport = 500 * time.Millisecond
)

// restream returns the evidence that the reader has had every row since the change. It takes
// any restream that began after the change, whoever ran it, and under Repair runs one if there
// is none. If the table cannot be restreamed and the reader can reload, it changes s to that.
func (m Mender) restream(ctx context.Context, r Reader, s *step) (notify.Result, error) {
	position, finished, err := restream.Finished(ctx, m.Pool, s.RelID, s.IDs())
	if err != nil {
		return notify.Result{}, err
	}
	if !finished && !m.Repair {
		return notify.Result{Stuck: true, Note: s.unrestreamed("since " + s.why + ": run " + m.command("confirm", "--repair"))}, nil
	}
	if !finished {
		result, reached, err := m.run(ctx, s)
		refusal, refused := errors.AsType[*restream.Refusal](err)
		switch {
		case refused && r.Reload != nil && m.mayReload():
			s.lever = Reload
			return notify.Result{}, nil
		case refused:
			return notify.Result{Stuck: true, Note: s.unrestreamed("but " + refusal.What + ": " + refusal.Fix)}, nil
		case err != nil:
			// The other tables of the batch may fare better. Another try with no time left would only lose this note.
			note := fmt.Sprintf("the restream of %s stopped at %s, and will go on from there: %v", s, reached, err)
			return notify.Result{Note: note, Stuck: errors.Is(err, errOutOfTime)}, nil
		}
		position = result.Position
	}
	if position == 0 {
		return r.Followed(ctx, s.Change) // It has no rows.
	}
	return r.Passed(ctx, position)
}

func (s step) unrestreamed(rest string) string {
	return fmt.Sprintf("its copy of %s needs a restream, %s", s, rest)
}

var errOutOfTime = errors.New("time ran out: clear whatever it waits for, or give a longer --confirm-timeout")

// run also returns how far it got, in words.
func (m Mender) run(ctx context.Context, s *step) (result restream.Result, reached string, err error) {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, deadline.Add(-timeToReport), errOutOfTime)
		defer cancel()
	}
	reached, said := "its start", time.Now()
	notify.Progress(ctx, fmt.Sprintf("%s: restreaming %s, since %s", m.Target, s, s.why))
	result, err = restream.Run(ctx, m.Pool, s.RelID, restream.Options{
		MaxLag: m.MaxLag, Markers: s.IDs(),
		Progress: func(stage string, rows, total int64) {
			if reached = fmt.Sprintf("row %d of about %d (%s)", rows, max(rows, total), stage); time.Since(said) > progressEvery {
				said = time.Now()
				notify.Progress(ctx, fmt.Sprintf("%s: the restream of %s is at %s", m.Target, s, reached))
			}
		},
	})
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return result, reached, err
}
