package subscriber

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/plan"
)

// commitCatchUp is how long a migration keeps its locks for a subscriber to catch up.
// After that the repair is not in step, and compares or copies more.
const commitCatchUp = 5 * time.Second

// A commitRepair stops subscribers exactly where a migration commits, and repairs them
// from there. The migration's locks keep its tables' writers out, so once a subscriber
// has passed a fence it has every row of the old shape and none of the new.
type commitRepair struct {
	*Group
	// trouble holds, for each node, why it could not be repaired before the migration.
	trouble map[*node]error
	// stopped holds the chains that are stopped, and unaffected those that the
	// migration is known to leave as they are. Both go by the chain's top node.
	stopped    map[*node]*repairer
	unaffected map[*node]bool
}

// before repairs what is already owed, while the migration holds no lock.
func (c *commitRepair) before(ctx context.Context) {
	c.trouble, c.stopped, c.unaffected = map[*node]error{}, map[*node]*repairer{}, map[*node]bool{}
	c.repairChains(ctx, c.tops(ctx))
}

// tops returns the nodes that read from the publisher itself.
func (c *commitRepair) tops(ctx context.Context) []*node {
	var tops []*node
	for _, n := range c.nodes {
		if err := n.locate(ctx); err != nil {
			c.trouble[n] = err
		} else if n.parent == nil {
			tops = append(tops, n)
		}
	}
	return tops
}

// repairChains works on chains side by side, so that none stays stopped for another's copy.
func (c *commitRepair) repairChains(ctx context.Context, tops []*node) (all []*repairer) {
	repairers := make([]*repairer, len(tops))
	var chains sync.WaitGroup
	for i, n := range tops {
		chains.Go(func() {
			if repairers[i] = c.stopped[n]; repairers[i] == nil {
				repairers[i] = n.lockChain(ctx)
			}
			repairers[i].repairChain(ctx)
			repairers[i].unlock(ctx)
		})
	}
	chains.Wait()
	for _, top := range repairers {
		for _, r := range top.chain() {
			c.trouble[r.node], all = r.err, append(all, r)
		}
	}
	return all
}

// beforeCommit stops the chains that the migration affects. It fails, and so rolls the
// migration back, if one of them could not follow.
func (c *commitRepair) beforeCommit(ctx context.Context, conn *pgx.Conn, markers []notify.Marker) error {
	if !inOpenTransaction(conn) {
		return nil
	}
	var m *migration
	affected := map[*node]*sourceState{}
	err := c.withMigration(ctx, conn, markers, func(read *migration) (err error) {
		m = read
		for _, n := range c.nodes {
			if !n.located.Load() && len(markers) > 0 {
				return refusal(n, c.trouble[n])
			}
			if !n.located.Load() || n.parent != nil {
				continue
			}
			if affected[n], err = c.affects(ctx, n, m); err != nil {
				return refusal(n, err)
			}
			c.unaffected[n] = affected[n] == nil
		}
		return nil
	})
	if err != nil {
		return err
	}
	// This comes after withMigration, whose rollback would release the locks again.
	for _, n := range c.nodes {
		if s := affected[n]; s != nil {
			if err := m.lockWritersOut(ctx, s.source.Catalog); err != nil {
				return err
			}
			c.stopped[n] = n.lockChain(ctx)
			if err := c.stop(ctx, c.stopped[n], s, m, true); err != nil {
				return err
			}
		}
	}
	c.reached("committing")
	return nil
}

// affects returns the source's state if the migration affects the chain whose top is n,
// and otherwise nil. The first case that holds decides:
//
//	it marks a table that n has a copy of                     affected
//	n could not be repaired beforehand                        not: confirming reports that
//	n needs DDL or a refresh                                  affected
//	it may have written rows in a shape that is gone again    affected
//	it causes an obstacle in the chain                        affected
func (c *commitRepair) affects(ctx context.Context, n *node, m *migration) (*sourceState, error) {
	s, err := n.readSource(ctx, m.db)
	if err != nil && len(m.markers) == 0 && c.trouble[n] != nil {
		// It was unreachable already, and no marker suggests that the migration concerns it.
		return nil, nil //nolint:nilerr // confirming reports it
	} else if err != nil {
		return nil, err
	}
	j, err := n.readJournal(ctx, s.subscriptions)
	if err != nil {
		return nil, err
	}
	d, err := n.diffToRepair(ctx, s, n.db, j)
	switch {
	case err != nil:
		return nil, err
	case slices.ContainsFunc(m.markers, func(marker notify.Marker) bool { return d.Copies[marker.RelID] }):
		return s, nil
	case c.trouble[n] != nil:
		return nil, nil //nolint:nilerr // confirming reports it
	case len(d.Steps) > 0 || d.needsRefresh || m.transientTable || len(m.alteredAndWritten(s.source.Catalog)) > 0:
		return s, nil
	}
	if found, err := c.obstructs(ctx, n, s, d.local); !found {
		return nil, err
	}
	return s, nil
}

// obstructs reports whether the migration puts an obstacle in the way of n or of a
// node below it, such as by dropping a constraint that the node keeps.
func (c *commitRepair) obstructs(ctx context.Context, n *node, s *sourceState, local *catalog.Catalog) (bool, error) {
	obstacles, err := n.findObstacles(ctx, s, n.db, local)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(obstacles, func(o obstacle) bool { return n.forbidsCommit(o, local) || o.removable(c.options) }) {
		return true, nil
	}
	for _, child := range n.children() {
		if c.trouble[child] != nil {
			continue
		}
		subscriptions, err := child.readSubscriptions(ctx)
		if err != nil {
			return false, err
		}
		local, err := catalog.ReadSubscriber(ctx, child.db, subscriptions)
		if err != nil {
			return false, err
		}
		if found, err := c.obstructs(ctx, child, s.behindForwarder(local, subscriptions), local); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

// stop disables r's node and those below it at the migration's commit, and tries the
// repair of each. inStep means that every node above has caught up.
func (c *commitRepair) stop(ctx context.Context, r *repairer, s *sourceState, m *migration, inStep bool) error {
	if err := errors.Join(r.err, c.trouble[r.node]); err != nil {
		return refusal(r.node, err)
	}
	var err error
	// A worker may already be failing on the migration's rows, if it is sent
	// large transactions before they commit.
	r.passed, err = r.link().Drain(ctx, min(commitCatchUp, c.options.Timeout), r.subscriptions...)
	if inStep = inStep && err == nil; inStep {
		r.inStep = m.inStep(s.source.Catalog)
	} else if err != nil && !halted(err) && !transient(err) {
		return refusal(r.node, err)
	}
	if r.remadeConstraints, err = m.remadeConstraints(ctx, s.source.Catalog); err != nil {
		return err
	}
	if err := r.pause(ctx); err != nil {
		return refusal(r.node, err)
	}
	if err := r.tryRepair(ctx, s, m, inStep); err != nil {
		return refusal(r.node, err)
	}
	for _, below := range r.below {
		if err := c.stop(ctx, below, s, m, inStep); err != nil {
			return err
		}
	}
	return nil
}

// tryRepair runs a repair's DDL on a paused subscriber and rolls it back. That finds
// whatever would stop the real one: a view in the way, a missing type, a missing right.
func (r *repairer) tryRepair(ctx context.Context, s *sourceState, m *migration, inStep bool) error {
	tx, err := r.db.Begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	// The publisher's locks are held meanwhile, so a long rewrite is cut short.
	if _, err := tx.Exec(ctx, pg.FixedSettings+"; SET LOCAL lock_timeout = '2s'; SET LOCAL statement_timeout = '3s'"); err != nil {
		return err
	}
	if r.parent != nil {
		local, err := catalog.ReadSubscriber(ctx, tx, r.subscriptions)
		if err != nil {
			return err
		}
		s = s.behindForwarder(local, r.subscriptions)
	}
	d, err := r.diffToRepair(ctx, s, tx, r.journal)
	if err != nil {
		return err
	}
	if err := errors.Join(d.Blocked(), d.refusePreexisting(ctx, tx)); err != nil {
		return err
	}
	for _, name := range d.Incompatible {
		if !inStep {
			return fmt.Errorf("a new key, label or attribute in %s has to be made exactly in step, and the subscriber did not catch up in time: "+
				"try again at a quieter moment", name)
		}
		if m.wroteTo(s.source.Named(name)) {
			return fmt.Errorf("it changes the key, an enum label or a composite type of %s and also writes to it, and no table can take rows "+
				"in both forms: move the writes to a migration of their own", name)
		}
	}
	if slices.ContainsFunc(d.Retyped, func(name pg.Name) bool { return m.wroteTo(s.source.Named(name)) }) {
		if err := r.refuseBinary(); err != nil {
			return err
		}
	}
	err = d.Run(ctx, tx, new(plan.Casts))
	if pg.HasCode(err, pg.QueryCanceled) && ctx.Err() == nil {
		// It timed out in a rewrite, and Postgres checks all that it can before it starts one.
		return nil
	} else if err != nil {
		return fmt.Errorf("%w: mend that on the subscriber first; or migrate without --repair, then %s", err, startOver)
	}
	obstacles, local, err := r.removeObstacles(ctx, tx, s, func(string) {})
	if err != nil {
		return err
	}
	for _, o := range obstacles {
		if r.forbidsCommit(o, local) && o.matched && o.Drops {
			return fmt.Errorf("%w (or pass --allow-drop)", o.Obstacle)
		} else if r.forbidsCommit(o, local) {
			return o.Obstacle
		}
	}
	for _, name := range slices.Concat(d.StaleTables(), r.remadeConstraints) {
		// The migration itself may have taken away our right to read the table.
		upstream, oid := s.source.DB, s.source.Named(name).OID
		if r.parent != nil {
			upstream, oid = r.upstream(), 0
		}
		if table := local.Named(name); table != nil {
			if err := r.checkCopyable(ctx, tx, table, upstream, oid); err != nil {
				return err
			}
		}
	}
	return nil
}

// after never fails a migration that has committed. What it cannot repair stays
// owed, and the next migration that affects the subscriber is refused.
func (c *commitRepair) after(ctx context.Context, _ *pgx.Conn, _ []notify.Marker, failure error) error {
	c.reached("committed")
	if failure != nil {
		for _, top := range c.stopped {
			for _, r := range top.chain() {
				r.inStep, r.remadeConstraints = nil, nil
			}
		}
	}
	for _, r := range c.repairChains(ctx, slices.DeleteFunc(c.tops(ctx), func(n *node) bool { return c.unaffected[n] })) {
		if r.err != nil && failure == nil {
			r.progress(ctx, "not repaired: %v", r.err)
		}
	}
	return nil
}
