package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/display"
)

// marked is one part of a marker, such as one column of several that changed.
type marked struct {
	symptom
	change notify.Change
	// added is the column, in a finding about a new one.
	added *notify.Column
	// child is the table below, in a finding about its parent's rows.
	child notify.Child
}

// rewritten returns the OID of the table whose rewrite the part is about, or 0.
func (m marked) rewritten() uint32 {
	switch {
	case m.Rule == finding.TableRewritten:
		return m.table
	case m.child.Event == "rewritten":
		return m.child.RelID
	}
	return 0
}

// interpret turns markers into findings, at least one for each.
func interpret(markers []notify.Marker) ([]marked, error) {
	var all []marked
	seen := map[string]bool{}
	for _, marker := range markers {
		change, err := marker.Change()
		if err != nil {
			return nil, err
		}
		r := reading{marker: marker, change: change, table: display.Name(marker.Schema, marker.Table)}
		r.read()
		// Marking is at least once.
		for _, part := range r.parts {
			if !seen[part.key] {
				seen[part.key], all = true, append(all, part)
			}
		}
	}
	return all, nil
}

// reading collects the parts of one marker.
type reading struct {
	marker notify.Marker
	change notify.Change
	table  string
	parts  []marked
}

// add appends a part. subject tells it from the table's others of that rule.
func (r *reading) add(rule finding.Rule, subject any, format string, args ...any) *marked {
	f := finding.New(rule, format, args...)
	f.Table, f.Marker = r.marker.Schema+"."+r.marker.Table, string(r.marker.Kind)
	key := fmt.Sprintln(r.marker.RelID, r.table, rule, subject)
	r.parts = append(r.parts, marked{symptom: symptom{Finding: f, key: key, table: r.marker.RelID}, change: r.change})
	return &r.parts[len(r.parts)-1]
}

func (r *reading) read() {
	before, after := r.change.Before, r.change.After
	switch kind := r.marker.Kind; {
	case kind == notify.Dropped:
		r.add(finding.TableDropped, "", "%s is dropped", r.table)
	case kind == notify.Rewritten:
		r.add(finding.TableRewritten, "", "%s is rewritten", r.table)
	case kind == notify.Children:
		r.children()
	case before == nil || after == nil:
	case kind == notify.Renamed:
		r.add(finding.TableRenamed, "", "%s becomes %s", r.table, display.Name(after.Schema, after.Name))
	case kind == notify.Columns:
		r.columns(before, after)
		r.types(before, after)
		if len(r.parts) == 0 {
			// Rows written meanwhile were streamed with the column.
			r.add(finding.ColumnAdded, "", "%s gains a column and loses it again", r.table).Severity = finding.Warning
		}
	case kind == notify.Key:
		part := r.add(finding.KeyChanged, "", "%s had %s, and now has %s", r.table, keyOf(before), keyOf(after))
		if len(before.PrimaryKey) == 0 && before.ReplicaIdentity == "default" && after.ReplicaIdentity != "nothing" {
			part.Severity = finding.Warning
		}
	case kind == notify.Persistence && after.Unlogged:
		r.add(finding.TableUnlogged, "", "%s goes unlogged", r.table)
	case kind == notify.Persistence:
		r.add(finding.TableRelogged, "", "%s is logged again after being unlogged", r.table)
	case kind == notify.Publication:
		if left := without(before.Publications, after.Publications); len(left) > 0 {
			names := finding.Names("publication", left)
			r.add(finding.PublicationChanged, "", "%s leaves %s", r.table, names).state = names
		} else if r.change.Reason != "" {
			r.add(finding.PublicationChanged, "", "%s joins another publication: %s", r.table, r.change.Reason)
		} else {
			r.add(finding.PublicationChanged, "", "%s leaves a publication and returns, or is published with another filter, column list or option", r.table)
		}
	}
	if len(r.parts) == 0 {
		r.add(finding.TableMarked, r.marker.Kind, "%s gets a %s marker", r.table, r.marker.Kind)
	}
}

func (r *reading) children() {
	noun := "child"
	if r.change.Before != nil && r.change.Before.Partitioned {
		noun = "partition"
	}
	for _, child := range r.change.Children {
		event := cmp.Or(map[string]string{
			"attached":    "attached with whatever rows it holds",
			"persistence": "made unlogged or logged",
			"truncated":   "truncated, which is not streamed through the root",
		}[child.Event], child.Event)
		r.add(finding.ChildrenChanged, fmt.Sprint(child.RelID, child.Event), "the rows of %s change unseen: its %s %s is %s",
			r.table, noun, display.Name(child.Schema, child.Table), event).child = child
	}
}

func (r *reading) columns(before, after *notify.Table) {
	for _, old := range before.Columns {
		name := fmt.Sprintf("column %s of %s", display.Name(old.Name), r.table)
		column, kept := columnByNum(after, old.Num)
		if !kept {
			r.add(finding.ColumnDropped, old.Num, "%s is dropped", name)
			continue
		}
		if column.Name != old.Name {
			r.add(finding.ColumnRenamed, old.Num, "%s becomes %s", name, display.Name(column.Name))
		}
		if column.Type != old.Type {
			r.add(finding.ColumnRetyped, old.Num, "%s changes from %s to %s", name, old.Type, column.Type).state = column.Type
		}
		if column.Generated != old.Generated {
			// Generated columns are not streamed, so to a copy this one is new.
			r.add(finding.ColumnAdded, old.Num, "%s is no longer generated, so it starts to be streamed", name).Severity = finding.Warning
		}
		if column.NotNull && !old.NotNull {
			r.add(finding.ColumnNullability, old.Num, "%s becomes NOT NULL", name)
		} else if old.NotNull && !column.NotNull {
			r.add(finding.ColumnNullability, old.Num, "%s loses NOT NULL", name).Severity = finding.Warning
		}
	}
	for _, column := range after.Columns {
		if _, old := columnByNum(before, column.Num); old {
			continue
		}
		part := r.add(finding.ColumnAdded, column.Num, "%s gains column %s %s", r.table, display.Name(column.Name), column.Type)
		if part.added = &column; column.NotNull {
			part.Message, part.Severity = part.Message+" NOT NULL", finding.Warning
		}
	}
}

func columnByNum(table *notify.Table, num int) (notify.Column, bool) {
	i := slices.IndexFunc(table.Columns, func(c notify.Column) bool { return c.Num == num })
	if i < 0 {
		return notify.Column{}, false
	}
	return table.Columns[i], true
}

func (r *reading) types(before, after *notify.Table) {
	explained := len(r.parts) > 0
	for _, oid := range slices.Sorted(maps.Keys(before.Types)) {
		old := before.Types[oid]
		now, kept := after.Types[oid]
		changes := func(subject, how string) {
			r.add(finding.TypeChanged, fmt.Sprint(oid, " ", subject), "%s holds type %s, which changes: %s", r.table, old.Name, how).state = how
		}
		for _, id := range slices.Sorted(maps.Keys(old.Labels)) {
			if label, ok := now.Labels[id]; ok && label != old.Labels[id] {
				changes(fmt.Sprint(id), fmt.Sprintf("label %q becomes %q", old.Labels[id], label))
			}
		}
		switch {
		case kept && now.Fields != old.Fields:
			changes("fields", fmt.Sprintf("(%s) becomes (%s)", old.Fields, now.Fields))
		case explained:
			// A column's own finding already shows the type going or renamed.
		case !kept:
			changes("", "it is dropped")
		case now.Name != old.Name:
			changes("", "it becomes "+now.Name)
		}
	}
}

func keyOf(table *notify.Table) string {
	list := func(columns []string) string {
		_, names, _ := strings.Cut(finding.Names("column", columns), " ")
		return "(" + names + ")"
	}
	key := "no primary key"
	if len(table.PrimaryKey) > 0 {
		key = "primary key " + list(table.PrimaryKey)
	}
	switch table.ReplicaIdentity {
	case "default":
		return key
	case "index":
		return key + " with replica identity " + list(table.IdentityIndex)
	}
	return key + " with REPLICA IDENTITY " + strings.ToUpper(table.ReplicaIdentity)
}
