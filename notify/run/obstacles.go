package run

import (
	"context"
	"slices"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/reach"
	"github.com/shapedrop/shapedrop/sql"
)

// Obstacle is a replicated table that a run has left with no replica identity that
// will do. Postgres refuses its updates and deletes, or a slot's plugin loses them.
type Obstacle struct {
	Schema string `json:"schema"`
	Table  string `json:"table"`
	What   string `json:"what"`
	Fix    string `json:"fix"`
}

// watchIdentities notes which tables cannot take updates now. The function that it returns
// reports those that have joined them since, unless they are ignored. Neither fails the run, whose
// outcome is about purges: no purge mends such a table, and the work that caused it has committed.
func (r *Run) watchIdentities(ctx context.Context) (report func(context.Context)) {
	before, _, known := r.db.lackingIdentity(ctx)
	return func(ctx context.Context) {
		if !known {
			return
		}
		old := map[string]bool{}
		for _, o := range before {
			old[o.Key] = true
		}
		after, tables, _ := r.db.lackingIdentity(ctx)
		if after = slices.DeleteFunc(after, func(o reach.Obstacle) bool { return old[o.Key] }); len(after) == 0 {
			return
		}
		// If the rules cannot be read, every table is reported.
		rules, _ := sql.IgnoreRules(ctx, r.db.Pool)
		for _, o := range after {
			// A partition's updates are also those of the tables above it.
			if slices.ContainsFunc(tables.Named(o.Table).Lineage(), func(t *catalog.Table) bool { return !isIgnored(rules, t) }) {
				r.report.Obstacles = append(r.report.Obstacles, Obstacle{o.Table.Schema, o.Table.Table, o.What, o.Fix})
			}
		}
	}
}

func (d *Database) lackingIdentity(ctx context.Context) (obstacles []reach.Obstacle, tables *catalog.Catalog, known bool) {
	err := pg.Promptly(ctx, d.Pool, func(ctx context.Context) error {
		publisher, err := reach.ReadPublisher(ctx, d.Pool)
		tables = publisher.Catalog
		obstacles = slices.DeleteFunc(publisher.Obstacles(), func(o reach.Obstacle) bool { return o.Kind != reach.Refused && o.Kind != reach.Unidentified })
		return err
	})
	if err != nil && ctx.Err() == nil {
		notify.Progress(ctx, "could not "+err.Error())
	}
	return obstacles, tables, err == nil
}
