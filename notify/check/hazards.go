package check

import (
	"fmt"
	"slices"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/display"
)

// hazards lists what no purge repairs in now, the state that pending migrations
// have made of start. Each lasts until something mends it.
func hazards(start, now *catalog.Catalog, subscribers []*catalog.Subscriber) []symptom {
	found := slices.Concat(droppedPublications(start, now), unpublished(start, now))
	for _, table := range now.Tables {
		// A partitioned table holds no rows: its partitions answer for it.
		if !table.Partitioned {
			found = append(append(found, identityHazard(now, table)...), childHazards(now, table)...)
		}
	}
	for _, subscriber := range subscribers {
		found = append(found, subscriberHazards(start, now, subscriber)...)
	}
	return found
}

func tableSymptom(table *catalog.Table, key string, f finding.Finding) symptom {
	f.Table = table.String()
	return symptom{Finding: f, key: fmt.Sprint(f.Rule, " ", table.OID, " ", key), table: table.OID}
}

func spell(table *catalog.Table) string { return display.Name(table.Schema, table.Table) }

func droppedPublications(start, now *catalog.Catalog) (found []symptom) {
	for _, old := range start.Publications {
		what := "dropped"
		if p, exists := now.Publication(old.Name); exists && p.OID == old.OID {
			continue
		} else if exists {
			what = "dropped and created again"
		} else if slices.ContainsFunc(now.Publications, func(p catalog.Publication) bool { return p.OID == old.OID }) {
			what = "renamed, which to its consumers is a drop"
		}
		f := finding.New(finding.PublicationDropped, "publication %s is %s", display.Name(old.Name), what)
		f.Reach = &finding.Reach{Publications: []string{old.Name}}
		found = append(found, symptom{Finding: f, key: fmt.Sprint(f.Rule, " ", old.OID)})
	}
	return found
}

// unpublished finds the names that a publication carried and that now belong to
// another table, which it does not.
func unpublished(start, now *catalog.Catalog) (found []symptom) {
	for _, before := range start.Publications {
		p, exists := now.Publication(before.Name)
		// Electric publishes a table again when a client next asks for it.
		if _, electric := p.Electric(); !exists || electric {
			continue
		}
		fell := func(table *catalog.Table) bool {
			if table == nil {
				return false
			}
			old := start.ByName(table.Name)
			return old != nil && old.OID != table.OID && start.SentAs(before, old) != nil && now.SentAs(p, table) == nil
		}
		for _, table := range now.Tables {
			if !fell(table) || table.Partition && fell(now.ByOID(table.Parents[0])) {
				continue
			}
			f := finding.New(finding.TableUnpublished, "the new %s is not in publication %s, as the old one was", spell(table), display.Name(p.Name))
			f.Fix = fmt.Sprintf("Run ALTER PUBLICATION %s ADD TABLE %s in the same migration, then refresh subscriptions.", display.Name(p.Name), spell(table))
			s := tableSymptom(table, p.Name, f)
			s.table = start.ByName(table.Name).OID
			found = append(found, s)
		}
	}
	return found
}

// identityHazard applies the tests that Postgres does at each UPDATE or DELETE.
func identityHazard(now *catalog.Catalog, table *catalog.Table) []symptom {
	full := table.Identity == "f"
	for _, p := range now.Publications {
		sentAs := now.SentAs(p, table)
		if sentAs == nil || !slices.Contains(p.Operations, "update") && !slices.Contains(p.Operations, "delete") {
			continue
		}
		member, key := p.Members[sentAs.OID], table.ColumnNames(table.Key)
		var f finding.Finding
		switch {
		case !full && len(key) == 0:
			f = finding.New(finding.NoReplicaIdentity, "%s has no replica identity, and publication %s publishes its updates or deletes",
				spell(table), display.Name(p.Name))
		case member.ColumnList != nil && (full || !covers(sentAs.ColumnNames(member.ColumnList), key)):
			f = finding.New(finding.NoReplicaIdentity, "the column list of publication %s does not cover the replica identity of %s",
				display.Name(p.Name), spell(table))
			f.Fix = "List every column of the key in the publication. REPLICA IDENTITY FULL allows no column list."
		case !full && !covers(key, sentAs.ColumnNames(member.FilterColumns)):
			f = finding.New(finding.NoReplicaIdentity, "the row filter of publication %s reads columns outside the replica identity of %s",
				display.Name(p.Name), spell(table))
			f.Fix = "Filter on key columns alone, or set REPLICA IDENTITY FULL."
		default:
			continue
		}
		return []symptom{tableSymptom(table, "", f)}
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

// childHazards compares a table that is streamed in its own layout with each of
// its ancestors. Postgres keeps their types alike, but not their order.
func childHazards(now *catalog.Catalog, child *catalog.Table) (found []symptom) {
	if len(child.Parents) == 0 ||
		!slices.ContainsFunc(now.Publications, func(p catalog.Publication) bool { return now.SentAs(p, child) == child }) {
		return nil
	}
	own := allColumnNames(child)
	for queue := slices.Clone(child.Parents); len(queue) > 0; queue = queue[1:] {
		parent := now.ByOID(queue[0])
		if parent == nil {
			continue
		}
		inherited := allColumnNames(parent)
		if slices.Equal(own, inherited) {
			queue = append(queue, parent.Parents...)
			continue
		}
		difference := "has its columns in another order than"
		if extra := without(own, inherited); len(extra) > 0 {
			difference = "has " + finding.Names("column", extra) + " beyond those of"
		}
		found = append(found, tableSymptom(child, fmt.Sprint(parent.OID, difference),
			finding.New(finding.ChildColumnsDiffer, "%s is published, and %s %s", spell(child), difference, spell(parent))))
	}
	return found
}
