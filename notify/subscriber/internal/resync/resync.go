// Package resync makes one table on one subscriber equal to the publisher's,
// while replication goes on.
//
// A snapshot is only of use if the subscriber stands at the same point of the
// stream. So the table's writers pause on the publisher while the snapshot is
// taken, the subscriber passes a fence, and its table is locked against the
// worker. The snapshot is then copied beside that table, and the differences are
// applied in one transaction, which is all that anything downstream gets to see.
package resync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// Options adjusts a resync. The zero value is fine.
type Options struct {
	// DryRun counts the differences and changes nothing.
	DryRun bool
	// Mirror allows kinds of change that the publications do not send. Without
	// it, a subscriber that is sent no deletes never loses a row.
	Mirror bool
	// Enable allows enabling a disabled subscription, such as one that
	// disable_on_error stopped at this table.
	Enable bool
	// MaxPause limits each pause of the table's writers on the publisher. The
	// first try takes at most 80 ms, and later ones up to this. Default 1s.
	MaxPause time.Duration
	// Timeout limits the wait for locks and for the subscriber to catch up. It
	// does not limit the copy. Default 90s.
	Timeout time.Duration
	// Progress, if set, is called from one goroutine at a time, and never while
	// writers are paused.
	Progress func(Progress)

	// held means that the caller has called Hold.
	held bool
}

// Progress says how far a resync has come.
type Progress struct {
	// Stage is "waiting", "copying", "comparing" or "applying", in that order.
	Stage string
	// Rows have been copied so far, of about Total. Total is 0 if unknown.
	Rows, Total int64
}

// Counts is what a resync changed on the subscriber, or a dry run would have.
type Counts struct {
	Inserted, Updated, Deleted int64
	// Rows is how many the publisher sent.
	Rows int64
	// Pause is the longest that the table's writers were held on the publisher.
	Pause time.Duration
	// Approximate means that a dry run found the subscription stopped, so that
	// changes which have yet to arrive count as differences.
	Approximate bool
	// Warnings are what is left for a person to look at.
	Warnings []string
}

// job is one run. Each connection has one duty.
type job struct {
	Options
	schema, name string
	deadline     time.Time

	// publisher and subscriber stay outside transactions, to look and to fence.
	publisher, subscriber *session
	// gate pauses the publisher's writers, and snapshot reads its rows.
	gate, snapshot *session
	// work holds the one transaction that changes the subscriber's rows.
	work *session

	plan   plan
	counts Counts
	// touched means that the subscriber may hold a guard or a suspension.
	touched bool
}

// Run re-copies a table, named as on the publisher. If it fails or is killed, no
// row has changed, or all have, and running it again finishes the job.
func Run(ctx context.Context, publisher, subscriber *pgx.ConnConfig, schema, table string, options Options) (Counts, error) {
	if options.MaxPause < 0 || options.Timeout < 0 {
		return Counts{}, errors.New("resync: the longest pause and the timeout must not be negative")
	}
	options.MaxPause = cmp.Or(options.MaxPause, time.Second)
	options.Timeout = cmp.Or(options.Timeout, 90*time.Second)
	j := &job{Options: options, schema: schema, name: table, deadline: time.Now().Add(options.Timeout)}

	err := j.connect(ctx, publisher, subscriber)
	if err == nil {
		err = j.run(ctx)
	}
	j.disconnect(ctx)
	if j.touched {
		err = j.tidy(ctx, subscriber, err)
	}
	if err != nil {
		return Counts{}, fmt.Errorf("resync %s: %w", ident(schema, table), err)
	}
	return j.counts, nil
}

func (j *job) run(ctx context.Context) error {
	j.report("waiting", 0)
	if err := j.prepare(ctx); err != nil {
		return err
	}
	if err := j.align(ctx); err != nil {
		return err
	}
	if err := j.copy(ctx); err != nil {
		return err
	}
	j.report("comparing", j.counts.Rows)
	differences, err := j.compare(ctx)
	if err != nil || j.DryRun {
		return err
	}
	j.report("applying", j.counts.Rows)
	if err := j.apply(ctx, differences); err != nil {
		return err
	}
	j.warnOfOrphans(ctx, differences)
	return nil
}

// prepare makes every refusal that can be made before anything is touched, and
// opens the work transaction of a real run.
func (j *job) prepare(ctx context.Context) (err error) {
	if !j.DryRun {
		if err := j.work.begin(ctx, "ISOLATION LEVEL READ COMMITTED, READ WRITE", j.Timeout); err != nil {
			return err
		}
		if err := takeTurn(ctx, j.work); err != nil {
			return err
		}
	}
	// Reading publications can wait on a lock, so it needs a transaction's timeout.
	if err := j.gate.begin(ctx, "READ ONLY", j.Timeout); err != nil {
		return err
	}
	if j.plan, err = j.inspect(ctx); err != nil {
		return err
	}
	if err := j.gate.run(ctx, "ROLLBACK"); err != nil {
		return err
	}
	if err := j.refuseOtherWriters(ctx); err != nil || j.DryRun {
		return err
	}
	if s := j.plan.subscription; s.DisableOnError && !s.Owned {
		return fmt.Errorf("subscription %s has disable_on_error, so it must be disabled during the copy: "+
			"connect to the subscriber as its owner", s.Ident())
	}
	if err := j.actAsReplica(ctx); err != nil {
		return err
	}
	return j.adoptLeftovers(ctx)
}

func (j *job) report(stage string, rows int64) {
	if j.Progress == nil {
		return
	}
	var total int64
	for _, t := range j.plan.tables {
		total += t.estimate
	}
	j.Progress(Progress{Stage: stage, Rows: rows, Total: total})
}

func (j *job) warn(format string, args ...any) {
	j.counts.Warnings = append(j.counts.Warnings, fmt.Sprintf(format, args...))
}
