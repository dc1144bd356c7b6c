// Package electricdb is Electric as Postgres shows it, and all that shapedrop does to
// Electric through SQL. The Electric target acts on it, and check only reads it, so
// the two say the same of a set-up.
//
//	slots.go     finding an Electric's slot and publication
//	survey.go    reading who may send a decoy, and who else would be sent it
//	refusals.go  the reasons to send none, each with its remedy
//	plan.go      choosing what a decoy holds
//	decoy.go     sending it
//	bait.go      a table of ours that makes Electric check its publication
package electricdb

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/sql"
)

// Electric names its slot and its publication by adding its stream id to these.
const (
	SlotPrefix        = "electric_slot_"
	PublicationPrefix = "electric_publication_"
)

// IsPublication reports whether a publication has the name that Electric gives its own.
func IsPublication(name string) bool { return strings.HasPrefix(name, PublicationPrefix) }

// slotLocks is the requests for the advisory lock on the name of a slot s. An Electric takes
// that lock before it reads the slot, and any role can see it.
const slotLocks = ` FROM pg_locks l
	WHERE l.locktype = 'advisory' AND l.objsubid = 1 AND l.database = s.datoid
	  AND (l.classid::bigint << 32 | l.objid::bigint) = hashtext(s.slot_name::text)`

// SlotLocked is SQL that is true of a slot s that an Electric is in charge of.
const SlotLocked = `EXISTS (SELECT` + slotLocks + ` AND l.granted)`

// Slot is a pgoutput slot of this database.
type Slot struct {
	Name   string
	Active bool
	// Locked says that an Electric is in charge of it. Waiter is the backend of another
	// instance that is waiting to take over, or 0.
	Locked bool
	Waiter int
	// Role is that of its reader, if it has one.
	Role string
	// Reads names its reader's publication. Only that role and pg_read_all_stats see it.
	Reads string
}

func (s Slot) isElectrics() bool { return s.Locked || strings.HasPrefix(s.Name, SlotPrefix) }

// Server is the slots and the publications of one database.
type Server struct {
	Slots []Slot
	// Publications holds their OIDs by name.
	Publications map[string]uint32
}

// ReadServer reads them, and needs no privilege.
func ReadServer(ctx context.Context, db sql.DB) (s Server, err error) {
	err = db.QueryRow(ctx, `
		SELECT (SELECT json_object_agg(pubname, oid::bigint) FROM pg_publication), json_agg(slot ORDER BY name)
		FROM (SELECT s.slot_name AS name, s.active, a.usename AS role,
		             `+SlotLocked+` AS locked, (SELECT min(l.pid)`+slotLocks+` AND NOT l.granted) AS waiter,
		             substring(a.query FROM $$publication_names '"?([^'"]+)$$) AS reads
		      FROM pg_replication_slots s LEFT JOIN pg_stat_activity a ON a.pid = s.active_pid
		      WHERE s.database = current_database() AND s.plugin = 'pgoutput') slot`).Scan(&s.Publications, &s.Slots)
	if err != nil {
		err = fmt.Errorf("look for Electric's slot: %w", err)
	}
	return s, err
}

// Stream is the slot that one Electric reads, and the publication that it reads it with.
type Stream struct {
	Slot
	Publication string
	// PublicationOID is 0 if there is no such publication.
	PublicationOID uint32
	// Rivals are the other Electrics' streams that could be this one's, since no name was given.
	Rivals []Stream
	// Hint says which flag names each Electric that shows here.
	Hint string
}

// Names is what the user has said of an Electric's stream. Any of it may be empty.
type Names struct{ ID, Slot, Publication string }

// Assumed returns the stream that those names stand for until Postgres shows another.
func (n Names) Assumed() Stream {
	id := strings.ToLower(cmp.Or(n.ID, "default"))
	return Stream{Slot: Slot{Name: cmp.Or(n.Slot, SlotPrefix+id)}, Publication: cmp.Or(n.Publication, PublicationPrefix+id)}
}

// Find returns the stream of an Electric that is running, and what is wrong with it, if
// anything. Where the assumed slot is not in use, the one slot that an Electric has
// locked and that fits the names is taken for it, unless that is among claimed.
func (s Server) Find(names Names, claimed []string) (Stream, *notify.Problem) {
	stream := names.Assumed()
	at := slices.IndexFunc(s.Slots, func(slot Slot) bool { return slot.Name == stream.Name })
	if at >= 0 {
		stream.Slot = s.Slots[at]
	}
	found := slices.DeleteFunc(slices.Clone(s.Slots), func(slot Slot) bool {
		own := s.publicationOf(slot)
		another := (names.ID != "" || names.Publication != "") && own != "" && own != stream.Publication
		return !slot.Locked || another || slices.Contains(claimed, slot.Name)
	})
	if names.Slot == "" && !stream.Active && len(found) == 1 {
		stream.Slot, at = found[0], 0
	}
	if names.ID == "" && names.Publication == "" {
		stream.Publication = cmp.Or(s.publicationOf(stream.Slot), s.onlyPublication(), stream.Publication)
	}
	stream.PublicationOID, stream.Hint = s.Publications[stream.Publication], s.hint()
	for _, slot := range found {
		if names == (Names{}) && slot.Name != stream.Name {
			stream.Rivals = append(stream.Rivals, Stream{Slot: slot, Publication: s.publicationOf(slot)})
		}
	}

	switch {
	case at < 0:
		return stream, &notify.Problem{What: fmt.Sprintf("this database has no pgoutput slot %q", stream.Name), Fix: stream.Hint}
	case stream.Active && !stream.Locked:
		return stream, &notify.Problem{What: fmt.Sprintf("what reads slot %q is not an Electric", stream.Name), Fix: stream.Hint}
	case stream.Reads != "" && !strings.EqualFold(stream.Reads, stream.Publication):
		return stream, &notify.Problem{
			What: fmt.Sprintf("slot %q reads publication %q, not %q", stream.Name, stream.Reads, stream.Publication),
			Fix:  "pass --electric-publication " + display.Shell(stream.Reads),
		}
	case stream.PublicationOID == 0:
		return stream, &notify.Problem{
			What: fmt.Sprintf("this database has no publication %q", stream.Publication),
			Fix:  "name the one that slot " + stream.Name + " is read with in --electric-publication",
		}
	}
	return stream, nil
}

// Streams returns the stream of every Electric that shows here.
func (s Server) Streams() (streams []Stream) {
	for _, slot := range s.Slots {
		if stream, problem := s.Find(Names{Slot: slot.Name}, nil); slot.isElectrics() && problem == nil {
			streams = append(streams, stream)
		}
	}
	return streams
}

func (s Server) hint() string {
	var flags []string
	for _, slot := range s.Slots {
		if id, ok := strings.CutPrefix(slot.Name, SlotPrefix); ok && s.Publications[PublicationPrefix+id] != 0 {
			flags = append(flags, "--electric-stream-id "+id)
		} else if slot.isElectrics() {
			flags = append(flags, "--electric-slot "+slot.Name)
		}
	}
	if flags == nil {
		return "check that this Electric syncs this database"
	}
	return "if this Electric syncs this database, pass " + strings.Join(flags, " or ")
}

// publicationOf returns the publication that a slot is known to be read with, or "".
func (s Server) publicationOf(slot Slot) string {
	if id, ok := strings.CutPrefix(slot.Name, SlotPrefix); ok && slot.Reads == "" && s.Publications[PublicationPrefix+id] != 0 {
		return PublicationPrefix + id
	}
	return slot.Reads
}

// onlyPublication returns the publication that has Electric's prefix, if just one does.
func (s Server) onlyPublication() (only string) {
	for name := range s.Publications {
		if !IsPublication(name) {
			continue
		} else if only != "" {
			return ""
		}
		only = name
	}
	return only
}
