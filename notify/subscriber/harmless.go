package subscriber

import (
	"reflect"
	"slices"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// harmless reports whether a marker may be confirmed without comparing rows. It is
// the only place that reasons about rows, and its list is closed:
//
//	change                                      provided that
//	a column is dropped
//	a table, its schema or a column is renamed  a repair does the same, in step
//	a column is added that is NULL in old rows  a repair does the same, in step
//
// In step means at a barrier, with the subscriber past every change in the old
// shape and none in the new. At any other time someone may have got the worker
// going by hand, with a new column beside the old one, say. d is the plan that is
// about to be carried out.
func (s *survey) harmless(marker notify.Marker, d draft) bool {
	change, err := marker.Change()
	if err != nil || change.Before == nil || change.After == nil || len(d.Stale[marker.RelID]) > 0 {
		return false
	}
	before, after, inStep := change.Before, change.After, s.inStep[marker.ID]
	if marker.Kind == notify.Renamed {
		return inStep
	}
	// With the same columns, the change was to something that they do not show.
	if marker.Kind != notify.Columns || slices.Equal(before.Columns, after.Columns) {
		return false
	}
	for oid, was := range before.Types {
		if now, kept := after.Types[oid]; kept && !reflect.DeepEqual(was, now) {
			return false
		}
	}
	for _, now := range after.Columns {
		i := slices.IndexFunc(before.Columns, func(was notify.Column) bool { return was.Num == now.Num })
		if i < 0 {
			if !inStep || !bare(s.source.Table(marker.RelID), d.local.Named(pg.Name{Schema: before.Schema, Table: before.Name}), now.Name) {
				return false
			}
			continue
		}
		was := before.Columns[i]
		if inStep {
			was.Name = now.Name
		}
		if was != now {
			return false
		}
	}
	return true
}

// bare reports whether a column that is new to source, and that local is yet to be
// given, has no default anywhere. A user's type might bring one, on either side.
func bare(source, local *catalog.Table, name string) bool {
	if source == nil || local == nil || slices.ContainsFunc(local.Tree(), func(t *catalog.Table) bool { return t.Column(name) != nil }) {
		return false
	}
	return !slices.ContainsFunc(source.Tree(), func(t *catalog.Table) bool {
		c := t.Column(name)
		return c == nil || c.NotNull || c.Defaulted || c.Missing != nil || !catalog.BuiltIn(c.TypeOID)
	})
}
