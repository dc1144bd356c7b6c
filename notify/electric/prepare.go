package electric

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/shapedrop/shapedrop/notify"
)

// prepareBudget is the longest that taking canaries may delay a migration.
const prepareBudget = 10 * time.Second

// Prepare implements notify.Preparer. It starts to watch what Electric publishes,
// and puts a canary on each such table, since none can be put on a table once it
// has been dropped, renamed or unpublished.
func (t *Target) Prepare(ctx context.Context) error {
	if err := t.exempt(ctx); err != nil {
		return err
	}
	link, err := t.survey(ctx)
	if err != nil {
		return err
	}
	if link.fault != nil {
		return errors.New(link.fault.What + ": " + link.fault.Fix)
	}
	// This needs only Postgres, so it is worth doing even if Electric is down.
	if err := t.startLookout(ctx, link.publication); err != nil {
		return err
	}
	if err := t.api.greet(ctx); err != nil {
		return err
	}
	places, err := t.publishedPlaces(ctx)
	if err != nil {
		return err
	}
	if len(places) > t.options.Canaries {
		notify.Progress(ctx, fmt.Sprintf("%s publishes %d tables, and only %d get a canary now (--electric-canaries)",
			t.name, len(places), t.options.Canaries))
		places = places[:t.options.Canaries]
	}

	taken := make([]watched, len(places))
	failures := make([]error, len(places))
	bounded, cancel := context.WithTimeout(ctx, prepareBudget)
	defer cancel()
	each(places, func(i int, at place) { taken[i], failures[i] = t.watch(bounded, at) })
	notes := map[string]any{}
	for i, at := range places {
		if taken[i].Canary != nil {
			notes[preparedKey(at.name)] = taken[i]
		}
	}
	return cmp.Or(t.putNotes(ctx, t.db, notes), cmp.Or(failures...))
}

func (t *Target) watch(ctx context.Context, at place) (w watched, failure error) {
	var err error
	if w.Canary, err = t.takeCanary(ctx, at, at.key); err != nil {
		return w, fmt.Errorf("take a canary on %s: %w", at.name, err)
	}
	for _, shape := range t.shapesOn(at.name) {
		p, err := t.takeNamed(ctx, at, shape)
		if err != nil {
			failure = fmt.Errorf("find the named shape on %s: %w", at.name, err)
			continue
		}
		w.Named = append(w.Named, p)
	}
	return w, failure
}

func (t *Target) shapesOn(table name) []namedShape {
	return slices.DeleteFunc(slices.Clone(t.shapes), func(shape namedShape) bool { return shape.table != table })
}

// publishedPlaces lists the tables that can take a canary, those with named
// shapes first.
func (t *Target) publishedPlaces(ctx context.Context) ([]place, error) {
	names, err := t.members(ctx)
	if err != nil {
		return nil, err
	}
	places, err := t.locate(ctx, names)
	var first, rest []place
	for _, at := range places {
		switch {
		case !at.published() || at.name.schema == "shapedrop":
		case len(t.shapesOn(at.name)) > 0:
			first = append(first, at)
		default:
			rest = append(rest, at)
		}
	}
	return append(first, rest...), err
}

// members lists the tables that Electric's publication names.
func (t *Target) members(ctx context.Context) ([]name, error) {
	rows, _ := t.db.Query(ctx, `
		SELECT nspname::text, relname::text
		FROM pg_publication p JOIN pg_publication_rel m ON m.prpubid = p.oid
		JOIN pg_class c ON c.oid = m.prrelid JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE p.pubname = $1 ORDER BY 1, 2`, t.publication)
	names, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (n name, err error) {
		err = row.Scan(&n.schema, &n.table)
		return n, err
	})
	if err != nil {
		return nil, fmt.Errorf("read publication %q: %w", t.publication, err)
	}
	return names, nil
}

// exempt keeps Electric's edits to its publication from being marked as changes.
func (t *Target) exempt(ctx context.Context) error {
	if strings.HasPrefix(t.publication, publicationPrefix) {
		return nil
	}
	// Not if the name is seen to be wrong, for that would silence the markers of
	// someone else's publication.
	link, err := t.survey(ctx)
	if err != nil || link.fault != nil {
		return err
	}
	if _, err := t.db.Exec(ctx,
		"INSERT INTO shapedrop.exempt_publications (name) VALUES ($1) ON CONFLICT DO NOTHING", t.publication); err != nil {
		return fmt.Errorf("exempt publication %q from markers: %w", t.publication, err)
	}
	return nil
}

// each calls do for every item, a few at a time.
func each[T any](items []T, do func(int, T)) {
	var group errgroup.Group
	group.SetLimit(parallelism)
	for i, item := range items {
		group.Go(func() error {
			do(i, item)
			return nil
		})
	}
	_ = group.Wait()
}
