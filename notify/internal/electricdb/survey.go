package electricdb

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/sql"
)

// Sender is who would send decoys, and to which Electric.
type Sender struct {
	Stream Stream
	// Role is empty for the connection's own.
	Role string
	// Vouched names the publications, slots and standbys whose readers a decoy cannot
	// harm. A name that ends in * stands for all that begin so.
	Vouched []string
}

// Survey is what decides whether some tables can have a decoy, and what it holds.
type Survey struct {
	// Catalog has those tables and their ancestors, with their columns.
	*catalog.Catalog
	sender Sender
	facts  struct {
		Role, Database   string
		Version          int
		Lineage          []uint32
		PublicationOwner owner
		Tables           map[uint32]tableFacts
		// Readers names the slots and standbys that may read another publication.
		Readers []string
	}
}

type tableFacts struct {
	Owner     owner
	MayCreate bool
	// Unvalidated says that its rows may fail a NOT VALID constraint.
	Unvalidated bool
}

// owner is a role that owns something. Held says that the sender has its rights, Member
// that it is itself a member of the sender, and CreatesOurs that it may CREATE in our schema.
// Uninherited says that a plain GRANT of it would not give the sender its rights.
type owner struct {
	Name                                              string
	Held, Superuser, Member, CreatesOurs, Uninherited bool
}

//go:embed survey.sql
var surveyQuery string

// Survey reads about the tables with those OIDs. It waits for no lock.
func (s Sender) Survey(ctx context.Context, db sql.DB, tables []uint32) (*Survey, error) {
	survey := &Survey{sender: s}
	// With no OID at all, Read would return every table.
	tables = append([]uint32{0}, tables...)
	err := db.QueryRow(ctx, fmt.Sprintf(surveyQuery, SlotLocked), tables, s.Stream.Publication, s.Role).Scan(&survey.facts)
	if err != nil {
		return nil, fmt.Errorf("check who may send a decoy: %w", err)
	}
	survey.Catalog, err = catalog.Read(ctx, db, catalog.Columns, survey.facts.Lineage...)
	return survey, err
}

// SurveyPublished surveys the tables that Electric's publication lists.
func (s Sender) SurveyPublished(ctx context.Context, db sql.DB) (*Survey, error) {
	var listed []uint32
	if err := db.QueryRow(ctx, "SELECT array_agg(prrelid) FROM pg_publication_rel WHERE prpubid = $1::oid", s.Stream.PublicationOID).Scan(&listed); err != nil {
		return nil, fmt.Errorf("list the tables of publication %q: %w", s.Stream.Publication, err)
	}
	return s.Survey(ctx, db, listed)
}

// Members returns the surveyed tables that Electric's publication lists.
func (s *Survey) Members() []*catalog.Table {
	return slices.DeleteFunc(slices.Clone(s.Tables), func(t *catalog.Table) bool { return s.Membership(t) == 0 })
}

// Membership returns the OID of a table's row in Electric's publication, or 0. Electric
// serves no table that lacks one, not even a partition of a table that has one.
func (s *Survey) Membership(t *catalog.Table) uint32 {
	if t == nil {
		return 0
	}
	return s.own().Members[t.OID].OID
}

// own returns Electric's publication, or an empty one if that is gone.
func (s *Survey) own() *catalog.Publication {
	name := s.sender.Stream.Publication
	return cmp.Or(s.Publication(name), &catalog.Publication{Name: name})
}

// Key returns the columns that Electric takes for a table's primary key. With none, it takes them all.
func Key(t *catalog.Table) []string { return slices.Concat(t.Key, t.KeyIncluded) }

// Inspectable reports whether Electric can look a table up without crashing. Its query
// returns a row for each parent, and it expects one.
func Inspectable(t *catalog.Table) bool { return len(t.ParentOIDs) < 2 }

// carriers returns the other publications that would carry a decoy of t to a reader.
// A decoy is a new table, so one that lists its tables by name does not.
func (s *Survey) carriers(t *catalog.Table) []*catalog.Publication {
	return slices.DeleteFunc(slices.Clone(s.Publications), func(p *catalog.Publication) bool {
		return p.Name == s.sender.Stream.Publication || len(s.facts.Readers) == 0 ||
			!p.AllTables && !slices.Contains(p.Schemas, t.Schema) || !p.Update && !p.Delete
	})
}

// mayBeRead reports whether a publication may have a reader that the user has not vouched for.
func (s *Survey) mayBeRead(publication string) bool {
	return !s.sender.Vouches(publication) && slices.ContainsFunc(s.facts.Readers, func(name string) bool { return !s.sender.Vouches(name) })
}

// Vouches reports whether a name is among Vouched.
func (s Sender) Vouches(name string) bool {
	return slices.ContainsFunc(s.Vouched, func(pattern string) bool {
		prefix, wild := strings.CutSuffix(pattern, "*")
		return name == pattern || wild && strings.HasPrefix(name, prefix)
	})
}
