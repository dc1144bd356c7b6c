package notify

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// Kind says what happened to a table. Later releases may add kinds; a target
// should purge the table for any kind that it does not know.
type Kind string

// The kinds of marker. docs/markers.md says exactly when each is written.
const (
	Dropped     Kind = "dropped"
	Renamed     Kind = "renamed"
	Columns     Kind = "columns"
	Rewritten   Kind = "rewritten"
	Key         Kind = "key"
	Persistence Kind = "persistence"
	Children    Kind = "children"
	Publication Kind = "publication"
	Manual      Kind = "manual"
)

// Marker is one row of shapedrop.markers: one table, changed in one way that
// logical replication does not carry. Schema, Table and RelID are those that
// consumers knew before the change.
type Marker struct {
	// ID is a UUID, by which a target can know a marker that it has already purged.
	ID string `json:"id"`
	// Seq orders the markers of one database. A restore can rewind it.
	Seq    int64  `json:"seq"`
	Kind   Kind   `json:"kind"`
	Schema string `json:"schema"`
	Table  string `json:"table"`
	RelID  uint32 `json:"relid"`
	// LSN is where the marker's transaction committed, or nil if no slot was
	// open at the time.
	LSN *string `json:"lsn"`
	// Detail is the table before and after; Change decodes it.
	Detail json.RawMessage `json:"detail"`
	// Source names what ran the capture, such as "goose" or "reconcile".
	Source string `json:"source"`
	// Migration is the goose version that made the change, if one did.
	Migration *int64 `json:"migration"`
	// Direction is "up" or "down", for the way that Migration ran. It is nil if
	// Migration is, and on a marker that schema version 1 wrote.
	Direction *string   `json:"direction"`
	CreatedAt time.Time `json:"created_at"`
	// Database is the name in Confirmer.Database, or else the database's own. It is not stored.
	Database string `json:"database"`
}

// Identifier returns the table's name before the change, quoted for SQL.
func (m Marker) Identifier() string {
	return pg.Name{Schema: m.Schema, Table: m.Table}.String()
}

// Change decodes the marker's detail.
func (m Marker) Change() (Change, error) {
	var change Change
	if err := json.Unmarshal(m.Detail, &change); err != nil {
		return Change{}, fmt.Errorf("marker %s has an unreadable detail: %w", m.ID, err)
	}
	return change, nil
}

// Change is what a marker records. By the time it is read the catalog has
// moved on, so this is the only account of what the marker meant.
type Change struct {
	// Before is the table as consumers knew it.
	Before *Table `json:"before"`
	// After is the same OID once changed. It is nil for a dropped table.
	After *Table `json:"after"`
	// Reason says why in words, where Before and After do not show it.
	Reason string `json:"reason,omitempty"`
	// Children lists what happened below the table, on a Children marker.
	Children []Child `json:"children,omitempty"`
	// Altered holds the numbers of the columns whose values may have changed unseen, on a
	// Columns, Rewritten or Children marker. It is nil if schema version 1 wrote the marker.
	Altered []int `json:"altered,omitzero"`
	// Publications names those that the table left, joined or is carried by in another way,
	// on a Publication marker. It is nil if schema version 1 wrote the marker.
	Publications []string `json:"publications,omitzero"`
}

// Table describes a table at one moment.
type Table struct {
	Schema      string   `json:"schema"`
	Name        string   `json:"table"`
	Partitioned bool     `json:"partitioned"`
	Unlogged    bool     `json:"unlogged"`
	Columns     []Column `json:"columns"`
	PrimaryKey  []string `json:"primary_key"`
	// ReplicaIdentity is "default", "nothing", "full" or "index".
	ReplicaIdentity string `json:"replica_identity"`
	// IdentityIndex lists the index's columns when ReplicaIdentity is "index".
	IdentityIndex []string `json:"identity_index"`
	// Parents holds the OIDs of the table's direct parents.
	Parents []uint32 `json:"parents"`
	// Publications names those that carry the table, Electric's aside.
	Publications []string `json:"publications"`
	// Types holds the user-defined types that the columns reach, by OID.
	Types map[string]Type `json:"types"`
}

// Column describes one column. Num survives a rename and is never reused, so
// it pairs a column in Before with the same column in After.
type Column struct {
	Num       int    `json:"num"`
	Name      string `json:"name"`
	Type      string `json:"type"`
	NotNull   bool   `json:"not_null"`
	Generated bool   `json:"generated"`
}

// Type describes how the values of a user-defined type read.
type Type struct {
	Name string `json:"name"`
	// Labels holds an enum's labels by their OID, which survives a rename.
	Labels map[string]string `json:"labels,omitempty"`
	// Fields spells out a composite type's attributes.
	Fields string `json:"fields,omitempty"`
}

// Child is a partition or inheriting table whose rows changed an ancestor's.
type Child struct {
	Schema string `json:"schema"`
	Table  string `json:"table"`
	RelID  uint32 `json:"relid"`
	// Event is "dropped", "detached", "attached", "rewritten", "persistence"
	// or "truncated".
	Event string `json:"event"`
}
