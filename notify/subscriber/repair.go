package subscriber

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
	"github.com/shapedrop/shapedrop/sql"
)

// maxRounds allows one round with placeholders, one to remove them, and a migration or
// two that commit meanwhile.
const maxRounds = 4

// repair repairs the chain that n is in, from the top, and returns what kept n from
// being repaired. Without Options.Repair it does nothing.
func (n *node) repair(ctx context.Context) error {
	if !n.group.options.Repair {
		return nil
	}
	if err := n.locate(ctx); err != nil {
		return err
	}
	top := n.root().lockChain(ctx)
	top.repairChain(ctx)
	top.unlock(ctx)
	// The chain ends early at a forwarder that could not be locked.
	for at := n; at != nil; at = at.parent {
		for _, r := range top.chain() {
			switch r.node {
			case n:
				return r.err
			case at:
				return fedBy(at, r.err)
			}
		}
	}
	return nil
}

// repairChain repairs r's node, and then those that it feeds.
func (r *repairer) repairChain(ctx context.Context) {
	if r.err == nil {
		r.err = r.repairNode(ctx)
	}
	for _, below := range r.below {
		if r.err != nil && below.err == nil {
			below.err = fedBy(r.node, r.err)
		}
		below.repairChain(ctx)
	}
}

// repairNode is the whole repair of one node. Each step goes by the catalogs and the
// journal, so it takes over from a run that was killed anywhere. Once the worker has
// applied what it can, the first case that holds decides:
//
//	the subscriber                                      then
//	needs DDL, or was left disabled by a repair         alterAndCatchUp, and finish
//	was disabled by someone, and needs nothing          it stays disabled
//	has a worker that has stopped                       alterAndCatchUp, and finish
//	has stale or new tables, or an unfinished repair    finish, after alterAndCatchUp if it must reconnect
//	needs nothing                                       its marked tables' rows are compared
func (r *repairer) repairNode(ctx context.Context) error {
	// Whatever the worker can still apply is in the old shape, and goes first.
	var stopped error
	if len(r.journal.Paused) == 0 {
		if stopped = r.drain(ctx); stopped != nil && !halted(stopped) {
			return stopped
		}
	}
	s, d, err := r.plan(ctx)
	if err != nil {
		return err
	}
	needsDDL := len(d.Steps) > 0 || len(r.journal.Paused) > 0 || !r.journal.Placeholders.Empty()
	if !needsDDL {
		obstacles, err := r.findObstacles(ctx, s, r.db, d.local)
		if err != nil {
			return err
		}
		needsDDL = slices.ContainsFunc(obstacles, func(o obstacle) bool { return o.removable(r.group.options) })
	}
	if !needsDDL && !r.journal.Unfinished && len(d.Stale) == 0 && !d.needsRefresh {
		if stopped == nil {
			return r.repairRows(ctx, s, d, nil)
		}
		// With nothing to show that a migration disabled it, it stays disabled.
		if behind, _ := errors.AsType[*link.BehindError](stopped); !behind.Status.Enabled {
			return stopped
		}
	}
	// This has to be judged before the subscriber is altered.
	passed := slices.DeleteFunc(slices.Clone(s.recent), func(marker notify.Marker) bool { return !s.needsNoComparison(marker, d) })
	if err := errors.Join(d.Blocked(), d.refusePreexisting(ctx, r.db)); err != nil {
		return err
	}
	if err := r.lockResync(ctx); err != nil {
		return err
	}
	reconnect, err := r.misroutesPartitions(ctx, s)
	if err != nil {
		return err
	}
	if needsDDL || d.needsRefresh {
		r.pauseBelow(ctx)
	}
	if needsDDL || reconnect || stopped != nil {
		s, err = r.alterAndCatchUp(ctx, s, reconnect)
	} else {
		err = r.transact(ctx, func(tx pgx.Tx) error { return r.record(ctx, tx, d, d.local) })
	}
	if err != nil {
		return err
	}
	for _, marker := range passed {
		r.rowResults.Store(marker.ID, notify.Result{Evidence: evidencePassed})
	}
	return r.finish(ctx, s)
}

// drain lets the worker get as far as it can. If halted is true of the error, the
// subscriber may be repaired from where it stands.
func (r *repairer) drain(ctx context.Context) (stopped error) {
	if r.passed, stopped = r.link().Drain(ctx, r.group.options.Timeout, r.subscriptions...); !halted(stopped) {
		return stopped
	}
	behind, _ := errors.AsType[*link.BehindError](stopped)
	if behind.Status.Enabled && !behind.Subscription.DisableOnError {
		if err := r.link().AwaitRetry(ctx, behind.Subscription); err != nil {
			return err
		}
	}
	return stopped
}

// plan reads both ends, and plans the repair.
func (r *repairer) plan(ctx context.Context) (*sourceState, schemaDiff, error) {
	for captured := false; ; captured = true {
		s, err := r.readSource(ctx, r.group.publisher)
		if err != nil {
			return nil, schemaDiff{}, err
		}
		s.inStep = r.inStep
		d, err := r.diffToRepair(ctx, s, r.db, r.journal)
		if err != nil || captured || len(d.Unsubscribed) == 0 || len(d.Steps) == 0 {
			return s, d, err
		}
		// A table that was renamed with no capture would look like a new one, so capture first.
		written, err := sql.Capture(ctx, r.group.publisher, sql.CaptureOptions{Source: "reconcile"})
		if err != nil || len(written) == 0 {
			return s, d, err
		}
	}
}

// pauseBelow disables the nodes that r feeds, before r's tables change under them. One
// that cannot be disabled gets stuck instead, and is repaired from there.
func (r *repairer) pauseBelow(ctx context.Context) {
	for _, below := range r.below {
		if below.err != nil || len(below.journal.Paused) > 0 {
			continue
		}
		err := below.drain(ctx)
		if err == nil || halted(err) {
			err = below.pause(ctx)
		}
		below.err = err
	}
}

// misroutesPartitions reports whether the worker has to reconnect once it is past
// the migration. A Postgres 14 walsender never reconsiders under which name it sends
// a table, so after an ATTACH or DETACH the subscriber would skip those rows.
func (r *repairer) misroutesPartitions(ctx context.Context, s *sourceState) (bool, error) {
	if !s.changesChildren() {
		return false, nil
	}
	version, err := pg.Version(ctx, r.upstream())
	return version < 15, err
}

// alterAndCatchUp alters the subscriber and waits for the worker to get past its backlog,
// in rounds until no placeholder is left. again asks for two rounds in any case.
func (r *repairer) alterAndCatchUp(ctx context.Context, s *sourceState, again bool) (*sourceState, error) {
	for round := range maxRounds {
		err := r.pause(ctx)
		if err == nil && round > 0 {
			s, _, err = r.plan(ctx)
		}
		if err == nil {
			err = r.alter(ctx, s)
		}
		if err != nil {
			return nil, err
		}
		r.group.reached("altered")
		r.progress(ctx, "waiting for the subscriber to catch up")
		if r.passed, err = r.link().Drain(ctx, r.group.options.Timeout, r.subscriptions...); err != nil {
			return nil, err
		}
		r.group.reached("passed")
		if r.journal.Placeholders.Empty() && (round > 0 || !again) {
			return s, nil
		}
	}
	return nil, errors.New("the publisher's tables keep changing: run the repair again once they have stopped")
}

// finish makes the rows right, subscribes the new tables, and restores NOT NULL now
// that the rows allow it.
func (r *repairer) finish(ctx context.Context, s *sourceState) error {
	filled, err := r.copyStale(ctx, s)
	if err != nil {
		return err
	}
	d, err := r.diffToRepair(ctx, s, r.db, r.journal)
	if err != nil {
		return err
	}
	for _, name := range d.Unsubscribed {
		if r.group.options.mustSubscribe(name) {
			filled = append(filled, name)
		}
	}
	if err := r.subscribe(ctx, s, d); err != nil {
		return err
	}
	if d.local, err = catalog.ReadSubscriber(ctx, r.db, r.subscriptions); err != nil {
		return err
	}
	if err := r.repairRows(ctx, s, d, filled); err != nil {
		return err
	}
	for _, statement := range d.SetNotNull {
		// One to a transaction, or we could deadlock with the worker.
		if err := r.transact(ctx, func(tx pgx.Tx) error { _, err := tx.Exec(ctx, statement); return err }); err != nil {
			return fmt.Errorf("%s: %w: see whether the table needs shapedrop resync", statement, err)
		}
	}
	return r.transact(ctx, func(pgx.Tx) error { r.journal.Unfinished = false; return nil })
}
