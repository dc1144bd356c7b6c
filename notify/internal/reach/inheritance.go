package reach

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// inheritance finds where a query of a parent reads other children on the
// subscriber than on the publisher. Unlike a partition, a new child does not join
// its parent's publication.
func (c *checker) inheritance(p pair) {
	if p.up.Partitioned {
		return
	}
	for _, child := range p.up.Children {
		if !child.Streamed && len(p.up.Via.Publications) > 0 {
			c.add(p.up, unpublishedChild(p.up, child, p.up.Via.Publications[0], p.up.Keyed))
		}
	}
	if p.local == nil || p.up.Partition || p.local.Partition {
		return
	}
	above, copiedAbove := c.publishedParents(c.Upstream, p.up), c.publishedParents(c.Local, p.local)
	o := Obstacle{Key: key("parents", p.local.OID, ""), Severity: Limits, Kind: OtherParents}
	for _, name := range above {
		if !slices.Contains(copiedAbove, name) {
			o.What = fmt.Sprintf("%s inherits from %s on the publisher only", p.up.Name, name)
			o.RepairSQL = fmt.Sprintf("ALTER TABLE %s INHERIT %s", p.up.Name, name)
		}
	}
	for _, name := range copiedAbove {
		if !slices.Contains(above, name) {
			o.What = fmt.Sprintf("%s inherits from %s on the subscriber only", p.up.Name, name)
			o.RepairSQL = fmt.Sprintf("ALTER TABLE %s NO INHERIT %s", p.up.Name, name)
		}
	}
	c.addUnless(p.up, o, o.RepairSQL == "")
}

// publishedParents returns the parents of t that are published and have a copy.
func (c *checker) publishedParents(end End, t *catalog.Table) []pg.Name {
	var names []pg.Name
	for _, parent := range end.Parents(t) {
		if c.Upstream.Named(parent.Name).Carried() && c.Local.Named(parent.Name) != nil {
			names = append(names, parent.Name)
		}
	}
	return names
}

// partitions finds the publisher's rows that no partition of a copy may take.
func (c *checker) partitions(ctx context.Context) error {
	for _, p := range c.copies {
		source := c.Source.Named(p.up.Name)
		if source == nil || takesAll(p.local) || c.enumPartitions(p, source) {
			continue
		}
		// The highest partitions that take any row which reaches them.
		partitions := slices.DeleteFunc(p.local.Tree()[1:], func(t *catalog.Table) bool { return !takesAll(t) || takesAll(t.Parent) })
		paths := map[string]bool{}
		for _, t := range partitions {
			paths[path(p.local, t)] = true
		}
		var condition string
		for _, leaf := range source.Leaves() {
			if slices.ContainsFunc(leaf.Lineage(), func(t *catalog.Table) bool { return paths[path(source, t)] }) {
				continue
			}
			var err error
			if condition == "" {
				if condition, err = c.Local.anyOf(ctx, partitions); err != nil {
					return err
				}
			}
			routed := c.proves(ctx, leaf, condition, nil)
			// If the copy is partitioned by another key, report the table once, and not each
			// partition.
			if source.PartitionKey != p.local.PartitionKey {
				leaf = source
			}
			if !routed {
				c.add(p.up, unroutable(p, key("partition", leaf.OID, ""), "all the rows of "+leaf.String()))
			}
		}
	}
	return nil
}

func unroutable(p pair, key, rows string) Obstacle {
	return Obstacle{
		Key: key, Severity: Limits, What: fmt.Sprintf("no one partition of the copy of %s takes %s", p.up.Name, rows),
		Fix: "give the copy a partition for them, or a DEFAULT one",
	}
}

// takesAll reports whether t can store any row that is routed to it.
func takesAll(t *catalog.Table) bool {
	open := strings.HasPrefix(t.PartitionKey, "HASH") && len(t.Children) > 0 ||
		slices.ContainsFunc(t.Children, func(child *catalog.Table) bool { return child.Bound == "DEFAULT" })
	return !t.Partitioned || open && !slices.ContainsFunc(t.Children, func(child *catalog.Table) bool { return !takesAll(child) })
}

// path spells the keys and bounds that lead from root down to t.
func path(root, t *catalog.Table) (path string) {
	for ; t != root && t.Parent != nil; t = t.Parent {
		path = t.Parent.PartitionKey + " " + t.Bound + " " + path
	}
	return path
}

// enumPartitions checks that a copy which only the subscriber partitions by an enum column has
// a partition for each label. It returns false for any other copy.
func (c *checker) enumPartitions(p pair, source *catalog.Table) bool {
	at := slices.IndexFunc(source.Columns, func(column catalog.Column) bool {
		return p.local.PartitionKey == "LIST ("+column.Name+")" || p.local.PartitionKey == "LIST ("+pg.Ident(column.Name)+")"
	})
	if at < 0 || source.PartitionKey == p.local.PartitionKey ||
		slices.ContainsFunc(p.local.Children, func(t *catalog.Table) bool { return !takesAll(t) }) {
		return false
	}
	base, _ := c.Source.Unwrap(source.Columns[at].Part)
	labels := c.Source.Type(base.TypeOID).Labels
	for _, label := range labels {
		literal := "'" + strings.ReplaceAll(label.Name, "'", "''") + "'"
		if !slices.ContainsFunc(p.local.Children, func(t *catalog.Table) bool { return strings.Contains(t.Bound, literal) }) {
			c.add(p.up, unroutable(p, key("partition", source.OID, label.OID), "rows with label "+literal))
		}
	}
	return len(labels) > 0
}

// anyOf returns the condition that a row meets if one of the partitions takes it.
func (e End) anyOf(ctx context.Context, partitions []*catalog.Table) (string, error) {
	bounds, err := e.bounds(ctx, oids(partitions))
	var conditions []string
	for _, t := range partitions {
		if bound := bounds[t.OID]; bound != "" {
			conditions = append(conditions, "("+bound+")")
		}
	}
	return cmp.Or(strings.Join(conditions, " OR "), "false"), err
}

// bounds returns the condition that the rows of each partition meet, by its OID.
func (e End) bounds(ctx context.Context, partitions []uint32) (bounds map[uint32]string, err error) {
	if e.snapshot != nil {
		return e.snapshot.bounds, nil
	}
	err = pg.WithRollback(ctx, e.DB, func(db sql.DB) error {
		return db.QueryRow(ctx, `SELECT json_object_agg(oid, pg_get_partition_constraintdef(oid)) FROM unnest($1::oid[]) oid`, partitions).Scan(&bounds)
	})
	return bounds, err
}
