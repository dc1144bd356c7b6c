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
//	resync.go     Run, which mends a copy, and its cleanup
//	compare.go    Comparer, which changes nothing, and the comparison that Run shares with it
//	session.go    the connections, and the settings of their transactions
//	plan.go       which tables and subscription are involved
//	describe.go   rights, columns and key of each table
//	writers.go    refusing a table that has other writers
//	worker.go     waiting for the apply worker; disabling and enabling its subscription
//	discard.go    the trigger that frees a stuck worker
//	snapshots.go  the pause, in which both sides reach the same point
//	hash.go       finding the ranges of rows that differ
//	count.go      counting differences from hashes, with no temporary table
//	diff.go       copying rows to the subscriber, and matching them with its own
//	apply.go      deleting, updating and inserting; warning of foreign keys that this breaks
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

	// discardLockHeld means that the caller has called AllowDiscards.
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
	copied  int64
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
	if j.DryRun {
		return inOrder(ctx, j.readPlanUnlocked, j.refuseOtherWriters, j.compare)
	}
	return inOrder(ctx, j.work.begin(readCommitted, j.Timeout), j.work.lockOutResyncs,
		// All that can be checked is checked before anything is changed.
		j.readPlanUnlocked, j.refuseOtherWriters, j.refuseMissingRights,
		j.adoptLeftovers, j.compare, j.apply)
}

// refuseMissingRights checks the rights that a dry run can do without.
func (j *job) refuseMissingRights(ctx context.Context) error {
	if j.plan.unlockable != nil {
		return j.plan.unlockable
	}
	if s := j.plan.subscription; s.DisableOnError && !s.Owned {
		return fmt.Errorf("subscription %s has disable_on_error, so it must be disabled during the copy: "+
			"connect to the subscriber as its owner", s.Ident())
	}
	return j.actAsReplica(ctx)
}

// cleanUp enables the subscription if we disabled it, and drops our triggers, also after a
// failure or a cancellation. It returns what to report in place of failure.
func (j *job) cleanUp(ctx context.Context, subscriber *pgx.ConnConfig, failure error) error {
	const timeout = 15 * time.Second
	ctx, cancel := pg.Detached(ctx, timeout)
	defer cancel()
	s, err := open(ctx, "subscriber", subscriber)
	if err == nil {
		defer s.Close(ctx)
		err = s.transact(ctx, timeout, s.lockOutResyncs, s.call(j.resume))
	}
	for again := err == nil; again; {
		err = s.transact(ctx, timeout, s.lockOutResyncs, s.call(j.dropTriggers))
		again = pg.HasCode(err, pg.LockNotAvailable, pg.DeadlockDetected) && pg.Sleep(ctx, dropLockTimeout) == nil
	}
	switch {
	case err == nil:
		return failure
	case failure == nil:
		j.warn("the disabled trigger %s may be left on the subscriber, until the next resync of this table: %v", pg.Ident(triggerName), err)
		return nil
	case errors.Is(err, errDiscarded):
		return fmt.Errorf("%w; %w", failure, err)
	default:
		return fmt.Errorf("%w; run resync again to tidy the subscriber up, which failed: %w", failure, err)
	}
}

func (j *job) report(stage string, rows int64) {
	if j.Progress == nil {
		return
	}
	var total int64
	for _, t := range j.plan.tables {
		total += t.onPublisher.estimate
	}
	j.Progress(Progress{Stage: stage, Rows: rows, Total: total})
}

func (j *job) warn(format string, args ...any) {
	j.counts.Warnings = append(j.counts.Warnings, fmt.Sprintf(format, args...))
}
