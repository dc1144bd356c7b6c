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
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
)

// markerPart is one part of a marker, such as one column of several that changed.
type markerPart struct {
	effect
	change notify.Change
	// added is the column, in a finding about a new one.
	added *notify.Column
	// child is the table below, in a finding about its parent's rows.
	child notify.Child
	// column holds the names, before and after, of the one column that it is about.
	column []string
	// stopsSubscriber says that a native subscriber may stop at a change which is
	// harmless to any other copy.
	stopsSubscriber bool
}

// rewritten returns the OID of the table whose rewrite the part is about, or 0.
func (m markerPart) rewritten() uint32 {
	switch {
	case m.Rule == finding.TableRewritten:
		return m.table
	case m.child.Event == "rewritten":
		return m.child.RelID
	}
	return 0
}

// markerSplitter collects the parts of one marker.
type markerSplitter struct {
	marker notify.Marker
	change notify.Change
	table  string
	parts  []markerPart
}

// add appends a part. subject, such as a column's number, tells it from the table's
// other parts under that rule.
func (s *markerSplitter) add(rule finding.Rule, subject any, format string, args ...any) *markerPart {
	f := newFinding(rule, format, args...)
	f.Table, f.Marker = s.marker.Schema+"."+s.marker.Table, string(s.marker.Kind)
	key := fmt.Sprintln(s.marker.RelID, s.table, rule, subject)
	s.parts = append(s.parts, markerPart{effect: effect{Finding: f, key: key, table: s.marker.RelID}, change: s.change})
	return &s.parts[len(s.parts)-1]
}

// splitMarker turns a marker into findings, of which there is at least one.
func splitMarker(marker notify.Marker) ([]markerPart, error) {
	change, err := marker.Change()
	if err != nil {
		return nil, err
	}
	s := markerSplitter{marker: marker, change: change, table: display.Name(marker.Schema, marker.Table)}
	switch kind, before, after := marker.Kind, change.Before, change.After; {
	case kind == notify.Dropped:
		s.add(finding.TableDropped, "", "%s is dropped", s.table)
	case kind == notify.Rewritten:
		s.add(finding.TableRewritten, "", "%s is rewritten", s.table)
	case kind == notify.Children:
		s.children()
	case before == nil || after == nil:
	case kind == notify.Renamed:
		s.add(finding.TableRenamed, "", "%s becomes %s", s.table, display.Name(after.Schema, after.Name))
	case kind == notify.Columns:
		s.columns(before, after)
		s.types(before, after)
		if len(s.parts) == 0 {
			// Rows written meanwhile were streamed with the column.
			s.add(finding.ColumnAdded, "", "%s gains a column and loses it again", s.table).stopsSubscriber = true
		}
	case kind == notify.Key:
		part := s.add(finding.KeyChanged, "", "%s had %s, and now has %s", s.table, keyOf(before), keyOf(after))
		// A first key takes nothing away from a copy that found rows by their whole value, or not at all.
		if len(before.PrimaryKey) == 0 && (before.ReplicaIdentity == "default" || before.ReplicaIdentity == "full" && len(after.PrimaryKey) > 0) && after.ReplicaIdentity != "nothing" {
			part.Severity = finding.Warning
		}
	case kind == notify.Persistence && after.Unlogged:
		s.add(finding.TableUnlogged, "", "%s goes unlogged", s.table)
	case kind == notify.Persistence:
		s.add(finding.TableRelogged, "", "%s is logged again after being unlogged", s.table)
	case kind == notify.Publication:
		if left := without(before.Publications, after.Publications); len(left) > 0 {
			names := display.Names("publication", left)
			s.add(finding.PublicationChanged, "", "%s leaves %s", s.table, names).state = names
		} else if s.change.Reason != "" {
			s.add(finding.PublicationChanged, "", "%s joins another publication: %s", s.table, s.change.Reason)
		} else {
			s.add(finding.PublicationChanged, "", "%s leaves a publication and returns, or is published with another filter, column list or option", s.table)
		}
	}
	if len(s.parts) == 0 {
		s.add(finding.TableMarked, marker.Kind, "%s gets a %s marker", s.table, marker.Kind)
	}
	return s.parts, nil
}

func (s *markerSplitter) children() {
	noun := "child"
	if s.change.Before != nil && s.change.Before.Partitioned {
		noun = "partition"
	}
	for _, child := range s.change.Children {
		event := cmp.Or(map[string]string{
			"attached":    "attached with whatever rows it holds",
			"persistence": "made unlogged or logged",
			"truncated":   "truncated, which is not streamed through the root",
		}[child.Event], child.Event)
		s.add(finding.ChildrenChanged, fmt.Sprint(child.RelID, child.Event), "the rows of %s change unseen: its %s %s is %s",
			s.table, noun, display.Name(child.Schema, child.Table), event).child = child
	}
}

func (s *markerSplitter) columns(before, after *notify.Table) {
	// What is left in unpaired after the first loop is new.
	unpaired := map[int]notify.Column{}
	for _, column := range after.Columns {
		unpaired[column.Num] = column
	}
	for _, old := range before.Columns {
		column, kept := unpaired[old.Num]
		delete(unpaired, old.Num)
		add := func(rule finding.Rule, format string, args ...any) *markerPart {
			part := s.add(rule, old.Num, "column %s of %s %s", display.Name(old.Name), s.table, fmt.Sprintf(format, args...))
			part.column = []string{old.Name, column.Name}
			return part
		}
		if !kept {
			add(finding.ColumnDropped, "is dropped")
			continue
		}
		if column.Name != old.Name {
			add(finding.ColumnRenamed, "becomes %s", display.Name(column.Name))
		}
		if column.Type != old.Type {
			part := add(finding.ColumnRetyped, "changes from %s to %s", old.Type, column.Type)
			if part.state = column.Type; catalog.Widens(old.Type, column.Type) {
				part.Severity, part.stopsSubscriber = finding.Note, true
				part.Message += ", which only lifts a limit"
				part.Downstream, part.Fix = "The new type reads each value as the old one did. A copy that enforces the old limit refuses the first that is past it.",
					"If a copy has the limit, lift it there first."
			}
		}
		if column.Generated != old.Generated {
			// Generated columns are not streamed, so to a copy this one is new.
			add(finding.ColumnAdded, "is no longer generated, so it starts to be streamed").Severity = finding.Warning
		}
		if column.NotNull && !old.NotNull {
			add(finding.ColumnNullability, "becomes NOT NULL")
		} else if old.NotNull && !column.NotNull {
			add(finding.ColumnNullability, "loses NOT NULL").stopsSubscriber = true
		}
	}
	for _, num := range slices.Sorted(maps.Keys(unpaired)) {
		column := unpaired[num]
		part := s.add(finding.ColumnAdded, column.Num, "%s gains column %s %s", s.table, display.Name(column.Name), column.Type)
		if part.added, part.column = &column, []string{column.Name}; column.NotNull {
			part.Message, part.stopsSubscriber = part.Message+" NOT NULL", true
		}
	}
}

func (s *markerSplitter) types(before, after *notify.Table) {
	explained := len(s.parts) > 0
	for _, oid := range slices.Sorted(maps.Keys(before.Types)) {
		old := before.Types[oid]
		now, kept := after.Types[oid]
		changes := func(subject, how string) {
			s.add(finding.TypeChanged, fmt.Sprint(oid, " ", subject), "%s holds type %s, which changes: %s", s.table, old.Name, how).state = how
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
		_, names, _ := strings.Cut(display.Names("column", columns), " ")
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
