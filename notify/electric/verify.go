package electric

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/electric/internal/compare"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

var _ notify.Verifier = (*Target)(nil)

// Verify implements notify.Verifier. It reads only Options.Shapes, since asking for a
// shape creates it if there is none. It needs two connections of the pool.
func (t *Target) Verify(ctx context.Context, options notify.VerifyOptions) (copies []notify.Copy, _ error) {
	if len(t.shapes) == 0 {
		return nil, fmt.Errorf("%w: name its shapes with --shape", notify.ErrNothingToRead)
	}
	tables, err := catalog.Read(ctx, t.db, catalog.Tables)
	if err != nil {
		return nil, err
	}
	only := pg.Name{Schema: options.Schema, Table: options.Table}
	shapes := slices.DeleteFunc(slices.Clone(t.shapes), func(shape namedShape) bool {
		return only != pg.Name{} && !holds(tables, only, shape.table) && !holds(tables, shape.table, only)
	})
	if len(shapes) == 0 {
		return nil, nil
	}
	slot, down := t.checkRunning(ctx)
	if down == nil && slot.problem != nil {
		down = errors.New(slot.problem.What + ": " + slot.problem.Fix)
	}
	// On a quiet database Electric confirms its slot only every 15 s. So all shapes are
	// compared first, and one wait shows that their logs were complete.
	verifications := make([]*verification, len(shapes))
	for i, shape := range shapes {
		// parseShape has encoded it.
		query, _ := url.ParseQuery(shape.definition)
		v := &verification{target: t, options: options, text: shapeText(shape.table, query), query: query, definition: compare.Define(shape.table, query)}
		defer v.close()
		if v.err = cmp.Or(down, v.refusal(tables, shape.table)); v.err == nil {
			v.err = v.compare(ctx, false)
		}
		verifications[i] = v
	}
	for i, v := range verifications {
		table := shapes[i].table
		err := down
		if down == nil {
			err = v.finish(ctx)
		}
		if errors.Is(err, errLags) {
			down = err
		}
		c := v.result
		if ctx.Err() != nil {
			return copies, ctx.Err()
		} else if err != nil {
			c = notify.Copy{State: notify.Unreadable, Note: err.Error()}
		} else if c.State == notify.Differs {
			c.Fix = t.purgeCommand(table)
		}
		c.Target, c.Schema, c.Table, c.Shape = t.name, table.Schema, table.Table, v.text
		copies = append(copies, c)
	}
	return copies, nil
}

// holds reports whether table is above, or a partition or a child of it at any depth.
func holds(c *catalog.Catalog, above, table pg.Name) bool {
	below := c.Named(table)
	return above == table || below != nil && slices.ContainsFunc(c.Parents(below), func(parent *catalog.Table) bool { return holds(c, above, parent.Name) })
}

// shapeText spells a shape as --shape takes it, with no more escapes than that needs.
func shapeText(table pg.Name, query url.Values) string {
	escape := strings.NewReplacer("%", "%25", "&", "%26", "+", "%2B", ";", "%3B", "\n", "%0A")
	text, separator := display.Name(table.Schema, table.Table), "?"
	for _, key := range slices.Sorted(maps.Keys(query)) {
		if key != "table" {
			text, separator = text+separator+key+"="+escape.Replace(query.Get(key)), "&"
		}
	}
	return text
}

// purgeCommand returns the command line that purges a table's shapes.
func (t *Target) purgeCommand(table pg.Name) string {
	command, address := "shapedrop notify "+display.Shell(table.String()), t.api.Address()
	if address == "" {
		return command
	} else if address != t.name {
		address = t.name + "=" + address
	}
	for _, flag := range [][2]string{{"", address}, {"-stream-id", t.given.ID}, {"-slot", t.given.Slot}, {"-publication", t.given.Publication}} {
		if flag[1] != "" {
			command += " --electric" + flag[0] + " " + display.Shell(flag[1])
		}
	}
	return command
}
