package reach

import (
	"context"
	"fmt"
	"slices"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/catalog"
)

// constraints finds those of a copy that can refuse a row which the source allows.
func (c *checker) constraints(ctx context.Context) error {
	var copies, sources []uint32
	for _, p := range c.copies() {
		for _, t := range family(p.local) {
			copies = append(copies, t.OID)
			if source := c.sourceOf(p, t); source != nil {
				sources = append(sources, source.OID)
			}
		}
	}
	local, err := catalog.Constraints(ctx, c.Local.DB, copies)
	if err != nil || len(local) == 0 {
		return err
	}
	promised, err := catalog.Constraints(ctx, c.Source.DB, sources)
	if err != nil {
		return err
	}
	for _, p := range c.copies() {
		for _, t := range family(p.local) {
			source := c.sourceOf(p, t)
			for _, constraint := range local[t.OID] {
				// Its parent's speaks for it.
				if source == nil || constraint.Inherited && t != p.local {
					continue
				}
				if err := c.constraint(ctx, p, t, constraint, source, promised[source.OID]); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// family returns a copy with its partitions.
func family(t *catalog.Table) []*catalog.Table {
	if t.PartitionKey == "" {
		return []*catalog.Table{t}
	}
	return t.Tree()
}

// sourceOf returns the table whose rows land in t, which is p.local or a partition
// of it. A forwarder's own tables have none.
func (c *checker) sourceOf(p pair, t *catalog.Table) *catalog.Table {
	if source := c.Source.Named(t.Name); source != nil && source.Bound == t.Bound {
		return source
	}
	return c.Source.Named(p.up.Name)
}

func (c *checker) constraint(ctx context.Context, p pair, t *catalog.Table, local catalog.Constraint,
	source *catalog.Table, promised []catalog.Constraint,
) (err error) {
	// The worker runs no trigger of a deferrable constraint. And whether a column of
	// the subscriber's own satisfies one is up to its default.
	if local.Deferrable && local.Kind != "f" || slices.ContainsFunc(local.Columns, func(name string) bool {
		return p.up.Column(name) == nil || p.up.Column(name).Withheld && !p.up.Column(name).Generated
	}) {
		return nil
	}
	o := Obstacle{
		Key:  key("constraint", t.OID, local.Name),
		What: fmt.Sprintf("constraint %s of %s refuses rows on the subscriber that the publisher allows", ident(local.Name), t.Name),
		Mend: fmt.Sprintf("ALTER TABLE %s DROP CONSTRAINT IF EXISTS %s", t.Name, ident(local.Name)), Drops: true,
	}
	implied := slices.ContainsFunc(promised, func(up catalog.Constraint) bool { return implies(up, local) })
	switch {
	case implied:
	case local.Kind == "c":
		if implied, err = c.Source.proves(ctx, source, local.Definition); err != nil {
			return err
		}
	case local.Kind == "f":
		// The worker checks no foreign key, but one does stand in the way of a TRUNCATE.
		if !c.Upstream.Named(local.Refers).Carried() {
			return nil
		}
		o.Severity = Limits
		o.What = fmt.Sprintf("foreign key %s of %s is on the subscriber only, where it stops a TRUNCATE of %s", ident(local.Name), t.Name, local.Refers)
	case slices.ContainsFunc(promised, func(up catalog.Constraint) bool { up.Deferrable = false; return implies(up, local) }):
		o.What = fmt.Sprintf("constraint %s of %s is deferrable on the publisher only, so rows that trade values collide on the subscriber",
			ident(local.Name), t.Name)
	}
	if local.Index {
		o.Mend = "DROP INDEX IF EXISTS " + catalog.Name{Schema: t.Schema, Table: local.Name}.String()
	}
	if local.Inherited {
		o.Mend, o.Fix = "", "drop it from the parent table on the subscriber"
	}
	c.judge(p.up, o, implied)
	return nil
}

// judge reports o unless the publisher's own constraints rule it out.
func (c *checker) judge(up *catalog.Table, o Obstacle, implied bool) {
	if implied {
		c.Matched = append(c.Matched, o.Key)
	} else {
		c.add(up, o)
	}
}

// implies reports whether rows that satisfy up are sure to satisfy local, going by
// their definitions alone.
func implies(up, local catalog.Constraint) bool {
	switch {
	case up.Kind != local.Kind:
		return false
	case up.Kind == "f":
		return up.Refers == local.Refers
	case up.Kind != "u":
		return up.Definition == local.Definition && !up.Deferrable
	}
	// What is unique by some columns is unique by more, and in any part of the table.
	return !up.Deferrable && (up.Definition == "" || up.Definition == local.Definition) && (up.NullsNotDistinct || !local.NullsNotDistinct) &&
		!slices.ContainsFunc(up.Keys, func(k string) bool { return !slices.Contains(local.Keys, k) })
}
