package reach

import (
	"fmt"
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// publisherIdentity finds the tables on which Postgres refuses to update or delete
// a row, because it could not tell a subscriber which row that is.
func (c *checker) publisherIdentity(up *catalog.Table) {
	if !up.Keyed {
		return
	}
	for _, leaf := range up.Leaves() {
		if why, fix := identityFault(up, leaf); why != "" {
			// If the root has no identity either, key it by the root, so that a new partition
			// is no new obstacle.
			blamed := leaf
			if root := leaf.Lineage()[len(leaf.Lineage())-1]; loggedColumns(root) == nil {
				blamed = root
			}
			c.add(up, Obstacle{
				Key: key("identity", blamed.OID, ""), Severity: Limits, Cause: NoIdentity, Fix: fix,
				What: fmt.Sprintf("%s %s, so the publisher refuses every UPDATE and DELETE of it", leaf.Name, why),
			})
		}
	}
}

func identityFault(up, leaf *catalog.Table) (why, fix string) {
	full := fmt.Sprintf("run ALTER TABLE %s REPLICA IDENTITY FULL on the publisher", leaf.Name)
	identity := loggedColumns(leaf)
	switch {
	case identity != nil:
	case leaf.Identity == "i":
		return "has no replica identity, since the index that was it is gone",
			fmt.Sprintf("run ALTER TABLE %s REPLICA IDENTITY USING INDEX with a unique index, or with DEFAULT or FULL, on the publisher", leaf.Name)
	case leaf.Identity == "d" && leaf.KeyDeferrable:
		return "has no replica identity, since its primary key is deferrable", "make the key NOT DEFERRABLE, or " + full
	case leaf.Identity == "d":
		return "has no replica identity", "give it a primary key, or " + full
	default:
		return "has no replica identity, since that is set to NOTHING", full
	}
	for _, name := range identity {
		// Before Postgres 18 a generated column is not sent, and nothing objects.
		if column := up.Column(name); column.Withheld && !column.Generated {
			return fmt.Sprintf("has column %s in its replica identity, and a column list leaves that out", pg.Ident(name)),
				"add it to the column list, or choose a replica identity without it"
		}
	}
	for _, name := range up.Filtered {
		if !slices.Contains(identity, name) {
			return fmt.Sprintf("has a row filter on column %s, which is not in its replica identity", pg.Ident(name)), full
		}
	}
	return "", ""
}

// loggedColumns returns the columns whose old values an update of t puts in the stream.
func loggedColumns(t *catalog.Table) []string {
	if t.Identity != "f" {
		return t.IdentityColumns()
	}
	names := make([]string, len(t.Columns))
	for i, column := range t.Columns {
		names[i] = column.Name
	}
	return names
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
			if t := c.Local.Find(column.TypeOID, func(t *catalog.Type) bool { return t.Kind == "b" && !t.Indexable }); t != nil {
				o.What = fmt.Sprintf("the copy of %s has no key, so under REPLICA IDENTITY FULL the worker compares whole rows, "+
					"and type %s in column %s has no equality", p.up.Name, t.Name, pg.Ident(column.Name))
				o.Fix = "give both tables a primary key, or use a type that has one, such as jsonb for json"
				c.add(p.up, o)
			}
		}
	}
}
