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

	connections connections
}

// Compare compares one table, named as on the publisher.
func (c *Comparer) Compare(ctx context.Context, schema, table string) (Comparison, error) {
	j, err := newJob(schema, table, c.Options)
	if err != nil {
		return Comparison{}, err
	}
	j.connections, j.DryRun, j.readOnly, j.counts.Approximate = &c.connections, true, true, c.Stopped
	if j.work == nil {
		err = j.open(ctx, c.Publisher, c.Subscriber)
	}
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
func (c *Comparer) Close(ctx context.Context) { c.connections.close(ctx) }

func (j *job) compareOnly(ctx context.Context) (Comparison, error) {
	j.report("waiting", 0)
	if err := j.readPlanUnlocked(ctx); err != nil {
		return Comparison{}, err
	}
	others, err := j.otherSubscriptions(ctx)
	if err != nil {
		return Comparison{}, err
	}
	if err := j.compare(ctx); err != nil {
		return Comparison{}, err
	}
	c := Comparison{Counts: j.counts, Samples: j.samples, Converted: j.plan.converts && len(j.plan.differing()) > 0}
	c.Partial = slices.ContainsFunc(j.plan.tables, func(t *table) bool { return !t.Insert || !t.Update || !t.Delete })
	if len(others) > 0 {
		c.KeepsExtra = fmt.Sprintf("subscription %s also feeds it", others[0].Ident())
	} else if slices.ContainsFunc(j.plan.tables, func(t *table) bool { return !t.Delete }) {
		c.KeepsExtra = "deletes are not published"
	} else if slices.ContainsFunc(j.plan.tables, func(t *table) bool { return !t.Truncate }) {
		c.KeepsExtra = "TRUNCATE is not published"
	}
	return c, nil
}

// compare counts the differences, once the plan is read. Unless it does that by hashes, it
// also fills each table's diff.
func (j *job) compare(ctx context.Context) error {
	if err := inOrder(ctx, j.takeSnapshots, j.hash, j.refuseChangedTable); err != nil {
		return err
	}
	count := j.countByHash
	if !j.countsByHash() {
		if err := j.copy(ctx); err != nil {
			return err
		}
		count = j.diff
	}
	for _, t := range j.plan.differing() {
		if err := count(ctx, t); err != nil {
			return fmt.Errorf("compare %s: %w", t, err)
		}
		if err := t.refuseUnpublished(); err != nil && !j.Mirror {
			if !j.DryRun {
				return err
			}
			j.warn("%v", err)
		}
		j.counts.Inserted += t.inserts
		j.counts.Updated += t.updates
		j.counts.Deleted += t.deletes
	}
	return nil
}

// countsByHash reports whether differences are counted from hashes alone.
func (j *job) countsByHash() bool { return j.readOnly && !j.plan.converts }

// refuseChangedTable fails if a difference was found without a pause, and the table changed
// between the publisher's two snapshots. The difference may then be only that change.
func (j *job) refuseChangedTable(ctx context.Context) error {
	if j.pauses() || j.counts.Approximate {
		return nil
	}
	for _, t := range j.plan.differing() {
		later := t.onPublisher
		later.reader = j.locker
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

// refuseUnpublished protects a subscriber that is meant to differ, such as an
// archive that is sent no deletes.
func (t *table) refuseUnpublished() error {
	for _, kind := range []struct {
		verb string
		rows int64
		sent bool
	}{{"delete", t.deletes, t.Delete}, {"update", t.updates, t.Update}, {"insert", t.inserts, t.Insert}} {
		if kind.rows > 0 && !kind.sent {
			return fmt.Errorf("%[1]ss of %[2]s are not published, so the subscriber may be meant to differ: "+
				"resync with --mirror to %[1]s rows there all the same (%[3]d of them)", kind.verb, t, kind.rows)
		}
	}
	return nil
}
