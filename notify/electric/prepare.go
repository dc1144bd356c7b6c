package electric

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shapedrop/shapedrop/notify"
)

// Prepare implements notify.Preparer. It starts to record what Electric publishes,
// and puts a canary on each such table, since none can be put on a table once it
// has been dropped, renamed or unpublished.
func (t *Target) Prepare(ctx context.Context) error {
	if err := t.exemptPublication(ctx); err != nil {
		return err
	}
	slot, err := t.readSlot(ctx)
	if err != nil {
		return err
	} else if slot.problem != nil {
		return errors.New(slot.problem.What + ": " + slot.problem.Fix)
	}
	// This needs only Postgres, so it is worth doing even if Electric is down.
	if err := t.startHistory(ctx, slot.publicationOID); err != nil {
		return err
	}
	if err := t.api.CheckActive(ctx); err != nil {
		return err
	}
	tables, err := t.members(ctx)
	if err != nil {
		return err
	}
	tables = slices.DeleteFunc(tables, func(m member) bool { return !m.acceptsShapes() || m.Schema == "shapedrop" })
	// Tables with named shapes go first, in case there are too many.
	hasNamed := func(m member) bool { return len(t.shapesOn(m.Name)) > 0 }
	tables = append(filter(tables, hasNamed), slices.DeleteFunc(tables, hasNamed)...)
	if len(tables) > t.options.Canaries {
		notify.Progress(ctx, fmt.Sprintf("%s publishes %d tables, and only %d get a canary now (--electric-canaries)",
			t.name, len(tables), t.options.Canaries))
		tables = tables[:t.options.Canaries]
	}

	watched, failures := make([]watchedShapes, len(tables)), make([]error, len(tables))
	askEach(ctx, tables, func(ctx context.Context, i int, table member) { watched[i], failures[i] = t.watchTable(ctx, table) })
	notes := map[string]any{}
	for i, table := range tables {
		if watched[i].Canary != nil {
			notes[preparedKey(table.Name)] = watched[i]
		}
	}
	return cmp.Or(t.putNotes(ctx, t.db, notes), cmp.Or(failures...))
}

// watchTable takes a canary on a table, and finds the shapes that the user named on it.
func (t *Target) watchTable(ctx context.Context, table member) (w watchedShapes, failure error) {
	if w.Canary, failure = t.watchCanary(ctx, table, table.Key); failure != nil {
		return w, fmt.Errorf("take a canary on %s: %w", table.Name, failure)
	}
	for _, named := range t.shapesOn(table.Name) {
		if s, err := t.watch(ctx, table, named.definition, true); err != nil {
			failure = fmt.Errorf("find the named shape on %s: %w", table.Name, err)
		} else {
			w.Named = append(w.Named, s)
		}
	}
	return w, failure
}
