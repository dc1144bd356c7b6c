package check

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/reach"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// Electric's publication lists the tables that have a shape at this moment, which no verdict
// may turn on. So check empties it, and asks of every table what would go wrong once it had
// one. That is a warning, since no client may ever ask. A publication that is kept by hand
// lists what somebody chose, and is judged as any other is.

// listsTables finds the publications whose tables some SQL chooses.
var listsTables = regexp.MustCompile(`(?i)\bpublication\s+(\S+)\s+(?:for|add|set|drop)\s+table\b`)

// keptByElectric reports whether Electric itself decides which tables p lists.
func (r *replayer) keptByElectric(p *catalog.Publication) bool {
	if !electricdb.IsPublication(p.Name) || p.AllTables || len(p.Schemas) > 0 || r.live != nil && !r.live.ReaderMayEdit(p.Name) {
		return false
	}
	return !slices.ContainsFunc(r.scripts(r.migrations), func(script string) bool {
		// A dump lists whatever had a shape when it was made.
		return (r.baseline == nil || script != r.baseline.text) && mentions(script, p.Name) &&
			slices.ContainsFunc(listsTables.FindAllStringSubmatch(script, -1), func(match []string) bool { return tokensOf(match[1]).Name() == p.Name })
	})
}

// forgetShapes empties the publications that Electric keeps, in what is known of the real
// database, and in the scratch one, which a dump may have filled.
func (r *replayer) forgetShapes(ctx context.Context) error {
	forget := func(publications []*catalog.Publication) (kept []*catalog.Publication) {
		for _, p := range publications {
			if r.keptByElectric(p) {
				kept, r.shapeless = append(kept, p), append(without(r.shapeless, []string{p.Name}), p.Name)
			}
		}
		return kept
	}
	if r.live != nil {
		for _, p := range forget(r.live.Publications) {
			for oid := range p.Members {
				r.shapes[oid] = append(r.shapes[oid], p.Name)
			}
			p.Members = nil
		}
	}
	if r.baseline == nil || !strings.Contains(r.baseline.text, electricdb.PublicationPrefix) {
		return nil
	}
	scratch, err := catalog.Read(ctx, r.conn, catalog.Tables)
	if err != nil {
		return err
	}
	for _, p := range forget(scratch.Publications) {
		for oid := range p.Members {
			if _, err := r.conn.Exec(ctx, "ALTER PUBLICATION "+pg.Ident(p.Name)+" DROP TABLE ONLY "+scratch.Table(oid).String()); err != nil {
				return err
			}
		}
	}
	return nil
}

// assumeFull gives REPLICA IDENTITY FULL, as a shape would have, to the tables for which a pending
// statement chooses another identity. Without it, that statement might change nothing here. Other
// tables keep their real identity, on which any other publication of them depends.
func (r *replayer) assumeFull(ctx context.Context) error {
	if len(r.shapeless) == 0 {
		return nil
	}
	var lowering []sqltext.Tokens
	for _, m := range r.plan.pending {
		for _, s := range m.statements() {
			if s.Starts("alter table") && s.Has("replica identity default|nothing|using") {
				lowering = append(lowering, s.After("table").Skip("if exists"))
			}
		}
	}
	if len(lowering) == 0 {
		return nil
	}
	scratch, err := catalog.Read(ctx, r.conn, catalog.Tables)
	if err != nil {
		return err
	}
	for _, table := range scratch.Tables {
		if slices.ContainsFunc(lowering, func(name sqltext.Tokens) bool { return name.Names(table.Schema, table.Table) }) {
			if _, err := r.conn.Exec(ctx, "ALTER TABLE "+table.String()+" REPLICA IDENTITY FULL"); err != nil {
				return err
			}
		}
	}
	return nil
}

// shapeHazards finds what would go wrong with a table that has a shape, or gets one.
func (t *trace) shapeHazards(publisher reach.Publisher) (found []effect) {
	add := func(table *catalog.Table, o reach.Obstacle) {
		if table != nil {
			e := publisherEffect(table, o)
			e.Severity = finding.Warning
			found = append(found, e)
		}
	}
	for _, name := range t.shapeless {
		for _, o := range publisher.OnceShaped(name) {
			add(t.now.Named(o.Table), o)
		}
	}
	for _, table := range t.now.Tables {
		if old := t.start.Table(table.OID); old != nil && old.Identity == "f" && table.Identity != "f" && !table.Partitioned &&
			(len(t.shapeless) > 0 || slices.ContainsFunc(t.now.Carrying(table), func(p *catalog.Publication) bool { return electricdb.IsPublication(p.Name) })) {
			add(table, reach.NotFull(table))
		}
	}
	return found
}
