package plan

import (
	"maps"
	"slices"
	"strconv"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// History holds the names under which a subscriber may still have one table, its columns and
// its enum labels, and what has been done to the table. It is built from markers, since the
// publisher's catalog knows only the present.
type History struct {
	// Names are the table's, oldest first. There are none once its copy is gone.
	Names []pg.Name `json:"names,omitempty"`
	// Columns and Labels hold names likewise, by column number and label OID.
	Columns map[int][]string    `json:"columns,omitempty"`
	Labels  map[uint32][]string `json:"labels,omitempty"`
	// Seen holds the IDs of the markers that a repair has taken into account.
	Seen []string `json:"seen,omitempty"`

	// wasCopy means that the last repair found the table under Names to be the copy.
	wasCopy bool
	// publications are those that carried the table before the markers.
	publications []string
	// retyped holds the columns that were added, or given another type.
	retyped map[int]bool
	// composites are the composite types whose attributes have changed.
	composites []uint32
	rekeyed    bool
	// changesRows means a change that may well have changed rows, such as a rewrite.
	changesRows bool
}

// Histories are by the table's OID in the migrated database.
type Histories map[uint32]*History

// NewHistories builds the histories of the tables that markers name. known holds the names
// that earlier repairs left on the subscriber, which override the old names in the markers.
func NewHistories(markers []notify.Marker, known Histories) (Histories, error) {
	histories := Histories{}
	for _, marker := range markers {
		change, err := marker.Change()
		if err != nil {
			return nil, err
		}
		h := histories.open(marker.RelID, pg.Name{Schema: marker.Schema, Table: marker.Table}, known)
		for _, child := range change.Children {
			histories.open(child.RelID, pg.Name{Schema: child.Schema, Table: child.Table}, known)
		}
		if slices.Contains(h.Seen, marker.ID) {
			continue
		}
		h.Seen = append(h.Seen, marker.ID)
		switch marker.Kind {
		case notify.Key:
			h.rekeyed = true
		case notify.Renamed, notify.Columns, notify.Dropped:
		default:
			h.changesRows = true
		}
		if change.Before != nil {
			h.addNames(change.Before, known[marker.RelID])
			if change.After != nil {
				h.compare(change.Before, change.After)
			}
		}
	}
	return histories, nil
}

// AddUnmarked has the plan add the missing columns of a table that has no marker.
func (histories Histories) AddUnmarked(t *catalog.Table) { histories.open(t.OID, t.Name, nil) }

func (histories Histories) open(relID uint32, name pg.Name, known Histories) *History {
	h, earlier := histories[relID], known[relID]
	if h == nil {
		h = &History{Columns: map[int][]string{}, Labels: map[uint32][]string{}, retyped: map[int]bool{}}
		histories[relID] = h
		if earlier != nil {
			h.Names, h.Seen, h.wasCopy = earlier.Names, slices.Clone(earlier.Seen), true
			maps.Copy(h.Columns, earlier.Columns)
			maps.Copy(h.Labels, earlier.Labels)
		}
	}
	if earlier == nil {
		h.Names = include(h.Names, name)
	}
	return h
}

func (h *History) addNames(before *notify.Table, earlier *History) {
	if earlier == nil {
		earlier = &History{}
	}
	h.publications = append(h.publications, before.Publications...)
	for _, column := range before.Columns {
		if _, known := earlier.Columns[column.Num]; !known {
			h.Columns[column.Num] = include(h.Columns[column.Num], column.Name)
		}
	}
	for _, t := range before.Types {
		for key, label := range t.Labels {
			if _, known := earlier.Labels[oid(key)]; !known {
				h.Labels[oid(key)] = include(h.Labels[oid(key)], label)
			}
		}
	}
}

func (h *History) compare(before, after *notify.Table) {
	for _, now := range after.Columns {
		i := slices.IndexFunc(before.Columns, func(was notify.Column) bool { return was.Num == now.Num })
		h.retyped[now.Num] = h.retyped[now.Num] || i < 0 || before.Columns[i].Type != now.Type
		// A column that stops being generated is sent from then on.
		h.changesRows = h.changesRows || i >= 0 && before.Columns[i].Generated != now.Generated
	}
	for key, was := range before.Types {
		if now, kept := after.Types[key]; kept && was.Fields != now.Fields {
			h.composites = include(h.composites, oid(key))
		}
	}
}

// oid reads a key of a marker's detail. A malformed one names nothing.
func oid(key string) uint32 {
	number, _ := strconv.ParseUint(key, 10, 32)
	return uint32(number)
}

func include[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(slices.Clip(list), item)
}
