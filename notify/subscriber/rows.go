package subscriber

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
)

// copyStale resyncs each table that the journal lists, which frees it of its
// guard, and returns them. A copy that is meant to differ has no guard.
func (t *turn) copyStale(ctx context.Context, s *survey) (copied []pg.Name, _ error) {
	if len(t.journal.Stale) == 0 {
		return nil, nil
	}
	local, err := catalog.ReadSubscriber(ctx, t.db, t.subscriptions)
	if err != nil {
		return nil, err
	}
	for len(t.journal.Stale) > 0 {
		table := local.Table(t.journal.Stale[0])
		if table != nil && table.Streamed && streamed(s.upstream, table.Name) {
			if !s.upstream.Named(table.Name).Partial {
				if err := t.copyRows(ctx, table.Name); err != nil {
					return nil, err
				}
				t.group.reached("copied")
			}
			copied = append(copied, table.Name)
		}
		if err := t.change(ctx, func(pgx.Tx) error { t.journal.Stale = t.journal.Stale[1:]; return nil }); err != nil {
			return nil, err
		}
	}
	return copied, nil
}

func (t *turn) copyRows(ctx context.Context, name pg.Name) error {
	if err := resync.Hold(ctx, t.hold); err != nil {
		return err
	}
	notify.Progress(ctx, fmt.Sprintf("%s: copying the rows of %s", t.name, name))
	options := resync.Held()
	options.Timeout, options.MaxPause = t.group.options.Timeout, t.group.options.MaxPause
	counts, err := resync.Run(ctx, t.upstream().Config().ConnConfig, t.db.Config().ConnConfig, name.Schema, name.Table, options)
	for _, warning := range counts.Warnings {
		notify.Progress(ctx, t.name+": "+warning)
	}
	return err
}

// mendRows compares the copies that the owed markers put in doubt, and resyncs
// those that differ. It does the same for touched, the tables that the repair has
// filled or copied, which may have no marker. d is a plan with no steps left.
func (t *turn) mendRows(ctx context.Context, s *survey, d draft, touched []pg.Name) error {
	cs := t.comparisons()
	defer cs.Close(ctx)
	for _, marker := range s.recent {
		if _, judged := t.memory.verdict(marker); judged || s.harmless(marker, d) {
			continue
		}
		names := s.copiesOf(marker, d)
		if len(names) == 0 || slices.ContainsFunc(names, func(name pg.Name) bool { return d.local.Named(name).Copying }) {
			continue
		}
		result, err := t.makeEqual(ctx, cs, names, marker.Kind)
		if err != nil {
			return err
		}
		if result.Evidence != "" || result.Stuck {
			t.memory.setVerdict(marker, result)
		}
	}
	for _, name := range touched {
		if _, done := cs.done[name]; !done {
			if err := t.mendTable(ctx, cs, s, name); err != nil {
				return err
			}
		}
	}
	return t.welcome(ctx, s, d.local, func(name pg.Name) error { return t.mendTable(ctx, cs, s, name) })
}

// mendTable is for a table that no change is known to have taken rows from.
func (t *turn) mendTable(ctx context.Context, cs *comparisons, s *survey, name pg.Name) error {
	result, err := t.makeEqual(ctx, cs, []pg.Name{name}, notify.Columns)
	return cmp.Or(err, unequal(result, s.upstream.Named(name), cs))
}

// unequal returns the failure of an unmarked table to compare equal, unless it has
// every row and is meant to differ otherwise.
func unequal(result notify.Result, up *catalog.Table, cs *comparisons) error {
	if c := cs.done[up.Name]; result.Evidence != "" || up.Partial && c.err == nil && c.Inserted == 0 {
		return nil
	}
	return errors.New(result.Note)
}

// makeEqual returns evidence only for rows that it has seen equal, also after a
// resync: a trigger on the subscriber can undo one.
func (t *turn) makeEqual(ctx context.Context, cs *comparisons, names []pg.Name, kind notify.Kind) (notify.Result, error) {
	evidence := evidenceCompared
	for _, name := range names {
		result, differs, err := cs.of(ctx, name, kind)
		if c := cs.done[name]; differs && removesNoRows(kind) && c.Deleted > c.Inserted {
			// The migration is not why they are there, so they may be the subscriber's own.
			if c.KeepsExtra != "" {
				result.Note += "; --repair could not, since that deletes rows, and " + c.KeepsExtra
				return result, nil
			} else if !t.group.options.AllowDrop {
				result.Note += " (or pass --repair --allow-drop), which deletes the extra ones"
				return result, nil
			}
		}
		if differs {
			if err := t.copyRows(ctx, name); ctx.Err() != nil || transient(err) {
				return result, err
			} else if err != nil {
				result.Note += "; --repair could not: " + err.Error()
				return result, nil //nolint:nilerr // it holds up this marker, and not the rest of the repair
			}
			delete(cs.done, name)
			evidence = evidenceRepaired
			result, _, err = cs.of(ctx, name, kind)
		}
		if err != nil || result.Evidence == "" {
			return result, err
		}
	}
	return notify.Result{Evidence: evidence}, nil
}
