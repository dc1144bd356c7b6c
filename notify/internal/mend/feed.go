package mend

import (
	"context"
	"fmt"
	"slices"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/sql"
)

// Read returns a Change for each table that markers name, with the table and its publications as db has them now.
func Read(ctx context.Context, db sql.DB, markers []notify.Marker) ([]*Change, error) {
	changes, err := changesOf(markers)
	if err != nil {
		return nil, err
	}
	now, err := catalog.Read(ctx, db, catalog.Keys)
	if err != nil {
		return nil, err
	}
	var exempt []string
	if err := db.QueryRow(ctx, `SELECT ARRAY(SELECT name FROM shapedrop.exempt_publications)`).Scan(&exempt); err != nil {
		return nil, fmt.Errorf("read the exempt publications: %w", err)
	}
	for _, c := range changes {
		if c.Table = now.Table(c.RelID); c.Table == nil {
			c.note(Dropped, "it is gone, or has another OID since a restore")
			// A marker names no exempt publication, so any of them may have carried it.
			c.Publications = append(c.Publications, exempt...)
			continue
		}
		if last := c.details[len(c.details)-1]; last.After == nil || last.After.Schema != c.Table.Schema || last.After.Name != c.Table.Table {
			c.note(Unknown, "it has been renamed, or another table has its OID since a restore")
		}
		c.current = now.Carrying(c.Table)
		for _, p := range c.current {
			c.Publications = append(c.Publications, p.Name)
		}
	}
	return changes, nil
}

// Feed says which tables a reader is sent. The zero value is a pgoutput slot whose
// publications are not known: Postgres does not record them.
type Feed struct {
	// Everything is for a plugin that ignores publications.
	Everything   bool
	Publications []string
}

func (f Feed) mayRead(publication string) bool {
	if f.Publications == nil {
		return !electricdb.IsPublication(publication)
	}
	return slices.Contains(f.Publications, publication)
}

// Sends reports whether the reader may have been sent rows of the table.
func (f Feed) Sends(c *Change) bool {
	return f.Everything || slices.ContainsFunc(c.Publications, f.mayRead)
}

// sendsUpdates reports whether a restream of the table is sure to reach the reader. If its
// publications are not known, each that it may be reading has to publish updates.
func (f Feed) sendsUpdates(c *Change) bool {
	var with, without bool
	for _, p := range c.current {
		if f.mayRead(p.Name) {
			with, without = with || p.Update, without || !p.Update
		}
	}
	return f.Everything || with && (f.Publications != nil || !without)
}

// seesRepublishing reports whether a Publication marker is for one that the reader may read.
// A marker from an earlier release does not say which it is for.
func (f Feed) seesRepublishing(c *Change) bool {
	for i, detail := range c.details {
		if c.Markers[i].Kind == notify.Publication && (detail.Publications == nil || slices.ContainsFunc(detail.Publications, f.mayRead)) {
			return true
		}
	}
	return false
}
