package plan

import (
	"maps"
	"slices"
	"strconv"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// History is what a subscriber may still call one table and its parts, and why
// its copy is in doubt. It is built from markers, since the publisher's catalog
// only knows the present.
type History struct {
	// Names are the table's, oldest first. There are none once its copy is gone.
	Names []pg.Name `json:"names,omitempty"`
	// Columns and Labels hold names likewise, by column number and label OID.
	Columns map[int][]string    `json:"columns,omitempty"`
	Labels  map[uint32][]string `json:"labels,omitempty"`
	// Seen holds the IDs of the markers that a repair has taken into account.
	Seen []string `json:"seen,omitempty"`

	// followed means that the table under Names was a copy at the last repair.
	followed     bool
	publications []string
	// retyped holds the columns that were added, or given another type.
	retyped    map[int]bool
	composites []uint32
	rekeyed    bool
	// suspect is a change whose very purpose may be to change rows.
	suspect bool
}

// Histories are by the table's OID in the migrated database.
type Histories map[uint32]*History

// Recall builds the histories of the tables that markers name. known is what
// earlier repairs left, and overrides what the markers say was before.
func Recall(markers []notify.Marker, known Histories) (Histories, error) {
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
			h.suspect = true
		}
		if change.Before != nil {
			h.remember(change.Before, known[marker.RelID])
			if change.After != nil {
				h.compare(change.Before, change.After)
			}
		}
	}
	return histories, nil
}

// Watch adds a history that asks for nothing but the table's missing columns.
func (histories Histories) Watch(t *catalog.Table) { histories.open(t.OID, t.Name, nil) }

func (histories Histories) open(relID uint32, name pg.Name, known Histories) *History {
	h, earlier := histories[relID], known[relID]
	if h == nil {
		h = &History{Columns: map[int][]string{}, Labels: map[uint32][]string{}, retyped: map[int]bool{}}
		histories[relID] = h
		if earlier != nil {
			h.Names, h.Seen, h.followed = earlier.Names, slices.Clone(earlier.Seen), true
			maps.Copy(h.Columns, earlier.Columns)
			maps.Copy(h.Labels, earlier.Labels)
		}
	}
	if earlier == nil {
		h.Names = include(h.Names, name)
	}
	return h
}

func (h *History) remember(before *notify.Table, earlier *History) {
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
		h.suspect = h.suspect || i >= 0 && before.Columns[i].Generated != now.Generated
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
