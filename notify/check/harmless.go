package check

import (
	"slices"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// unproven is capture's reason for new storage with no column touched.
const unproven = "new storage that could not be shown harmless"

// harmless recognises what capture marks for want of proof, and the statement
// shows to leave every copy right. It returns the findings that stand instead.
func (c causes) harmless(part marked, at *place) ([]finding.Finding, bool) {
	note := func(format string) ([]finding.Finding, bool) {
		f := finding.New(finding.TableMarked, format, part.name())
		f.Table, f.Marker = part.Table, part.Marker
		return []finding.Finding{f}, true
	}
	switch {
	case at.Starts("cluster") && slices.ContainsFunc(c.parts, func(own marked) bool {
		return own.table == part.rewritten() && own.change.Reason == unproven
	}):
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

// truncatesAgain finds a statement that may have truncated a partition by itself
// after first had done so harmlessly. One transaction's TRUNCATEs share a file,
// so no look can tell them apart.
func (c causes) truncatesAgain(part marked, first *place) []occurrence {
	if part.child.Event != "truncated" || !truncatesRoot(first.Statement, part.change.Before) {
		return nil
	}
	for s := c.last; s != nil && s != first; s = s.previous {
		below := s.Mentions(part.child.Table) || slices.ContainsFunc(c.parts, func(other marked) bool {
			return other.child == part.child && other.table != part.table && other.change.Before != nil && s.Mentions(other.change.Before.Name)
		})
		if s.Starts("truncate") && below || callsCode(s.Statement) {
			return []occurrence{{place: s}}
		}
	}
	return nil
}

// attachesEmpty reports whether the file created the child that the statement
// attaches, and has since run nothing that could put a row in it.
func attachesEmpty(at *place, child notify.Child) bool {
	attached := at.After("attach partition")
	if at.Has("inherit") {
		attached = at.After("alter table")
	}
	if !at.Starts("alter table") || !attached.Names(child.Schema, child.Table) {
		return false
	}
	for s := at.previous; s != nil; s = s.previous {
		created := s.After("create table")
		switch {
		case s.Starts("create table") && created.Names(child.Schema, child.Table):
			// A bare name may have been created in another schema than the one attached from.
			return !s.Has("as") && (created[1:].Starts(".") || !attached[1:].Starts("."))
		case s.Starts("create table") && !s.Has("as"):
		case s.Starts("alter table") && (!s.Mentions(child.Table) || !s.Has("attach|inherit|rename", "set schema")):
		case s.Starts("create index", "create unique index", "comment|grant|revoke|lock"):
		case s.Starts("set|reset") && !s.Has("search_path|schema|all"):
		default:
			return false
		}
	}
	return false
}
