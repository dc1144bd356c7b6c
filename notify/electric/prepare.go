package electric

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
)

// Prepare implements notify.Preparer. It starts to record what Electric publishes, says
// which changes could not be confirmed, and puts a canary on each published table, since
// it may be too late for one once the table has been dropped, renamed or unpublished.
func (t *Target) Prepare(ctx context.Context) error {
	down := t.api.CheckActive(ctx)
	slot, err := t.readSlot(ctx)
	if err != nil {
		return err
	} else if slot.problem != nil {
		return errors.New(slot.problem.What + ": " + slot.problem.Fix)
	}
	// These need only Postgres, so they are worth doing even if Electric is down.
	if err := cmp.Or(t.exemptPublication(ctx), t.startHistory(ctx, slot.PublicationOID), down); err != nil {
		return err
	}
	survey, err := t.sender().SurveyPublished(ctx, t.db)
	if err != nil {
		return err
	}
	problems, unforeseen := t.foresee(ctx, survey, true)
	for _, problem := range problems {
		notify.Progress(ctx, fmt.Sprintf("%s: %s\nfix: %s", t.name, problem.What, problem.Fix))
	}
	var tables []member
	for _, table := range survey.Members() {
		if m := (member{table, survey.Membership(table)}); m.acceptsShapes() && !isOurs(table) {
			tables = append(tables, m)
		}
	}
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
	t.prepared = map[uint32]*shape{}
	for i, table := range tables {
		if watched[i].Canary != nil {
			notes[preparedKey(table.Name)], t.prepared[table.OID] = watched[i], watched[i].Canary
		}
	}
	return cmp.Or(t.putNotes(ctx, t.db, notes), cmp.Or(failures...), unforeseen)
}

// watchTable takes a canary on a table, and finds the shapes that the user named on it.
func (t *Target) watchTable(ctx context.Context, table member) (w watchedShapes, failure error) {
	if w.Canary, failure = t.watch(ctx, table.Name, table.OID, canaryOn(table.Name, electricdb.Key(table.Table)), false); failure != nil {
		return w, fmt.Errorf("take a canary on %s: %w", table.Name, failure)
	}
	w.Canary.Membership = table.membership
	for _, named := range t.shapesOn(table.Name) {
		if s, err := t.watch(ctx, table.Name, table.OID, named.definition, true); err != nil {
			failure = fmt.Errorf("find the named shape on %s: %w", table.Name, err)
		} else {
			w.Named = append(w.Named, s)
		}
	}
	return w, failure
}
