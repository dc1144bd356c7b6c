package subscriber

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/reach"
)

// subscribe adds the new tables to the subscriptions, and waits for every initial
// copy. It starts none that would fail, or leave rows out.
func (t *turn) subscribe(ctx context.Context, s *survey, d draft) error {
	var awaited []pg.Name
	refreshing := len(d.unsubscribed(t.group.options)) > 0
	if refreshing {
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
	obstacles, err := t.obstacles(ctx, s, t.db, d.local)
	if err != nil {
		return err
	}
	for _, o := range obstacles {
		if o.Cause == reach.Rights && slices.Contains(awaited, o.Table) {
			return o.Obstacle
		}
	}
	if refreshing {
		if err := d.refuseStrangers(ctx, t.db, t.group.options); err != nil {
			return err
		}
		for _, subscription := range t.subscriptions {
			if _, err := t.db.Exec(ctx, refresh(subscription)); err != nil {
				return fmt.Errorf("%s: %w", refresh(subscription), err)
			}
		}
		t.group.reached("refreshed")
	}
	return t.awaitReady(ctx, t.subscriptions)
}

func refresh(s catalog.Subscription) string {
	return "ALTER SUBSCRIPTION " + s.Ident() + " REFRESH PUBLICATION"
}

// awaitReady waits for initial copies, for as long as one is running.
func (n *node) awaitReady(ctx context.Context, subscriptions []catalog.Subscription) error {
	var copiers string
	for deadline, told := time.Now().Add(n.group.options.Timeout), false; ; told = true {
		waiting, err := n.unready(ctx, subscriptions)
		if err != nil || len(waiting) == 0 {
			return err
		}
		if !told {
			notify.Progress(ctx, fmt.Sprintf("%s: waiting for the initial copy of %s", n.name, waiting[0]))
		}
		before := copiers
		err = n.db.QueryRow(ctx, `SELECT coalesce(string_agg(pid::text, ',' ORDER BY pid), '')
			FROM pg_catalog.pg_stat_subscription WHERE relid IS NOT NULL AND subid IN (
				SELECT srsubid FROM pg_catalog.pg_subscription_rel WHERE srsubstate = 'd')`).Scan(&copiers)
		if err != nil {
			return fmt.Errorf("look at the initial copies: %w", err)
		}
		if copiers != "" && copiers == before {
			deadline = time.Now().Add(n.group.options.Timeout)
		} else if time.Now().After(deadline) {
			return fmt.Errorf("the initial copy of %s does not finish: the subscriber's log says why", waiting[0])
		}
		// The worker only moves a table on to ready when the stream moves.
		if _, err := n.link().Fence(ctx); err != nil {
			return err
		}
		if err := sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

// unready returns the tables whose initial copy is not over.
func (n *node) unready(ctx context.Context, subscriptions []catalog.Subscription) ([]pg.Name, error) {
	var names []pg.Name
	for _, s := range subscriptions {
		tables, err := s.Tables(ctx, n.db)
		if err != nil {
			return nil, err
		}
		for _, table := range tables {
			if !table.Ready {
				names = append(names, table.Name)
			}
		}
	}
	return names, nil
}
