package plan

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// dropKey plans the drop of a key or replica identity that has changed, which must come before
// the steps for columns. It returns a function that plans the new one after them, or nil if
// nothing changed.
func (p *planner) dropKey(c *tableCopy, renamed map[string]string) (addKey func()) {
	if !c.history.rekeyed && !c.recreated {
		return nil
	}
	now := func(names []string) []string {
		names = slices.Clone(names)
		for i, name := range names {
			names[i] = cmp.Or(renamed[name], name)
		}
		return names
	}
	key := sentKey(c.up)
	inherited := c.local.Partition && !p.detached[c.local] && (c.local.Parent.Key != nil || inheritsKey(c.up))
	// If another column takes the name of a key column, the key has the same names and is
	// still another.
	replaced := slices.ContainsFunc(c.local.Key, func(name string) bool {
		_, moves := renamed[name]
		return !moves && slices.Contains(slices.Collect(maps.Values(renamed)), name)
	})
	rekey := !inherited && (replaced || !sameSet(now(c.local.Key), key) || key != nil && c.up.KeyDeferrable != c.local.KeyDeferrable)
	if c.recreated && (rekey || slices.ContainsFunc(key, func(name string) bool {
		return c.local.Column(name) == nil || c.local.Column(name).Type != c.up.Column(name).Type
	})) {
		// The old rows are about to go, and need not fit the new key.
		only := "ONLY "
		if c.local.Partitioned {
			only = ""
		}
		p.step(c.relID, "TRUNCATE %s%s", only, c.up.Name).Destructive = true
	}
	reindex := c.up.IdentityIndex != nil && !sameSet(now(c.local.IdentityIndex), c.up.IdentityIndex)
	unindex := c.local.Identity == "i" && (reindex || c.up.IdentityIndex == nil)
	// A forwarder cannot publish updates to a table that has no identity.
	full := c.up.Identity == "f" && (key == nil || c.up.KeyDeferrable) && c.local.Identity != "f"
	if !rekey && !reindex && !unindex && !full {
		return nil
	}
	if unindex {
		p.step(c.relID, "ALTER TABLE %s REPLICA IDENTITY DEFAULT", c.up.Name)
	}
	if rekey && c.local.Key != nil {
		p.step(c.relID, "ALTER TABLE %s DROP CONSTRAINT %s", c.up.Name, pg.Ident(c.local.KeyName))
	}
	if !c.recreated && c.local.IdentityColumns() != nil {
		p.Incompatible = include(p.Incompatible, c.up.Name)
	}
	return func() {
		if rekey && key != nil {
			p.step(c.relID, "ALTER TABLE %s ADD %s", c.up.Name, primaryKey(c.up))
		}
		if reindex || full {
			p.identity(c.relID, c.up)
		}
	}
}

// identity gives a copy the replica identity of up, unless that is the default.
func (p *planner) identity(relID uint32, up *catalog.Table) {
	switch {
	case up.Identity == "f":
		p.step(relID, "ALTER TABLE %s REPLICA IDENTITY FULL", up.Name)
	case up.IdentityIndex != nil:
		index := pg.Ident(fmt.Sprintf("shapedrop_identity_%08x",
			crc32.ChecksumIEEE(fmt.Append(nil, up.OID, up.Name, up.IdentityIndex))))
		for _, name := range up.IdentityIndex {
			p.step(relID, "ALTER TABLE %s ALTER COLUMN %s SET NOT NULL", up.Name, pg.Ident(name))
		}
		p.step(relID, "CREATE UNIQUE INDEX IF NOT EXISTS %s ON %s (%s)", index, up.Name, pg.Idents(up.IdentityIndex))
		p.step(relID, "ALTER TABLE %s REPLICA IDENTITY USING INDEX %s", up.Name, index)
	}
}

// sentKey returns the primary key, unless a column list leaves some of it out.
func sentKey(up *catalog.Table) []string {
	if slices.ContainsFunc(up.Key, func(name string) bool { return up.Column(name).Withheld }) {
		return nil
	}
	return up.Key
}

// primaryKey is SQL for the key of a copy. It is deferrable if the publisher's is, because
// rows may then be duplicates for a moment, and the worker would stop at the first.
func primaryKey(up *catalog.Table) string {
	if up.KeyDeferrable {
		return "PRIMARY KEY (" + pg.Idents(up.Key) + ") DEFERRABLE"
	}
	return "PRIMARY KEY (" + pg.Idents(up.Key) + ")"
}

func inheritsKey(up *catalog.Table) bool { return up.Partition && up.Parent.Key != nil }

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
