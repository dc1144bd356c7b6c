package reach

import (
	"context"
	"fmt"
	"slices"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/catalog"
	"github.com/shapedrop/shapedrop/sql"
)

// inheritance finds where a query of a parent reads other children on the
// subscriber than on the publisher. Unlike a partition, a new child does not join
// its parent's publication.
func (c *checker) inheritance(p pair) {
	if p.up.PartitionKey != "" {
		return
	}
	for _, child := range p.up.Children {
		if !child.Streamed && len(p.up.Via.Publications) > 0 {
			c.add(p.up, Obstacle{
				Key: key("child", child.OID, ""), Severity: Limits,
				What: fmt.Sprintf("%s inherits from %s and is not published, so the copy lacks its rows", child.Name, p.up.Name),
				Fix:  fmt.Sprintf("run ALTER PUBLICATION %s ADD TABLE %s on the publisher", ident(p.up.Via.Publications[0]), child.Name),
			})
		}
	}
	if p.local == nil || p.up.Bound != "" || p.local.Bound != "" {
		return
	}
	above, copiedAbove := c.publishedParents(c.Upstream, p.up), c.publishedParents(c.Local, p.local)
	o := Obstacle{Key: key("parents", p.local.OID, ""), Severity: Limits, Cause: Inheritance}
	for _, name := range above {
		if !slices.Contains(copiedAbove, name) {
			o.What = fmt.Sprintf("%s inherits from %s on the publisher only", p.up.Name, name)
			o.Mend = fmt.Sprintf("ALTER TABLE %s INHERIT %s", p.up.Name, name)
		}
	}
	for _, name := range copiedAbove {
		if !slices.Contains(above, name) {
			o.What = fmt.Sprintf("%s inherits from %s on the subscriber only", p.up.Name, name)
			o.Mend = fmt.Sprintf("ALTER TABLE %s NO INHERIT %s", p.up.Name, name)
		}
	}
	c.judge(p.up, o, o.Mend == "")
}

// publishedParents returns the parents of t that are published and have a copy.
func (c *checker) publishedParents(end End, t *catalog.Table) []catalog.Name {
	var names []catalog.Name
	for _, parent := range end.Parents(t) {
		if c.Upstream.Named(parent.Name).Carried() && c.Local.Named(parent.Name) != nil {
			names = append(names, parent.Name)
		}
	}
	return names
}

// partitions finds the publisher's partitions whose rows may have no place in a
// copy that is split by the same key, but at other bounds.
func (c *checker) partitions(ctx context.Context) error {
	for _, p := range c.copies() {
		source := c.Source.Named(p.up.Name)
		if source == nil || source.PartitionKey == "" || source.PartitionKey != p.local.PartitionKey {
			continue
		}
		bounds := map[string]bool{}
		for _, child := range p.local.Children {
			bounds[child.Bound] = true
		}
		var places string
		for _, child := range source.Children {
			if bounds[child.Bound] || bounds["DEFAULT"] {
				continue
			}
			var err error
			if places == "" {
				if places, err = c.places(ctx, p.local); err != nil {
					return err
				}
			}
			placed, err := c.Source.proves(ctx, child, places)
			if err != nil {
				return err
			}
			if !placed {
				c.add(p.up, Obstacle{
					Key: key("partition", child.OID, ""), Severity: Limits,
					What: fmt.Sprintf("no one partition of the copy of %s takes all the rows of %s", p.up.Name, child.Name),
					Fix:  fmt.Sprintf("on the subscriber, see that it has partitions %s, or a DEFAULT one", child.Bound),
				})
			}
		}
	}
	return nil
}

// places returns the condition that a row meets if one of t's partitions takes it.
func (c *checker) places(ctx context.Context, t *catalog.Table) (condition string, err error) {
	err = catalog.Look(ctx, c.Local.DB, func(db sql.DB) error {
		return db.QueryRow(ctx, `SELECT coalesce(string_agg('(' || pg_get_partition_constraintdef(inhrelid) || ')', ' OR '), 'false')
			FROM pg_inherits WHERE inhparent = $1::oid`, t.OID).Scan(&condition)
	})
	return condition, err
}
