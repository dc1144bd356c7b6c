package reach

import (
	"fmt"
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// publisherIdentity reports the partitions of up, or up itself, on which Postgres refuses
// to update or delete a row.
func (c *checker) publisherIdentity(up *catalog.Table) {
	if !up.Keyed {
		return
	}
	for _, leaf := range up.Leaves() {
		if o, refused := refusal(c.Upstream.Catalog, leaf); refused {
			// If the root has no identity either, key it by the root, so that a new partition
			// is no new obstacle.
			if root := leaf.Lineage()[len(leaf.Lineage())-1]; loggedColumns(root) == nil {
				o.Key = key("identity", root.OID, "")
			}
			c.add(up, o)
		}
	}
}

// loggedColumns returns the columns whose old values an update of t puts in the stream.
func loggedColumns(t *catalog.Table) []string {
	if t.Identity != "f" {
		return t.IdentityColumns()
	}
	return t.AllColumnNames()
}

// subscriberIdentity finds the copies in which the worker cannot find the row that
// an update or a delete is for. Under publish_via_partition_root the stream
// announces the root's identity, but each partition logs its own.
func (c *checker) subscriberIdentity(p pair) {
	if !p.up.Keyed {
		return
	}
	senders := slices.DeleteFunc(p.up.Leaves(), func(leaf *catalog.Table) bool { return loggedColumns(leaf) == nil })
	if len(senders) == 0 {
		return
	}
	senders = distinct(append([]*catalog.Table{p.up}, senders...), func(t *catalog.Table) string { return fmt.Sprint(loggedColumns(t), t.Identity == "f") })
	for _, copied := range distinct(p.local.Leaves(), func(t *catalog.Table) string { return fmt.Sprint(t.LookupColumns()) }) {
		for _, sender := range senders {
			c.lookup(p, sender, copied)
		}
		if copied.LookupColumns() == nil && p.up.Identity == "f" {
			c.wholeRows(p, copied)
		}
	}
}

// distinct keeps the first of the tables that are alike, out of perhaps thousands
// of partitions.
func distinct(tables []*catalog.Table, likeness func(*catalog.Table) string) []*catalog.Table {
	seen := map[string]bool{}
	return slices.DeleteFunc(tables, func(t *catalog.Table) bool {
		alike := seen[likeness(t)]
		seen[likeness(t)] = true
		return alike
	})
}

// lookup checks that sender's replica identity has the columns by which copied finds a row.
func (c *checker) lookup(p pair, sender, copied *catalog.Table) {
	o := Obstacle{
		Key: key("lookup", p.local.OID, sender != p.up),
		Fix: fmt.Sprintf("run ALTER TABLE %s REPLICA IDENTITY FULL on the publisher, or give both tables the same key", sender.Name),
	}
	needed := copied.LookupColumns()
	if needed == nil && sender.Identity != "f" {
		o.What = fmt.Sprintf("the copy of %s has no key that the worker can use, and the replica identity of %s is not FULL, "+
			"so updates and deletes cannot find their rows", p.up.Name, sender.Name)
		c.add(p.up, o)
	}
	for _, name := range needed {
		if !p.up.Sends(name) {
			o.Fix = "give the copy a primary key or a replica identity of published columns"
		} else if slices.Contains(loggedColumns(sender), name) {
			continue
		}
		o.What = fmt.Sprintf("the copy of %s finds its rows by column %s, which the replica identity of %s does not send",
			p.up.Name, pg.Ident(name), sender.Name)
		c.add(p.up, o)
	}
}

// wholeRows checks a copy whose rows the worker finds by comparing every column.
func (c *checker) wholeRows(p pair, copied *catalog.Table) {
	for _, column := range copied.Columns {
		o := Obstacle{Key: columnKey("whole row", p.local, column.Name)}
		switch {
		case column.Generated:
		case !p.up.Sends(column.Name):
			// The worker looks for a NULL in it.
			o.What = fmt.Sprintf("the copy of %s has no key, and column %s is not sent, so updates and deletes are lost for "+
				"any row that has a value in it", p.up.Name, pg.Ident(column.Name))
			o.Fix = "give both tables a primary key, or drop that column of the copy"
			if !column.Defaulted {
				o.Severity = Limits
			}
			c.add(p.up, o)
		default:
			if t := withoutEquality(c.Local.Catalog, column); t != nil {
				o.What = fmt.Sprintf("the copy of %s has no key, so under REPLICA IDENTITY FULL the worker compares whole rows, "+
					"and type %s in column %s has no equality", p.up.Name, t.Name, pg.Ident(column.Name))
				o.Fix = "give both tables a primary key, or " + useEquality
				c.add(p.up, o)
			}
		}
	}
}

const useEquality = "use a type that has equality, such as jsonb for json"

// withoutEquality returns a type in the column, at any depth, whose values cannot be compared.
func withoutEquality(c *catalog.Catalog, column catalog.Column) *catalog.Type {
	return c.Find(column.TypeOID, func(t *catalog.Type) bool { return t.Kind == "b" && !t.Indexable })
}
