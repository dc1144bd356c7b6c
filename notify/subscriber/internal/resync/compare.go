package resync

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// Comparison is how a copy stands to its table.
type Comparison struct {
	// Counts holds what a resync would change.
	Counts
	Samples []Sample
	// Partial means that some kind of change is not published.
	Partial bool
	// Converted means that the rows were compared in the subscriber's own types.
	Converted bool
	// KeepsExtra says why the copy may rightly hold rows that the publisher does
	// not, if it may.
	KeepsExtra string
}

// Comparer compares tables with their copies one after another, on the same
// connections. It changes nothing on either side. The caller must call Close.
type Comparer struct {
	Publisher, Subscriber *pgx.ConnConfig
	Options               Options
	// Stopped spares each table the wait for a worker that is known to have stopped.
	Stopped bool

	connections *connections
}

// Compare compares one table, named as on the publisher.
func (c *Comparer) Compare(ctx context.Context, schema, table string) (Comparison, error) {
	j, err := newJob(schema, table, c.Options)
	if err != nil {
		return Comparison{}, err
	}
	if c.connections == nil {
		c.connections = &connections{}
		err = c.connections.open(ctx, c.Publisher, c.Subscriber)
	}
	j.connections, j.DryRun, j.readOnly, j.counts.Approximate = c.connections, true, true, c.Stopped
	var comparison Comparison
	if err == nil {
		comparison, err = j.compareOnly(ctx)
	}
	if err != nil || j.release(ctx) != nil {
		c.Close(ctx)
	}
	return comparison, err
}

// Close closes the connections. The next Compare opens new ones.
func (c *Comparer) Close(ctx context.Context) {
	if c.connections != nil {
		c.connections.close(ctx)
		c.connections = nil
	}
}

func (j *job) compareOnly(ctx context.Context) (Comparison, error) {
	j.report("waiting", 0)
	if err := j.readPlan(ctx); err != nil {
		return Comparison{}, err
	}
	others, err := j.otherFeeders(ctx)
	if err != nil {
		return Comparison{}, err
	}
	if err := j.count(ctx); err != nil {
		return Comparison{}, err
	}
	c := Comparison{Counts: j.counts, Samples: j.samples}
	c.Partial = slices.ContainsFunc(j.plan.tables, func(t *table) bool { return !t.Insert || !t.Update || !t.Delete })
	if len(others) > 0 {
		c.KeepsExtra = fmt.Sprintf("subscription %s also feeds it", others[0].Ident())
	} else if slices.ContainsFunc(j.plan.tables, func(t *table) bool { return !t.Delete }) {
		c.KeepsExtra = "deletes are not published"
	} else if slices.ContainsFunc(j.plan.tables, func(t *table) bool { return !t.Truncate }) {
		c.KeepsExtra = "TRUNCATE is not published"
	}
	c.Converted = !j.plan.alike() && len(j.plan.differing()) > 0
	return c, nil
}

// count is the whole of a dry run, once its plan is read.
func (j *job) count(ctx context.Context) error {
	if err := j.align(ctx); err != nil {
		return err
	}
	if err := j.hash(ctx); err != nil {
		return err
	}
	if err := j.refuseMovingRows(ctx); err != nil {
		return err
	}
	if !j.tallies() {
		_, err := j.copyAndDiff(ctx)
		return err
	}
	for _, t := range j.plan.differing() {
		j.report("comparing", j.counts.Rows)
		d, err := j.tally(ctx, t)
		if err == nil {
			err = j.record(d)
		}
		if err != nil {
			return fmt.Errorf("compare %s: %w", t, err)
		}
	}
	return nil
}

// tallies reports whether differences are counted from hashes alone.
func (j *job) tallies() bool { return j.readOnly && j.plan.alike() }

// bracket stands in for meet where the table can be read but not locked.
// The subscriber's snapshot then lies somewhere between two of the publisher's.
func (j *job) bracket(ctx context.Context) error {
	if err := j.snapshot.run(ctx, takeSnapshot); err != nil {
		return err
	}
	// Not for long: the worker may be queued behind DDL that waits for our lock.
	if err := j.link().CatchUp(ctx, min(quietPatience, j.Timeout), j.plan.subscription); err != nil {
		return err
	}
	if err := j.work.run(ctx, takeSnapshot); err != nil {
		return err
	}
	if err := j.gate.begin(ctx, "ISOLATION LEVEL REPEATABLE READ, READ ONLY", j.Timeout); err != nil {
		return err
	}
	// It waits for as long as the hashing takes, and holds no lock meanwhile.
	return j.gate.run(ctx, "SET LOCAL idle_in_transaction_session_timeout = 0", takeSnapshot)
}

// refuseMovingRows believes a difference that was found without a pause only if
// the table was the same in both of the publisher's snapshots.
func (j *job) refuseMovingRows(ctx context.Context) error {
	if j.unpausable() == nil || j.counts.Approximate {
		return nil
	}
	if err := j.gate.spellCanonically(ctx); err != nil {
		return err
	}
	for _, t := range j.plan.differing() {
		later, _ := j.sides(t)
		later.session = j.gate
		// The other two transactions must not be ended for sitting idle.
		var idle error
		keepAlive := func(int64) { idle = errors.Join(j.snapshot.run(ctx, "SELECT"), j.work.run(ctx, "SELECT")) }
		digests, err := t.digest(ctx, keepAlive, later)
		if err = errors.Join(err, idle); err != nil {
			return err
		}
		if len(t.sent.differing(digests[0])) > 0 {
			return fmt.Errorf("it was written to meanwhile, so its writers have to be paused for a moment, and %w", j.unpausable())
		}
	}
	return nil
}
