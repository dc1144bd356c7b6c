package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/live"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
)

// hazards lists the states in now that no purge repairs. start is the catalog
// before the pending migrations.
func hazards(start, now *catalog.Catalog, subscribers []*live.Subscriber) []effect {
	found := slices.Concat(droppedPublications(start, now), unpublished(start, now))
	for _, table := range now.Tables {
		// A partitioned table holds no rows: its partitions are tested instead.
		if !table.Partitioned {
			found = append(append(found, identityHazard(now, table)...), childHazards(now, table)...)
		}
	}
	for _, subscriber := range subscribers {
		found = append(found, subscriberHazards(start, now, subscriber)...)
	}
	return found
}

func tableEffect(table *catalog.Table, key string, f finding.Finding) effect {
	f.Table = table.Schema + "." + table.Table
	return effect{Finding: f, key: fmt.Sprint(f.Rule, " ", table.OID, " ", key), table: table.OID}
}

func displayName(table *catalog.Table) string { return display.Name(table.Schema, table.Table) }

func droppedPublications(start, now *catalog.Catalog) (found []effect) {
	for _, old := range start.Publications {
		what := "dropped"
		if p := now.Publication(old.Name); p != nil && p.OID == old.OID {
			continue
		} else if p != nil {
			what = "dropped and created again"
		} else if slices.ContainsFunc(now.Publications, func(p *catalog.Publication) bool { return p.OID == old.OID }) {
			what = "renamed, which to its consumers is a drop"
		}
		f := newFinding(finding.PublicationDropped, "publication %s is %s", display.Name(old.Name), what)
		f.Reach = &finding.Reach{Publications: []string{old.Name}}
		found = append(found, effect{Finding: f, key: fmt.Sprint(f.Rule, " ", old.OID)})
	}
	return found
}

// unpublished finds the published tables whose name now belongs to another table,
// which that publication does not carry.
func unpublished(start, now *catalog.Catalog) (found []effect) {
	for _, before := range start.Publications {
		p := now.Publication(before.Name)
		// Electric publishes a table again when a client next asks for it.
		if p == nil || strings.HasPrefix(p.Name, electricdb.PublicationPrefix) {
			continue
		}
		replaced := func(table *catalog.Table) bool {
			if table == nil {
				return false
			}
			old := start.Named(table.Name)
			return old != nil && old.OID != table.OID && before.SentAs(old) != nil && p.SentAs(table) == nil
		}
		for _, table := range now.Tables {
			if !replaced(table) || table.Partition && replaced(table.Parent) {
				continue
			}
			f := newFinding(finding.TableUnpublished, "the new %s is not in publication %s, as the old one was", displayName(table), display.Name(p.Name))
			f.Fix = fmt.Sprintf("Run ALTER PUBLICATION %s ADD TABLE %s in the same migration, then refresh subscriptions.", display.Name(p.Name), displayName(table))
			s := tableEffect(table, p.Name, f)
			s.table = start.Named(table.Name).OID
			found = append(found, s)
		}
	}
	return found
}

// identityHazard applies the tests that Postgres does at each UPDATE or DELETE.
func identityHazard(now *catalog.Catalog, table *catalog.Table) []effect {
	full := table.Identity == "f"
	for _, p := range now.Publications {
		sentAs := p.SentAs(table)
		if sentAs == nil || !p.Update && !p.Delete {
			continue
		}
		member, key := p.Members[sentAs.OID], table.IdentityColumns()
		var f finding.Finding
		switch {
		case !full && len(key) == 0:
			f = newFinding(finding.NoReplicaIdentity, "%s has no replica identity, and publication %s publishes its updates or deletes",
				displayName(table), display.Name(p.Name))
		case member.ColumnList != nil && (full || !covers(sentAs.ColumnNames(member.ColumnList), key)):
			f = newFinding(finding.NoReplicaIdentity, "the column list of publication %s does not cover the replica identity of %s",
				display.Name(p.Name), displayName(table))
			f.Fix = "List every column of the key in the publication. REPLICA IDENTITY FULL allows no column list."
		case !full && !covers(key, sentAs.ColumnNames(member.FilterColumns)):
			f = newFinding(finding.NoReplicaIdentity, "the row filter of publication %s reads columns outside the replica identity of %s",
				display.Name(p.Name), displayName(table))
			f.Fix = "Filter on key columns alone, or set REPLICA IDENTITY FULL."
		default:
			continue
		}
		return []effect{tableEffect(table, "", f)}
	}
	return nil
}

func allColumnNames(table *catalog.Table) (names []string) {
	for _, column := range table.Columns {
		names = append(names, column.Name)
	}
	return names
}

// without returns the names that are not in others.
func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

func covers(names, others []string) bool { return len(without(others, names)) == 0 }

// childHazards compares a table that is streamed under its own name with each of
// its ancestors. Postgres keeps their types alike, but not their order.
func childHazards(now *catalog.Catalog, child *catalog.Table) (found []effect) {
	if child.Parent == nil || !slices.ContainsFunc(now.Publications, func(p *catalog.Publication) bool { return p.SentAs(child) == child }) {
		return nil
	}
	own := allColumnNames(child)
	for queue := now.Parents(child); len(queue) > 0; queue = queue[1:] {
		parent := queue[0]
		inherited := allColumnNames(parent)
		if slices.Equal(own, inherited) {
			queue = append(queue, now.Parents(parent)...)
			continue
		}
		difference := "has its columns in another order than"
		if extra := without(own, inherited); len(extra) > 0 {
			difference = "has " + display.Names("column", extra) + " beyond those of"
		}
		found = append(found, tableEffect(child, fmt.Sprint(parent.OID, difference),
			newFinding(finding.ChildColumnsDiffer, "%s is published, and %s %s", displayName(child), difference, displayName(parent))))
	}
	return found
}
