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
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
	"github.com/shapedrop/shapedrop/sql"
)

// maxRounds allows one round with padding, one to remove it, and a migration or
// two that commit meanwhile.
const maxRounds = 4

// repair mends the chain that n is in, from the top, and returns what kept n
// from being mended.
func (n *node) repair(ctx context.Context) error {
	if err := n.place(ctx); err != nil {
		return err
	}
	top := n.root().take(ctx)
	top.mendAll(ctx)
	top.release(ctx)
	for at := n; at != nil; at = at.parent {
		i := slices.IndexFunc(top.all(), func(t *turn) bool { return t.node == at })
		if i >= 0 && at == n {
			return top.all()[i].err
		}
		if i >= 0 {
			return fmt.Errorf("it is fed by %s: %w", at.name, top.all()[i].err)
		}
	}
	return nil
}

// mendAll mends t and then those below it, which follow what t has become.
func (t *turn) mendAll(ctx context.Context) {
	if t.err == nil {
		t.err = t.mend(ctx)
	}
	for _, below := range t.below {
		if t.err != nil && below.err == nil {
			below.err = fmt.Errorf("it is fed by %s: %w", t.name, t.err)
		}
		below.mendAll(ctx)
	}
}

// mend is the whole repair of one node. Each stage goes by the catalogs and the
// journal, so it takes over from a run that was cut off anywhere.
func (t *turn) mend(ctx context.Context) error {
	// Whatever the worker can still apply is in the old shape, and goes first.
	var stopped error
	if len(t.journal.Paused) == 0 {
		if stopped = t.drain(ctx); stopped != nil && !halted(stopped) {
			return stopped
		}
	}
	s, d, err := t.plan(ctx)
	if err != nil {
		return err
	}
	reshape := len(d.Steps) > 0 || len(t.journal.Paused) > 0 || !t.journal.Padding.Empty()
	if !reshape {
		obstacles, err := t.obstacles(ctx, s, t.db, d.local)
		if err != nil {
			return err
		}
		reshape = slices.ContainsFunc(obstacles, func(o obstacle) bool { return o.mendable(t.group.options) })
	}
	if !reshape && !t.journal.Unfinished && len(d.Stale) == 0 && len(d.unsubscribed(t.group.options)) == 0 {
		if stopped == nil {
			return t.mendRows(ctx, s, d, nil)
		}
		// With nothing to show that a migration disabled it, it stays disabled.
		if behind, _ := errors.AsType[*link.BehindError](stopped); !behind.Status.Enabled {
			return stopped
		}
	}
	harmless := slices.DeleteFunc(slices.Clone(s.recent), func(marker notify.Marker) bool { return !s.harmless(marker, d) })
	if err := errors.Join(d.Blocked(), d.refuseStrangers(ctx, t.db, t.group.options)); err != nil {
		return err
	}
	if err := resync.Hold(ctx, t.hold); err != nil {
		return err
	}
	reconnect, err := t.misroutesPartitions(ctx, s)
	if err != nil {
		return err
	}
	if reshape || len(d.unsubscribed(t.group.options)) > 0 {
		t.pauseBelow(ctx)
	}
	if reshape || reconnect || stopped != nil {
		s, err = t.reshape(ctx, s, reconnect)
	} else {
		err = t.change(ctx, func(tx pgx.Tx) error { return t.note(ctx, tx, d, d.local) })
	}
	if err != nil {
		return err
	}
	for _, marker := range harmless {
		t.memory.setVerdict(marker, notify.Result{Evidence: evidencePassed})
	}
	return t.finish(ctx, s)
}

// drain lets the worker get as far as it can. An error that is halted comes only
// from a subscriber that may be repaired from where it stands.
func (t *turn) drain(ctx context.Context) (stopped error) {
	if t.passed, stopped = t.catchUp(ctx, t.subscriptions, t.group.options.Timeout); !halted(stopped) {
		return stopped
	}
	behind, _ := errors.AsType[*link.BehindError](stopped)
	if behind.Status.Enabled && !behind.Subscription.DisableOnError {
		if err := t.link().AwaitRetry(ctx, behind.Subscription); err != nil {
			return err
		}
	}
	return stopped
}

// plan surveys the publisher, and drafts the repair.
func (t *turn) plan(ctx context.Context) (*survey, draft, error) {
	for captured := false; ; captured = true {
		s, err := t.survey(ctx, t.group.publisher)
		if err != nil {
			return nil, draft{}, err
		}
		s.inStep = t.inStep
		d, err := s.toRepair(ctx, t.db, t.journal, t.group.options)
		if err != nil || captured || len(d.Unsubscribed) == 0 || len(d.Steps) == 0 {
			return s, d, err
		}
		// A table that was renamed behind our back would pass for a new one.
		written, err := sql.Capture(ctx, t.group.publisher, sql.CaptureOptions{Source: "reconcile"})
		if err != nil || len(written) == 0 {
			return s, d, err
		}
	}
}

// pauseBelow stops the nodes that t feeds before t changes under them. One that
// cannot be stopped gets stuck instead, and is mended from there.
func (t *turn) pauseBelow(ctx context.Context) {
	for _, below := range t.below {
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
// the migration. A Postgres 14 sender never reconsiders under which name it sends
// a table, so after an ATTACH or DETACH the subscriber would skip those rows.
func (t *turn) misroutesPartitions(ctx context.Context, s *survey) (bool, error) {
	if !slices.ContainsFunc(s.recent, func(m notify.Marker) bool { return m.Kind == notify.Children }) {
		return false, nil
	}
	version, err := pg.Version(ctx, t.upstream())
	return version < 15, err
}

// reshape changes the subscriber's tables and sees the worker past its backlog.
// again asks for a second round even if there is no padding to remove.
func (t *turn) reshape(ctx context.Context, s *survey, again bool) (*survey, error) {
	for round := range maxRounds {
		err := t.pause(ctx)
		if err == nil && round > 0 {
			s, _, err = t.plan(ctx)
		}
		if err == nil {
			err = t.alter(ctx, s)
		}
		if err != nil {
			return nil, err
		}
		t.group.reached("altered")
		notify.Progress(ctx, t.name+": waiting for the subscriber to catch up")
		if t.passed, err = t.catchUp(ctx, t.subscriptions, t.group.options.Timeout); err != nil {
			return nil, err
		}
		t.group.reached("passed")
		if t.journal.Padding.Empty() && (round > 0 || !again) {
			return s, nil
		}
	}
	return nil, errors.New("the publisher's tables keep changing: run the repair again once they have stopped")
}

func streamed(c *catalog.Catalog, name pg.Name) bool {
	return c.Named(name) != nil && c.Named(name).Streamed
}

// finish makes the rows right, subscribes the new tables, and restores NOT NULL now
// that the rows allow it.
func (t *turn) finish(ctx context.Context, s *survey) error {
	touched, err := t.copyStale(ctx, s)
	if err != nil {
		return err
	}
	d, err := s.toRepair(ctx, t.db, t.journal, t.group.options)
	if err != nil {
		return err
	}
	touched = append(touched, d.unsubscribed(t.group.options)...)
	if err := t.subscribe(ctx, s, d); err != nil {
		return err
	}
	if d.local, err = catalog.ReadSubscriber(ctx, t.db, t.subscriptions); err != nil {
		return err
	}
	if err := t.mendRows(ctx, s, d, touched); err != nil {
		return err
	}
	for _, statement := range d.Tighten {
		// One to a transaction, or we could deadlock with the worker.
		if err := t.change(ctx, func(tx pgx.Tx) error { _, err := tx.Exec(ctx, statement); return err }); err != nil {
			return fmt.Errorf("%s: %w: see whether the table needs shapedrop resync", statement, err)
		}
	}
	return t.change(ctx, func(pgx.Tx) error { t.journal.Unfinished = false; return nil })
}
