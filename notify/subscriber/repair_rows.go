package subscriber

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
)

// copyStale resyncs each table that the journal lists as stale, after which the worker
// applies its changes again. It returns those tables. One that is not sent every kind of
// change is meant to differ, so it is returned, to be compared, but not resynced.
func (r *repairer) copyStale(ctx context.Context, s *sourceState) (copied []pg.Name, _ error) {
	if len(r.journal.Stale) == 0 {
		return nil, nil
	}
	local, err := catalog.ReadSubscriber(ctx, r.db, r.subscriptions)
	if err != nil {
		return nil, err
	}
	for len(r.journal.Stale) > 0 {
		table := local.Table(r.journal.Stale[0])
		if table != nil && table.Streamed && streamed(s.upstream, table.Name) {
			if !s.upstream.Named(table.Name).Partial {
				if err := r.copyRows(ctx, table.Name); err != nil {
					return nil, err
				}
				r.group.reached("copied")
			}
			copied = append(copied, table.Name)
		}
		if err := r.transact(ctx, func(pgx.Tx) error { r.journal.Stale = r.journal.Stale[1:]; return nil }); err != nil {
			return nil, err
		}
	}
	return copied, nil
}

func (r *repairer) copyRows(ctx context.Context, name pg.Name) error {
	if err := r.lockResync(ctx); err != nil {
		return err
	}
	r.progress(ctx, "copying the rows of %s", name)
	options := resync.DiscardsAllowed()
	options.Timeout, options.MaxPause = r.group.options.Timeout, r.group.options.MaxPause
	counts, err := resync.Run(ctx, r.upstream().Config().ConnConfig, r.db.Config().ConnConfig, name.Schema, name.Table, options)
	for _, warning := range counts.Warnings {
		r.progress(ctx, "%s", warning)
	}
	return err
}

// repairRows compares the copies of the marked tables, and resyncs those that differ.
// It does the same for filled, the tables that the repair has subscribed or copied,
// which may have no marker. d is a plan with no steps left.
func (r *repairer) repairRows(ctx context.Context, s *sourceState, d schemaDiff, filled []pg.Name) error {
	rows := r.rowComparer()
	defer rows.Close(ctx)
	rows.repairer = r
	for _, marker := range s.recent {
		if _, found := r.rowResults.Load(marker.ID); found || s.needsNoComparison(marker, d) {
			continue
		}
		names := s.copiesOf(marker, d)
		if len(names) == 0 || slices.ContainsFunc(names, func(name pg.Name) bool { return d.local.Named(name).Copying }) {
			continue
		}
		if c, err := rows.compareAll(ctx, marker.Kind, names...); err != nil {
			return err
		} else if c.Evidence != "" || c.Stuck {
			r.rowResults.Store(marker.ID, c.Result)
		}
	}
	for _, name := range filled {
		if _, done := rows.done[name]; !done {
			if err := rows.compareUnmarked(ctx, s.upstream.Named(name)); err != nil {
				return err
			}
		}
	}
	return rows.compareNewTables(ctx, s, d.local)
}

// makeEqual resyncs a copy that c shows to differ. It then compares it again, because a
// trigger on the subscriber can undo a resync.
func (rows *rowComparer) makeEqual(ctx context.Context, name pg.Name, kind notify.Kind, c comparison) (_ comparison, err error) {
	// The migration does not explain the extra rows, so they may be the subscriber's own.
	if removesNoRows(kind) && c.counts.Deleted > c.counts.Inserted {
		if c.counts.KeepsExtra != "" {
			c.Note += "; --repair could not, since that deletes rows, and " + c.counts.KeepsExtra
			return c, nil
		} else if !rows.node.group.options.AllowDrop {
			c.Note += " (or pass --repair --allow-drop), which deletes the extra ones"
			return c, nil
		}
	}
	if err := rows.repairer.copyRows(ctx, name); ctx.Err() != nil || transient(err) {
		return c, err
	} else if err != nil {
		c.Note += "; --repair could not: " + err.Error()
		return c, nil //nolint:nilerr // it holds up this marker, and not the rest of the repair
	}
	delete(rows.done, name)
	if c, err = rows.compare(ctx, name, kind); c.Evidence != "" {
		c.Evidence = evidenceRepaired
	}
	return c, err
}

// subscribe adds the new tables to the subscriptions, and waits for every initial
// copy. It starts none that would fail, or leave rows out.
func (r *repairer) subscribe(ctx context.Context, s *sourceState, d schemaDiff) error {
	var awaited []pg.Name
	if d.needsRefresh {
		awaited = slices.Clone(d.Unsubscribed)
	}
	for _, table := range d.local.Tables {
		if table.Copying {
			awaited = append(awaited, table.Name)
		}
	}
	if len(awaited) == 0 {
		return nil
	}
	obstacles, err := r.findObstacles(ctx, s, r.db, d.local)
	if err != nil {
		return err
	}
	for _, o := range obstacles {
		if o.Kind.OfRights() && slices.Contains(awaited, o.Table) {
			return o.Obstacle
		}
	}
	if d.needsRefresh {
		if err := d.refusePreexisting(ctx, r.db); err != nil {
			return err
		}
		for _, step := range refreshSteps(r.subscriptions) {
			if _, err := r.db.Exec(ctx, step.SQL); err != nil {
				return fmt.Errorf("%s: %w", step.SQL, err)
			}
		}
		r.group.reached("refreshed")
	}
	return r.awaitInitialCopies(ctx, r.subscriptions)
}

// awaitInitialCopies waits until every subscribed table is ready. A copy may take any
// time, so the timeout runs only while no tablesync worker is seen to stay alive.
func (n *node) awaitInitialCopies(ctx context.Context, subscriptions []catalog.Subscription) error {
	var workers string
	deadline, told := time.Now().Add(n.group.options.Timeout), false
	return pg.Poll(ctx, 50*time.Millisecond, func() (bool, error) {
		var unready []catalog.Subscribed
		for _, s := range subscriptions {
			tables, err := s.Tables(ctx, n.db)
			if err != nil {
				return false, err
			}
			unready = append(unready, slices.DeleteFunc(tables, func(t catalog.Subscribed) bool { return t.Ready })...)
		}
		if len(unready) == 0 {
			return true, nil
		}
		if !told {
			n.progress(ctx, "waiting for the initial copy of %s", unready[0].Name)
		}
		before := workers
		err := n.db.QueryRow(ctx, `SELECT coalesce(string_agg(pid::text, ',' ORDER BY pid), '')
			FROM pg_catalog.pg_stat_subscription WHERE relid IS NOT NULL AND subid IN (
				SELECT srsubid FROM pg_catalog.pg_subscription_rel WHERE srsubstate = 'd')`).Scan(&workers)
		if told = true; err != nil {
			return false, fmt.Errorf("look at the initial copies: %w", err)
		}
		if workers != "" && workers == before {
			deadline = time.Now().Add(n.group.options.Timeout)
		} else if time.Now().After(deadline) {
			return false, fmt.Errorf("the initial copy of %s does not finish: the subscriber's log says why", unready[0].Name)
		}
		// The worker only moves a table on to ready when the stream moves.
		_, err = n.link().Fence(ctx)
		return false, err
	})
}
