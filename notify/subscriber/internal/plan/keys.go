package plan

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
)

// dropKey takes away a key that has changed, ahead of the steps for columns. It
// returns what adds the new key after them, or nil if the key stays.
func (p *planner) dropKey(j *job, renamed map[string]string) (addKey func()) {
	if !j.history.rekeyed && !j.recreated {
		return nil
	}
	now := func(names []string) []string {
		names = slices.Clone(names)
		for i, name := range names {
			if to, ok := renamed[name]; ok {
				names[i] = to
			}
		}
		return names
	}
	key := sentKey(j.up)
	inherited := j.local.Partition && !p.detached[j.local] && (j.local.Parent.Key != nil || inheritsKey(j.up))
	// A column can be replaced by another of its name, and take the key with it.
	replaced := slices.ContainsFunc(j.local.Key, func(name string) bool {
		_, moves := renamed[name]
		return !moves && slices.Contains(slices.Collect(maps.Values(renamed)), name)
	})
	rekey := !inherited && (replaced || !sameSet(now(j.local.Key), key) || key != nil && j.up.KeyDeferrable != j.local.KeyDeferrable)
	if j.recreated && (rekey || slices.ContainsFunc(key, func(name string) bool {
		return j.local.Column(name) == nil || j.local.Column(name).Type != j.up.Column(name).Type
	})) {
		// The old rows are about to go, and need not fit the new key.
		only := "ONLY "
		if j.local.Partitioned {
			only = ""
		}
		p.step(j.relID, "TRUNCATE %s%s", only, j.up.Name).Destructive = true
	}
	reindex := j.up.IdentityIndex != nil && !sameSet(now(j.local.IdentityIndex), j.up.IdentityIndex)
	unindex := j.local.Identity == "i" && (reindex || j.up.IdentityIndex == nil)
	// A forwarder cannot publish updates to a table that has no identity.
	full := j.up.Identity == "f" && (key == nil || j.up.KeyDeferrable) && j.local.Identity != "f"
	if !rekey && !reindex && !unindex && !full {
		return nil
	}
	if unindex {
		p.step(j.relID, "ALTER TABLE %s REPLICA IDENTITY DEFAULT", j.up.Name)
	}
	if rekey && j.local.Key != nil {
		p.step(j.relID, "ALTER TABLE %s DROP CONSTRAINT %s", j.up.Name, ident(j.local.KeyName))
	}
	if !j.recreated && j.local.IdentityColumns() != nil {
		p.Rekeyed = include(p.Rekeyed, j.up.Name)
	}
	return func() {
		if rekey && key != nil {
			p.step(j.relID, "ALTER TABLE %s ADD %s", j.up.Name, primaryKey(j.up))
		}
		if reindex || full {
			p.identity(j.relID, j.up)
		}
	}
}

// identity copies a replica identity other than the default.
func (p *planner) identity(relID uint32, up *catalog.Table) {
	switch {
	case up.Identity == "f":
		p.step(relID, "ALTER TABLE %s REPLICA IDENTITY FULL", up.Name)
	case up.IdentityIndex != nil:
		index := ident(fmt.Sprintf("shapedrop_identity_%08x",
			crc32.ChecksumIEEE(fmt.Append(nil, up.OID, up.Name, up.IdentityIndex))))
		for _, name := range up.IdentityIndex {
			p.step(relID, "ALTER TABLE %s ALTER COLUMN %s SET NOT NULL", up.Name, ident(name))
		}
		p.step(relID, "CREATE UNIQUE INDEX IF NOT EXISTS %s ON %s (%s)", index, up.Name, idents(up.IdentityIndex))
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

// primaryKey is SQL for the key of a copy. Rows may pass through duplicates of a
// deferrable key, and the worker checks any other kind at each row.
func primaryKey(up *catalog.Table) string {
	if up.KeyDeferrable {
		return "PRIMARY KEY (" + idents(up.Key) + ") DEFERRABLE"
	}
	return "PRIMARY KEY (" + idents(up.Key) + ")"
}

func inheritsKey(up *catalog.Table) bool { return up.Partition && up.Parent.Key != nil }

func sameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}
