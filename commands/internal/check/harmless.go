package check

import (
	"github.com/shapedrop/shapedrop/commands/internal/check/finding"
	"github.com/shapedrop/shapedrop/commands/internal/check/sqltext"
	"github.com/shapedrop/shapedrop/notify"
)

// unproven is capture's reason for new storage with no column touched.
const unproven = "new storage that could not be shown harmless"

// harmless recognises what capture marks for want of proof, and the statement
// shows to leave every copy right. It returns the findings that stand instead.
func harmless(part marked, at *place) ([]finding.Finding, bool) {
	note := func(format string) ([]finding.Finding, bool) {
		f := finding.New(finding.TableMarked, format, part.name())
		f.Table, f.Marker = part.Table, part.Marker
		return []finding.Finding{f}, true
	}
	switch {
	case part.Rule == finding.TableRewritten && at.Starts("cluster") && part.change.Reason == unproven:
		return note("CLUSTER changes no row of %s, but up marks the table if it has no old row to show that")
	case part.child.Event == "truncated" && truncatesRoot(at.Statement, part.change.Before):
		return note("truncating %s is streamed, but up marks a root that is published as one all the same")
	case part.child.Event == "attached" && attachesEmpty(at, part.child):
		// Only the sandbox marks this, by taking every table to hold rows.
		return nil, true
	}
	return nil, false
}

func truncatesRoot(s sqltext.Statement, table *notify.Table) bool {
	return table != nil && len(table.Parents) == 0 && s.Starts("truncate") &&
		s.NamesAfter(table.Schema, table.Name, "truncate|table|,")
}

// attachesEmpty reports whether the file created the child that the statement
// attaches, and has since run nothing that could put a row in it.
func attachesEmpty(at *place, child notify.Child) bool {
	attached := at.After("attach partition")
	if !at.Starts("alter table") || !attached.Names(child.Schema, child.Table) {
		return false
	}
	for s := at.previous; s != nil; s = s.previous {
		created := s.After("create table")
		switch {
		case s.Starts("create table") && created.Names(child.Schema, child.Table):
			return !s.Has("as") && created[1:].Starts(".") == attached[1:].Starts(".")
		case s.Starts("create table") && !s.Has("as"):
		case s.Starts("alter table") && (!s.Mentions(child.Table) || !s.Has("attach|inherit|rename", "set schema")):
		case s.Starts("create index", "create unique index", "comment|grant|revoke"):
		default:
			return false
		}
	}
	return false
}
