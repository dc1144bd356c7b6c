// Package resync compares one table on one subscriber with the publisher's, and
// makes it equal, while replication goes on.
//
// Two snapshots can be compared only if they show the same point of the stream. So
// the table's writers pause on the publisher while the subscriber catches up and its
// table is locked against the apply worker. Each server then hashes its own rows.
// Those that may differ are copied into a temporary table on the subscriber, and the
// differences are applied in one transaction.
//
// The files, in the order of a run:
//
//	resync.go        Run, which mends a copy
//	compare.go       Comparer and dry runs, which change nothing
//	session.go       the connections, and the settings of their transactions
//	plan.go          which tables and subscription are involved
//	describe.go      rights, columns and key of each table
//	writers.go       refusing a table that has other writers
//	catchup.go       waiting for the apply worker, and noticing that it is stuck
//	discard.go       the trigger that frees a stuck worker
//	subscription.go  disabling and enabling the subscription
//	snapshots.go     the pause, in which both sides reach the same point
//	hash.go          finding the ranges of rows that differ
//	count.go         counting differences from hashes, with no temporary table
//	copy.go          copying rows to the subscriber
//	diff.go          matching them with the subscriber's
//	apply.go         deleting, updating and inserting
//	foreign_keys.go  warning of foreign keys that are left broken
//	cleanup.go       dropping the trigger and enabling the subscription again
package resync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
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

	// discardLockHeld means that the caller has called Hold.
	discardLockHeld bool
}

// Progress says how far a resync has come.
type Progress struct {
	// Stage is "waiting", "hashing", "copying", "comparing" or "applying", in that
	// order. A dry run leaves out those that it does not need.
	Stage string
	// Rows have been hashed or copied so far, of about Total. Total is 0 if unknown.
	Rows, Total int64
}

// Counts is what a resync changed on the subscriber, or a dry run would have.
type Counts struct {
	Inserted, Updated, Deleted int64
	// Rows is how many the publisher has to send.
	Rows int64
	// Pause is the longest that the table's writers were held on the publisher.
	Pause time.Duration
	// Approximate means that a dry run found the subscription stopped, so that
	// changes which have yet to arrive count as differences.
	Approximate bool
	// Warnings are what is left for a person to look at.
	Warnings []string
}

// job is one run.
type job struct {
	Options
	*connections
	name     pg.Name
	deadline time.Time

	plan    plan
	counts  Counts
	samples []Sample
	sampled map[string]int
	// readOnly means that a Comparer runs the job, and avoids even a temporary table.
	readOnly bool
	// lockedOut is set once another session has kept us from locking the table.
	lockedOut error
	// needsCleanup means that we may have added a discard trigger or disabled the subscription.
	needsCleanup bool
}

func newJob(schema, table string, options Options) (*job, error) {
	if options.MaxPause < 0 || options.Timeout < 0 {
		return nil, errors.New("resync: the longest pause and the timeout must not be negative")
	}
	options.MaxPause = cmp.Or(options.MaxPause, time.Second)
	options.Timeout = cmp.Or(options.Timeout, 90*time.Second)
	return &job{
		Options: options, connections: &connections{}, name: pg.Name{Schema: schema, Table: table},
		deadline: time.Now().Add(options.Timeout), sampled: map[string]int{},
	}, nil
}

// Run re-copies a table, named as on the publisher. If it fails or is killed, no
// row has changed, or all have, and running it again finishes the job.
func Run(ctx context.Context, publisher, subscriber *pgx.ConnConfig, schema, table string, options Options) (Counts, error) {
	j, err := newJob(schema, table, options)
	if err != nil {
		return Counts{}, err
	}
	if err = j.open(ctx, publisher, subscriber); err == nil {
		err = j.run(ctx)
	}
	j.close(ctx)
	if j.needsCleanup {
		err = j.cleanUp(ctx, subscriber, err)
	}
	if err != nil {
		return Counts{}, fmt.Errorf("resync %s: %w", j.name, err)
	}
	return j.counts, nil
}

func (j *job) run(ctx context.Context) error {
	j.report("waiting", 0)
	if err := j.prepare(ctx); err != nil {
		return err
	}
	if j.DryRun {
		return j.count(ctx)
	}
	if err := j.takeSnapshots(ctx); err != nil {
		return err
	}
	if err := j.hash(ctx); err != nil {
		return err
	}
	differences, err := j.copyAndDiff(ctx)
	if err != nil {
		return err
	}
	j.report("applying", j.counts.Rows)
	if err := j.apply(ctx, differences); err != nil {
		return err
	}
	j.warnOfOrphans(ctx, differences)
	return nil
}

// prepare checks all that can be checked before anything is changed. Unless this is
// a dry run, it opens the work transaction.
func (j *job) prepare(ctx context.Context) error {
	if !j.DryRun {
		if err := j.work.begin(ctx, readCommitted, j.Timeout); err != nil {
			return err
		}
		if err := lockOutResyncs(ctx, j.work); err != nil {
			return err
		}
	}
	if err := j.readPlanUnlocked(ctx); err != nil {
		return err
	}
	if err := j.refuseOtherWriters(ctx); err != nil || j.DryRun {
		return err
	}
	if err := j.plan.unlockable(); err != nil {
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
