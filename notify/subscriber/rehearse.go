package subscriber

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/plan"
)

// byHand is the way round a refusal.
const byHand = "mend that on the subscriber first; or migrate without --repair, then " + startOver

// rehearse runs a repair's DDL on a paused subscriber and rolls it back, which
// finds whatever would stop it: a view in the way, a missing type, a right.
func (t *turn) rehearse(ctx context.Context, s *survey, m *migration, exact bool) error {
	tx, err := t.db.Begin(ctx)
	if err != nil {
		return err
	}
	defer tx.Rollback(ctx)
	// The publisher's locks are held meanwhile, so a long rewrite is cut short.
	if _, err := tx.Exec(ctx, pg.FixedSettings+"; SET LOCAL lock_timeout = '2s'; SET LOCAL statement_timeout = '3s'"); err != nil {
		return err
	}
	if t.parent != nil {
		local, err := catalog.ReadSubscriber(ctx, tx, t.subscriptions)
		if err != nil {
			return err
		}
		s = s.through(local, t.subscriptions)
	}
	d, err := s.toRepair(ctx, tx, t.journal, t.group.options)
	if err != nil {
		return err
	}
	if err := errors.Join(d.Blocked(), d.refuseStrangers(ctx, tx, t.group.options)); err != nil {
		return err
	}
	for _, name := range slices.Concat(d.Rekeyed, d.Relabelled) {
		if !exact {
			return fmt.Errorf("a new key, label or attribute in %s has to be made exactly in step, and the subscriber did not catch up in time: "+
				"try again at a quieter moment", name)
		}
		if m.wroteTo(s.source.Named(name)) {
			return fmt.Errorf("it changes the key, an enum label or a composite type of %s and also writes to it, and no table can take rows "+
				"in both forms: move the writes to a migration of their own", name)
		}
	}
	if slices.ContainsFunc(d.Retyped, func(name pg.Name) bool { return m.wroteTo(s.source.Named(name)) }) {
		if err := t.refuseBinary(); err != nil {
			return err
		}
	}
	err = d.Run(ctx, tx, new(plan.Casts))
	if failure := (*pgconn.PgError)(nil); errors.As(err, &failure) && failure.Code == "57014" && ctx.Err() == nil {
		// Postgres checks what it can before it starts on the rows.
		return nil
	} else if err != nil {
		return fmt.Errorf("%w: %s", err, byHand)
	}
	obstacles, local, err := t.removeObstacles(ctx, tx, s, func(string) {})
	if err != nil {
		return err
	}
	for _, o := range obstacles {
		if t.forbidsCommit(o, local) && o.matched && o.Drops {
			return fmt.Errorf("%w (or pass --allow-drop)", o.Obstacle)
		} else if t.forbidsCommit(o, local) {
			return o.Obstacle
		}
	}
	for _, name := range slices.Concat(d.StaleTables(), t.unconstrained) {
		// The migration itself may have put the table out of our reach.
		upstream, oid := s.sourceDB, s.source.Named(name).OID
		if t.parent != nil {
			upstream, oid = t.upstream(), 0
		}
		if table := local.Named(name); table != nil {
			if err := t.admit(ctx, tx, table, upstream, oid); err != nil {
				return err
			}
		}
	}
	return nil
}

// through returns the publisher as a node behind a forwarder will see it once
// the forwarder has followed: no more than the tables that the node has now.
func (s *survey) through(local *catalog.Catalog, subscriptions []catalog.Subscription) *survey {
	below := *s
	below.subscriptions, below.upstream, below.foreseen = subscriptions, s.source.Clone(), true
	held := map[uint32]bool{}
	for _, marker := range s.recent {
		held[marker.RelID] = held[marker.RelID] || local.Named(pg.Name{Schema: marker.Schema, Table: marker.Table}).Carried()
	}
	for _, t := range below.upstream.Tables {
		t.Streamed = t.Streamed && (held[t.OID] || local.Named(t.Name).Carried())
		t.Via = subscriptions[0]
	}
	return &below
}
