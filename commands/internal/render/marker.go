package render

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
)

// Happened says what a marker records: its kind, then the particulars.
func Happened(marker notify.Marker) string {
	if marker.Kind == notify.Dropped {
		return string(marker.Kind)
	}
	change, err := marker.Change()
	details := particulars(marker.Kind, change)
	if err != nil || len(details) == 0 {
		return string(marker.Kind)
	}
	const most = 6
	if len(details) > most {
		details = append(details[:most], fmt.Sprintf("and %d more", len(details)-most))
	}
	return fmt.Sprintf("%s: %s", marker.Kind, strings.Join(details, ", "))
}

func particulars(kind notify.Kind, change notify.Change) (details []string) {
	before, after := change.Before, change.After
	switch {
	case change.Reason != "":
		return []string{change.Reason}
	case kind == notify.Children:
		for _, child := range change.Children {
			details = append(details, display.Name(child.Schema, child.Table)+" "+child.Event)
		}
	case before == nil || after == nil:
	case kind == notify.Renamed:
		return []string{"now " + display.Name(after.Schema, after.Name)}
	case kind == notify.Columns:
		return append(columnChanges(before.Columns, after.Columns), typeChanges(before.Types, after.Types)...)
	case kind == notify.Key && !slices.Equal(before.PrimaryKey, after.PrimaryKey):
		return []string{fmt.Sprintf("primary key (%s) is now (%s)", strings.Join(before.PrimaryKey, ", "), strings.Join(after.PrimaryKey, ", "))}
	case kind == notify.Key:
		return []string{"replica identity changed"}
	case kind == notify.Publication:
		for _, name := range before.Publications {
			if !slices.Contains(after.Publications, name) {
				details = append(details, "left "+display.Name(name))
			}
		}
		if len(details) == 0 {
			return []string{"it left and came back, or is published differently"}
		}
	}
	return details
}

func columnChanges(before, after []notify.Column) (details []string) {
	added := map[int]notify.Column{}
	for _, column := range after {
		added[column.Num] = column
	}
	for _, was := range before {
		now, kept := added[was.Num]
		delete(added, was.Num)
		switch name := display.Name(was.Name); {
		case !kept:
			details = append(details, name+" dropped")
		case now.Name != was.Name:
			details = append(details, name+" renamed to "+display.Name(now.Name))
		case now.Type != was.Type:
			details = append(details, name+" is now "+now.Type)
		case now.NotNull && !was.NotNull:
			details = append(details, name+" is now NOT NULL")
		case was.NotNull && !now.NotNull:
			details = append(details, name+" may now be NULL")
		case now != was:
			details = append(details, name+" is no longer generated")
		}
	}
	for _, num := range slices.Sorted(maps.Keys(added)) {
		details = append(details, display.Name(added[num].Name)+" added")
	}
	return details
}

func typeChanges(before, after map[string]notify.Type) (details []string) {
	for _, oid := range slices.Sorted(maps.Keys(before)) {
		was := before[oid]
		now, kept := after[oid]
		if kept && now.Fields != was.Fields {
			details = append(details, fmt.Sprintf("type %s is now (%s)", was.Name, now.Fields))
		}
		for _, id := range slices.Sorted(maps.Keys(was.Labels)) {
			if label, kept := now.Labels[id]; kept && label != was.Labels[id] {
				details = append(details, fmt.Sprintf("%s label '%s' is now '%s'", was.Name, was.Labels[id], label))
			}
		}
	}
	return details
}
