package resync

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// Comparison is the result of comparing a subscriber's table with the publisher's.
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
	// Stopped means that the apply worker is known to have stopped, so Compare does not wait
	// for it.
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
	if err != nil || j.releaseLocks(ctx) != nil {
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
	if err := j.readPlanUnlocked(ctx); err != nil {
		return Comparison{}, err
	}
	others, err := j.otherSubscriptions(ctx)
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
	c.Converted = !j.plan.sameFormat() && len(j.plan.differing()) > 0
	return c, nil
}

// count does a dry run, once the plan is read.
func (j *job) count(ctx context.Context) error {
	if err := j.takeSnapshots(ctx); err != nil {
		return err
	}
	if err := j.hash(ctx); err != nil {
		return err
	}
	if err := j.refuseChangedTable(ctx); err != nil {
		return err
	}
	if !j.countsByHash() {
		_, err := j.copyAndDiff(ctx)
		return err
	}
	for _, t := range j.plan.differing() {
		j.report("comparing", j.counts.Rows)
		d, err := j.countByHash(ctx, t)
		if err == nil {
			err = j.record(d)
		}
		if err != nil {
			return fmt.Errorf("compare %s: %w", t, err)
		}
	}
	return nil
}

// countsByHash reports whether differences are counted from hashes alone.
func (j *job) countsByHash() bool { return j.readOnly && j.plan.sameFormat() }

// refuseChangedTable fails if a difference was found without a pause, and the table changed
// between the publisher's two snapshots. The difference may then be only that change.
func (j *job) refuseChangedTable(ctx context.Context) error {
	if j.unpausable() == nil || j.counts.Approximate {
		return nil
	}
	for _, t := range j.plan.differing() {
		later, _ := j.rowSets(t)
		later.session = j.locker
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
