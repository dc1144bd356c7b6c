// Package mend is what the targets share whose copies are fed by the stream, and cannot be
// read or written from outside: Zero, PowerSync and any other reader of a slot. It works out
// what a change did to such a copy, and pulls the mildest lever that puts it right. check uses
// the same tables of levers, so the two say the same of a change.
//
//	change.go     what markers did to a table's copy, as effects
//	levers.go     the levers, and which one each effect needs for a reader in general
//	powersync.go  the same for PowerSync, and zero.go and zero_tables.go for Zero
//	feed.go       which tables a reader is sent
//	slots.go      which kind of reader a slot is for
//	mender.go     a target's Purge, and restream.go its restream
//	forecast.go   a target's part in a dry run
//	unfit.go      the error for a set-up that can give no evidence
package mend

import (
	"fmt"
	"maps"
	"slices"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Effect is one way in which a table has changed with nothing in the stream.
type Effect int

// The effects. A table's key is its primary key and its replica identity's index, or
// every column if it has neither.
const (
	// Unknown is a manual marker, a kind from a later release, or a marker that says too little.
	Unknown Effect = iota
	// Constrained is a change of NOT NULL, or a type that only lifts a limit.
	Constrained
	// Added is a new column that is NULL in every older row, and Filled one that is not.
	Added
	Filled
	// Retyped is a column with another type, and Values one whose values may read differently.
	Retyped
	Values
	// Keys is Filled, Retyped or Values in the key, so a copy has its rows under the wrong keys.
	Keys
	// WholeRow comes with any other change of columns or values under REPLICA IDENTITY FULL.
	WholeRow
	ColumnRenamed
	ColumnDropped
	// Rekeyed is another primary key or replica identity.
	Rekeyed
	// Rows is rows that came or went, as with a partition or while the table was unlogged.
	Rows
	// Republished is a change in whether or how the table is published.
	Republished
	Renamed
	Dropped
)

// Change is all that some markers say of one table.
type Change struct {
	// Name is the table's before the first of them.
	Name    pg.Name
	RelID   uint32
	Markers []notify.Marker
	// Table is the table now, or nil if it is gone. Read sets it.
	Table *catalog.Table
	// Publications names those that carried it before a marker or after, or that do now.
	Publications []string

	// details are those of Markers, decoded.
	details []notify.Change
	// effects holds each one in the words of its first case.
	effects map[Effect]string
	// current are the publications that carry it now.
	current []*catalog.Publication
}

// changesOf sorts markers by table, oldest first.
func changesOf(markers []notify.Marker) (changes []*Change, _ error) {
	byTable := map[uint32]*Change{}
	for _, marker := range markers {
		detail, err := marker.Change()
		if err != nil {
			return nil, err
		}
		c := byTable[marker.RelID]
		if c == nil {
			c = &Change{Name: pg.Name{Schema: marker.Schema, Table: marker.Table}, RelID: marker.RelID, effects: map[Effect]string{}}
			byTable[c.RelID], changes = c, append(changes, c)
		}
		c.Markers, c.details = append(c.Markers, marker), append(c.details, detail)
		c.add(marker.Kind, detail)
	}
	return changes, nil
}

// Has reports whether the change had an effect.
func (c *Change) Has(effect Effect) bool { return c.effects[effect] != "" }

// String returns the table's name for a message: the one that it has now, if it is there.
func (c *Change) String() string {
	if c.Table != nil {
		return display.Name(c.Table.Schema, c.Table.Table)
	}
	return display.Name(c.Name.Schema, c.Name.Table)
}

// IDs returns those of its markers.
func (c *Change) IDs() (ids []string) {
	for _, marker := range c.Markers {
		ids = append(ids, marker.ID)
	}
	return ids
}

func (c *Change) note(effect Effect, format string, args ...any) {
	if !c.Has(effect) {
		c.effects[effect] = fmt.Sprintf(format, args...)
	}
}

func (c *Change) add(kind notify.Kind, detail notify.Change) {
	for _, table := range []*notify.Table{detail.Before, detail.After} {
		if table != nil {
			c.Publications = append(c.Publications, table.Publications...)
		}
	}
	switch kind {
	case notify.Dropped:
		c.note(Dropped, "it was dropped")
	case notify.Renamed:
		c.note(Renamed, "it was renamed")
	case notify.Key:
		c.note(Rekeyed, "its key changed")
	case notify.Persistence:
		c.note(Rows, "it was unlogged, and its writes were not streamed")
	case notify.Publication:
		c.note(Republished, "the way it is published changed")
	case notify.Columns:
		if !c.addColumns(detail) {
			c.note(ColumnDropped, "a column came and went, or was given another type of the same name")
		}
	case notify.Rewritten:
		c.addRewrite(detail)
	case notify.Children:
		for _, child := range detail.Children {
			if child.Event == "rewritten" {
				c.addRewrite(detail)
			} else {
				c.note(Rows, "the rows of %s came or went (%s)", display.Name(child.Schema, child.Table), child.Event)
			}
		}
	default:
		c.note(Unknown, "its %s marker does not say what changed", kind)
	}
}

func (c *Change) addRewrite(detail notify.Change) {
	// Being unlogged for a while also leaves new storage, and no column to show for it.
	if c.addColumns(detail); len(detail.Altered) == 0 {
		c.note(Unknown, "it has new storage, and no column shows why")
	}
}

// addColumns reports whether it found any difference.
func (c *Change) addColumns(detail notify.Change) (found bool) {
	before, after := detail.Before, detail.After
	if before == nil || after == nil || detail.Altered == nil {
		c.note(Unknown, "its marker is from an earlier release, and does not say which values changed")
		return true
	}
	gone := map[int]notify.Column{}
	for _, column := range before.Columns {
		gone[column.Num] = column
	}
	note := func(effect Effect, column notify.Column, what string) {
		name := display.Name(column.Name)
		c.note(effect, "column %s %s", name, what)
		if found = true; effect != Constrained && after.ReplicaIdentity == "full" {
			c.note(WholeRow, "column %s %s, under REPLICA IDENTITY FULL", name, what)
		}
		if (effect == Filled || effect == Retyped || effect == Values) && inKey(after, column) {
			c.note(Keys, "column %s %s, and is part of what identifies a row", name, what)
		}
	}
	for _, column := range after.Columns {
		old, kept := gone[column.Num]
		delete(gone, column.Num)
		altered := slices.Contains(detail.Altered, column.Num)
		switch {
		case !kept && !altered:
			note(Added, column, "was added")
			continue
		case !kept:
			note(Filled, column, "was added with a value in each row")
			continue
		case old.Generated != column.Generated:
			// A generated column is seldom streamed, so a copy may lack all of its values.
			note(Filled, column, "is no longer generated")
		}
		if altered {
			note(Values, column, "may have other values")
		}
		if widened := catalog.Widens(old.Type, column.Type); old.Type != column.Type && !widened {
			note(Retyped, column, "has another type")
		} else if old.Type != column.Type || old.NotNull != column.NotNull {
			note(Constrained, column, "has other limits")
		}
		if old.Name != column.Name {
			note(ColumnRenamed, old, "was renamed")
		}
	}
	for _, num := range slices.Sorted(maps.Keys(gone)) {
		note(ColumnDropped, gone[num], "was dropped")
	}
	return found
}

func inKey(table *notify.Table, column notify.Column) bool {
	key := slices.Concat(table.PrimaryKey, table.IdentityIndex)
	return len(key) == 0 || slices.Contains(key, column.Name)
}
