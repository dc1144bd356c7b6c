package electric

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// progress is how far one table's purge has got. It is stored as a note, so that a
// later process can finish it.
type progress struct {
	// Markers had all committed before anything below was seen or done.
	Markers []string  `json:"markers"`
	LastSeq int64     `json:"last_seq"`
	Started time.Time `json:"started"`
	// UnusedIn is the OID of the publication that the table was absent from.
	UnusedIn uint32 `json:"unused_in,omitempty"`

	// Chosen says that the watched shapes are chosen. From then on, a canary is one
	// that was alive after the markers, most recently at SeenAlive.
	Chosen bool `json:"armed,omitempty"`
	watchedShapes
	SeenAlive time.Time `json:"seen_alive,omitzero"`

	attempt
	// FailedSends counts the calls whose decoy failed, most often for want of the table's
	// lock. Repeats counts the purges that a follow-up started over, and Resends the decoys that
	// one process has sent again to no effect.
	FailedSends int `json:"busy,omitempty"`
	Repeats     int `json:"repeats,omitempty"`
	Resends     int `json:"resends,omitempty"`
	// Survived says that a shape was alive when it should have been gone. Lost says that
	// the poll on a canary failed. Either way, only a canary's death is evidence now.
	// Otherwise a proxy that breaks polls would be enough to get a marker confirmed.
	Survived bool `json:"survived,omitempty"`
	Lost     bool `json:"lost,omitempty"`

	Evidence string `json:"evidence,omitempty"`
	Note     string `json:"note,omitempty"`
}

// attempt is one decoy, or one nudge.
type attempt struct {
	// Sent is when it went, from the process whose runID is Sender.
	Sent   time.Time `json:"sent,omitzero"`
	Sender string    `json:"sender,omitempty"`
	Nudged bool      `json:"nudged,omitempty"`
	// A decoy committed between Committing and Barrier. Electric's slot passes the first as
	// soon as it has read the decoy. Only the second proves that, and it can take 15 s.
	Committing pg.LSN `json:"committing,omitempty"`
	Barrier    pg.LSN `json:"barrier,omitempty"`
	// Delivered is when Electric was first seen to have it.
	Delivered time.Time `json:"delivered,omitzero"`
}

// tablePurge is the purge of one table, for all its markers in a batch. A dropped
// table and a new one of the same name get one each, since Electric's own checks
// remove the shapes of one OID.
type tablePurge struct {
	progress
	name    pg.Name
	relID   uint32
	markers []notify.Marker

	// The rest lasts for one call to Purge. stored is the progress as its note has
	// it, or "" if this purge is new.
	stored string
	// current is the table that has the name now. Its Table is nil if none does. moved is
	// the marked table, if that lives on under another name.
	current member
	moved   *catalog.Table
	// nudging says that this purge goes by a nudge, and not by a decoy.
	nudging bool
	refused *electricdb.Refusal
	// asked says that Electric was asked what no poll could tell, and followedUp
	// that it has been looked at once more since the canary died. misnamed and warning are
	// what that found.
	asked, followedUp, misnamed bool
	warning                     string
	failure                     error
	result                      notify.Result
}

func (p *tablePurge) open() bool    { return p.Evidence == "" }
func (p *tablePurge) sent() bool    { return !p.Sent.IsZero() }
func (p *tablePurge) doubted() bool { return p.Survived || p.Lost }

// keptName reports whether the marked table still has its name.
func (p *tablePurge) keptName() bool { return p.current.Table != nil && p.current.OID == p.relID }

// nameReused reports whether another table has the name now.
func (p *tablePurge) nameReused() bool { return p.current.Table != nil && !p.keptName() }

// startOver makes the purge choose its shapes and send again.
func (p *tablePurge) startOver() {
	p.attempt, p.Chosen, p.Started, p.asked, p.followedUp = attempt{}, false, time.Now(), false, false
}

// member is a table, as Electric's publication has it.
type member struct {
	*catalog.Table
	// membership is the OID of its row in pg_publication_rel, or 0.
	membership uint32
}

// served reports whether Electric can have shapes on the table as it is.
func (m member) served() bool { return m.membership != 0 && m.Identity == "f" }

// acceptsShapes reports whether one more shape on the table changes nothing. Electric
// would publish any other table, or lock it to set its replica identity, or crash on it.
func (m member) acceptsShapes() bool { return m.served() && electricdb.Inspectable(m.Table) }

// group returns a purge for each table, and those that each marker waits for.
func (t *Target) group(ctx context.Context, markers []notify.Marker) (purges []*tablePurge, byMarker [][]*tablePurge, err error) {
	var c *catalog.Catalog
	if slices.ContainsFunc(markers, func(m notify.Marker) bool { return m.Kind == notify.Manual }) {
		if c, err = catalog.Read(ctx, t.db, catalog.Tables); err != nil {
			return nil, nil, err
		}
	}
	byKey := map[string]*tablePurge{}
	byMarker = make([][]*tablePurge, len(markers))
	for i, marker := range markers {
		for _, m := range t.withRelatives(c, marker) {
			p := &tablePurge{name: pg.Name{Schema: m.Schema, Table: m.Table}, relID: m.RelID}
			if byKey[p.key()] == nil {
				byKey[p.key()], purges = p, append(purges, p)
			}
			p = byKey[p.key()]
			p.markers, byMarker[i] = append(p.markers, m), append(byMarker[i], p)
		}
	}
	return purges, byMarker, nil
}

// withRelatives returns a marker, and if it is a manual one, a copy for each published table
// that shares rows with the table that it names. A capture marks those tables by itself.
func (t *Target) withRelatives(c *catalog.Catalog, m notify.Marker) []notify.Marker {
	all := []notify.Marker{m}
	if m.Kind != notify.Manual {
		return all
	}
	named, publication := c.Named(pg.Name{Schema: m.Schema, Table: m.Table}), c.Publication(t.stream().Publication)
	if named == nil || publication == nil {
		return all
	}
	relatives := named.Tree()
	for above := named.Parent; above != nil; above = above.Parent {
		relatives = append(relatives, above)
	}
	for _, relative := range relatives {
		if _, listed := publication.Members[relative.OID]; listed && relative.OID != all[0].RelID {
			m.Schema, m.Table, m.RelID = relative.Schema, relative.Table, relative.OID
			all = append(all, m)
		}
	}
	return all
}

// readTables finds out what has become of each marked table, and of its name.
func (t *Target) readTables(ctx context.Context, purges []*tablePurge) (*electricdb.Survey, error) {
	var schemas, tables []string
	var marked []uint32
	for _, p := range purges {
		schemas, tables, marked = append(schemas, p.name.Schema), append(tables, p.name.Table), append(marked, p.relID)
	}
	rows, _ := t.db.Query(ctx, `
		SELECT c.oid FROM unnest($1::text[]::name[], $2::text[]::name[]) AS wanted (schema, name)
		JOIN pg_namespace n ON n.nspname = wanted.schema
		JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name`, schemas, tables)
	holders, err := pgx.CollectRows(rows, pgx.RowTo[uint32])
	if err != nil {
		return nil, fmt.Errorf("look up tables: %w", err)
	}
	survey, err := t.sender().Survey(ctx, t.db, append(holders, marked...))
	if err != nil {
		return nil, err
	}
	for _, p := range purges {
		table := survey.Named(p.name)
		if p.current, p.moved = (member{table, survey.Membership(table)}), nil; !p.keptName() {
			p.moved = survey.Table(p.relID)
		}
	}
	return survey, nil
}
