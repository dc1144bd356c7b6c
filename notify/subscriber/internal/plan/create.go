package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
)

// create adds the tables and partitions that the subscriber lacks. No marker
// announces them, so it goes by the catalogs alone.
func (p *planner) create() {
	// alike holds the partitioned tables whose copies are to have the same partitions.
	alike := map[*catalog.Table]bool{}
	for _, up := range p.Upstream.Tables {
		if !up.Carried() {
			continue
		}
		var relID uint32
		if source := p.Source.Named(up.Name); source != nil {
			if p.NeverCreate[source.OID] && p.copies[up.Name] == nil {
				continue
			}
			if p.Histories[source.OID] != nil {
				relID = source.OID
			}
		}
		local := p.copies[up.Name]
		attach := up.Partition && alike[up.Parent]
		switch {
		case local == nil && (up.Streamed || attach || !up.Partition && !p.keepsOnlyPartitions(up)):
			alike[up] = true
			p.createTable(relID, up, attach)
		case local == nil:
			continue
		default:
			alike[up] = up.Partitioned && p.partitionedAlike(up)
			for _, column := range up.Sent() {
				if copied := local.Column(column.Name); copied != nil {
					p.useType(column.Part, &copied.Part)
				} else {
					p.useType(column.Part, nil)
				}
			}
			if attach && (!local.Partition || p.detached[local]) {
				p.step(relID, "ALTER TABLE %s ATTACH PARTITION %s %s", up.Parent.Name, up.Name, up.Bound)
			}
		}
		if up.Streamed && (local == nil || !local.Streamed) {
			p.Unsubscribed = append(p.Unsubscribed, up.Name)
			if p.detached[local] && (up.Partial || p.Upstream.Named(local.Parent.Name).MayDiffer()) {
				p.block(relID, "%s has to be copied anew now that it is published under its own name, and may hold rows "+
					"that the publisher does not: migrate without --repair, detach it and rename it on the subscriber, "+
					"then run shapedrop confirm --repair", local.Name)
			} else if p.detached[local] {
				// It is published in its own right now, and the refresh copies it anew.
				p.step(relID, "TRUNCATE %s", up.Name)
			} else if local != nil {
				p.Preexisting = append(p.Preexisting, up.Name)
			}
		}
	}
}

// partitionedAlike reports whether the subscriber partitions a table as the publisher does. It
// need not, and then its partitions are left alone.
func (p *planner) partitionedAlike(parent *catalog.Table) bool {
	local := p.copies[parent.Name]
	if local == nil || local.PartitionKey != parent.PartitionKey {
		return false
	}
	return !slices.ContainsFunc(local.Children, func(child *catalog.Table) bool {
		if p.dropped[child] || p.detached[child] || p.Upstream.Named(child.Name) != nil {
			return false
		}
		for _, h := range p.Histories {
			if slices.Contains(h.Names, child.Name) {
				return false
			}
		}
		return true
	})
}

// keepsOnlyPartitions reports whether the subscriber has partitions of a table that it lacks.
func (p *planner) keepsOnlyPartitions(parent *catalog.Table) bool {
	return slices.ContainsFunc(parent.Tree(), func(t *catalog.Table) bool { return p.copies[t.Name] != nil })
}

func (p *planner) createTable(relID uint32, up *catalog.Table, attach bool) {
	p.schema(up.Schema)
	// The copy inherits from each parent that has a copy, so that a query of that one reads its rows too.
	parents := slices.DeleteFunc(p.Upstream.Parents(up), func(t *catalog.Table) bool { return t.Partitioned || !t.Streamed })
	var parts []string
	for _, column := range up.Sent() {
		p.useType(column.Part, nil)
		// The parent's copy may give an inherited column another type.
		if !attach && !slices.ContainsFunc(parents, func(t *catalog.Table) bool { return t.Sends(column.Name) }) {
			part := column.Definition()
			if column.NotNull {
				part += " NOT NULL"
			}
			parts = append(parts, part)
		}
	}
	if key := sentKey(up); key != nil && (!attach || !inheritsKey(up)) {
		parts = append(parts, primaryKey(up))
	}
	definition := "(" + strings.Join(parts, ", ") + ")"
	if attach && len(parts) == 0 {
		definition = fmt.Sprintf("PARTITION OF %s %s", up.Parent.Name, up.Bound)
	} else if attach {
		definition = fmt.Sprintf("PARTITION OF %s %s %s", up.Parent.Name, definition, up.Bound)
	}
	if len(parents) > 0 {
		var names []string
		for _, parent := range parents {
			names = append(names, parent.String())
		}
		definition += " INHERITS (" + strings.Join(names, ", ") + ")"
	}
	if up.Partitioned {
		definition += " PARTITION BY " + up.PartitionKey
	}
	p.step(relID, "CREATE TABLE %s %s", up.Name, definition)
	p.identity(relID, up)
	if relID != 0 {
		p.recordNames(relID)
	}
}
