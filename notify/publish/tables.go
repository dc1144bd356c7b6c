package publish

import (
	"context"
	"fmt"
	"slices"

	"github.com/shapedrop/shapedrop/sql"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// tables holds those that a publication could list, were they logged, by OID.
type tables map[uint32]*table

// table is a table, with its entries in the publications that we keep up.
type table struct {
	*catalog.Table
	listings []listing
}

// keyed reports whether t has a key by which Postgres can publish an update. A
// partitioned table's key counts before it is valid, since its partitions go by their own.
func (t *table) keyed() bool {
	return t.IdentityIndexName != "" || t.KeyName != "" && (t.Identity == "f" || t.Identity == "d" && !t.KeyDeferrable)
}

// listing is a table's entry in a publication.
type listing struct {
	publication string
	limits
}

// limits keep some of a table's data from subscribers, so they have to follow it.
type limits struct {
	Columns []string `json:"columns,omitempty"`
	Filter  string   `json:"filter,omitempty"`
}

func (l limits) none() bool { return len(l.Columns) == 0 && l.Filter == "" }

// clause is what follows the table's name in ADD TABLE.
func (l limits) clause() string {
	var clause string
	if len(l.Columns) > 0 {
		clause = " (" + pg.Idents(l.Columns) + ")"
	}
	if l.Filter != "" {
		clause += " WHERE (" + l.Filter + ")"
	}
	return clause
}

func (u *upkeep) read(ctx context.Context, conn *pgx.Conn) (tables, error) {
	c, err := catalog.Read(ctx, conn, catalog.Tables)
	if err != nil {
		return nil, fmt.Errorf("publication upkeep: %w", err)
	}
	all := tables{}
	for _, t := range c.Tables {
		// An extension fills its own tables, on a subscriber too.
		if t.Schema != "shapedrop" && !t.FromExtension {
			all[t.OID] = &table{Table: t}
		}
	}
	for _, p := range c.Publications {
		if !slices.Contains(u.publications(), p.Name) {
			continue
		}
		limited, err := readLimits(ctx, conn, p)
		if err != nil {
			return nil, fmt.Errorf("publication upkeep: %w", err)
		}
		for oid := range p.Members {
			if t := all[oid]; t != nil {
				t.listings = append(t.listings, listing{p.Name, limited[oid]})
			}
		}
	}
	return all, nil
}

// readLimits spells the limits of those members that have any, by the table's OID.
func readLimits(ctx context.Context, conn *pgx.Conn, p *catalog.Publication) (map[uint32]limits, error) {
	var limited, filtered []uint32
	for oid, member := range p.Members {
		if member.Filtered || member.ColumnList != nil {
			limited, filtered = append(limited, oid), append(filtered, member.OID)
		}
	}
	if limited == nil {
		return nil, nil
	}
	c, err := catalog.Read(ctx, conn, catalog.Columns, limited...)
	if err != nil {
		return nil, err
	}
	spelled := map[uint32]limits{}
	// A filter may be saved, and run again under other settings than this migration's.
	return spelled, pg.WithRollback(ctx, conn, func(db sql.DB) error {
		filters, err := catalog.RowFilters(ctx, db, filtered)
		for _, t := range c.Tables {
			member := p.Members[t.OID]
			spelled[t.OID] = limits{t.ColumnNames(member.ColumnList), filters[member.OID]}
		}
		return err
	})
}

func (t *table) listedIn(publication string) (listing, bool) {
	if at := slices.IndexFunc(t.listings, func(l listing) bool { return l.publication == publication }); at >= 0 {
		return t.listings[at], true
	}
	return listing{}, false
}

// ancestors returns the tables that t is a partition of, nearest first.
func (all tables) ancestors(t *table) (above []*table) {
	for _, ancestor := range t.Lineage()[1:] {
		if all[ancestor.OID] == nil {
			break
		}
		above = append(above, all[ancestor.OID])
	}
	return above
}

// listedAbove returns the topmost listed table that t is a partition of, or nil.
func (all tables) listedAbove(t *table) *table {
	for _, above := range slices.Backward(all.ancestors(t)) {
		if len(above.listings) > 0 {
			return above
		}
	}
	return nil
}

// root returns the OID of the top of the partition tree that t is in.
func (t *table) root() uint32 {
	lineage := t.Lineage()
	return lineage[len(lineage)-1].OID
}
