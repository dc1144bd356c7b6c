package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/shapedrop/shapedrop/commands/internal/render"
	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/notify/stream"
	"github.com/shapedrop/shapedrop/sql"
)

// maxListed is the most markers from before a run that its report lists. All are
// purged and counted.
const maxListed = 10_000

// reportTimeout bounds the reading of the ledger for a report.
const reportTimeout = 10 * time.Second

// run follows one command from its first marker to its exit code.
type run struct {
	*session
	confirmer notify.Confirmer
	recorder  *stream.Recorder
	report    render.Report

	// The report lists the markers past after, and those in also.
	mu    sync.Mutex
	after *int64
	also  map[int64]bool
}

func (s *session) newRun() *run {
	r := &run{session: s, also: map[int64]bool{}}
	r.confirmer = notify.Confirmer{
		Ledger: s.ledger, Targets: s.targets,
		Observe: func(_ string, marker notify.Marker, _ notify.Result) { r.marked([]notify.Marker{marker}) },
	}
	return r
}

// start is called just before the tables change: it opens the slot, and lets
// the targets look.
func (r *run) start(ctx context.Context) error {
	after, err := r.ledger.Latest(ctx)
	if err != nil {
		return err
	}
	r.after = &after
	var prepared sync.WaitGroup
	defer prepared.Wait()
	prepared.Go(func() {
		ctx, cancel := withTimeout(ctx, r.flags.Duration("confirm-timeout"))
		defer cancel()
		defer r.whileWaiting(ctx, "to prepare")()
		r.confirmer.Prepare(ctx)
	})
	if r.recorder, err = stream.Record(ctx, r.direct, r.ledger, r.slotOptions()); err != nil {
		notify.Progress(ctx, err.Error()+"\ncarrying on from the marker table, where markers have no LSN")
	}
	return nil
}

func (r *run) migrated(result migrate.Result) {
	r.report.Migrations = append(r.report.Migrations, r.out.Migration(result))
}

func (r *run) marked(markers []notify.Marker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, marker := range markers {
		switch {
		case r.after != nil && marker.Seq > *r.after, r.also[marker.Seq]:
		case len(r.also) < maxListed:
			r.also[marker.Seq] = true
		default:
			r.report.Truncated = true
		}
	}
}

// confirm has the targets purge all that they owe, prints the report, and
// returns the command's error. failure is how the work before it ended.
func (r *run) confirm(ctx context.Context, failure error) error {
	if r.recorder != nil {
		if err := r.recorder.Finish(ctx); err != nil {
			notify.Progress(ctx, err.Error()+"\ncarrying on from the marker table, where markers have no LSN")
		}
	}
	waiting, cancel := withTimeout(ctx, r.flags.Duration("confirm-timeout"))
	defer cancel()
	stop := r.whileWaiting(waiting, "to purge")
	r.report.Targets = r.confirmer.Confirm(waiting)
	stop()
	if errors.Is(failure, sql.ErrCapture) {
		for i := range r.report.Targets {
			outcome := &r.report.Targets[i]
			outcome.Done, outcome.Trouble = false, cmp.Or(outcome.Trouble, "a capture failed, so it may owe a change that is not marked yet")
		}
	}

	// The report is owed also after Ctrl-C.
	ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), reportTimeout)
	defer cancel()
	r.report.Omitted = r.nameOmitted(ctx)
	r.report.Markers = func(visit func(notify.Entry) error) error { return explainConnection(r.listMarkers(ctx, visit)) }
	for _, outcome := range r.report.Targets {
		if !outcome.Done && failure == nil {
			failure = &exitError{exitUnconfirmed, errors.New(
				"a purge is unconfirmed, so a copy may be serving wrong data: mend the target, then run shapedrop confirm")}
		}
	}
	return r.print(failure)
}

// abandon ends a run that changed nothing.
func (r *run) abandon(failure error) error {
	r.report.Abandoned = true
	// Without a connection, the ledger is out of reach or was never asked for.
	if r.pool.Stat().IdleConns() > 0 {
		ctx, cancel := context.WithTimeout(notify.WithProgress(context.Background(), r.out.Progress), reportTimeout)
		defer cancel()
		r.report.Omitted = r.nameOmitted(ctx)
	}
	return r.print(failure)
}

func (r *run) print(failure error) error {
	if r.report.ExitCode = exitCode(failure); failure != nil {
		r.report.Error = explainConnection(failure).Error()
	}
	return errors.Join(failure, r.out.Report(r.report))
}

func (r *run) listMarkers(ctx context.Context, visit func(notify.Entry) error) error {
	filter := notify.Filter{After: math.MaxInt64, Also: slices.Collect(maps.Keys(r.also))}
	if r.after != nil {
		filter.After = *r.after
	} else if len(r.also) == 0 {
		return nil
	}
	return r.ledger.History(ctx, filter, visit)
}

func (r *run) whileWaiting(ctx context.Context, what string) (stop func()) {
	return whileSlow(ctx, func(ctx context.Context, waited time.Duration) {
		notify.Progress(ctx, fmt.Sprintf("waiting for the targets %s: %s of %s", what, waited, r.flags.Duration("confirm-timeout")))
	})
}

func (r *run) close() {
	if r.recorder != nil {
		r.recorder.Close()
	}
}
