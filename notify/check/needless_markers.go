package check

import (
	"slices"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// needless recognises a marker that capture writes because the catalog cannot prove
// the change safe, where the statement shows that every copy stays right. It returns
// the findings to report in its place:
//
//	a rewrite that is only a CLUSTER                    a note
//	TRUNCATE of a root that is published as one table   a note
//	attaching a table that the file created empty       none
func needless(part markerPart, at *statement) ([]finding.Finding, bool) {
	note := func(format string) ([]finding.Finding, bool) {
		f := newFinding(finding.TableMarked, format, part.name())
		f.Table, f.Marker = part.Table, part.Marker
		return []finding.Finding{f}, true
	}
	switch {
	case at.Starts("cluster") && part.rewritten() != 0:
		return note("CLUSTER changes no row of %s, but up marks the table if it has no old row to show that")
	case part.child.Event == "truncated" && truncatesRoot(at.Statement, part.change.Before):
		return note("truncating %s is streamed, but up marks a root that is published as one all the same")
	case part.child.Event == "attached" && attachesEmpty(at, part.child):
		// Only the scratch database marks this, since it takes every table to hold rows.
		return nil, true
	}
	return nil, false
}

func truncatesRoot(s sqltext.Statement, table *notify.Table) bool {
	return table != nil && len(table.Parents) == 0 && s.Starts("truncate") &&
		s.NamesAfter(table.Schema, table.Name, "truncate|table|,")
}

// truncatesAgain finds a statement that may have truncated a partition by itself
// after first truncated the root. One transaction's TRUNCATEs share a relfilenode,
// so no observation can tell them apart.
func (t *trace) truncatesAgain(part markerPart, first *statement) []occurrence {
	if part.child.Event != "truncated" || !truncatesRoot(first.Statement, part.change.Before) {
		return nil
	}
	for s := t.last; s != nil && s != first; s = s.previous {
		below := s.Mentions(part.child.Table) || slices.ContainsFunc(t.parts, func(other markerPart) bool {
			return other.child == part.child && other.table != part.table && other.change.Before != nil && s.Mentions(other.change.Before.Name)
		})
		if s.Starts("truncate") && below || callsCode(s.Statement) {
			return []occurrence{{statement: s}}
		}
	}
	return nil
}

// attachesEmpty reports whether the file created the child that the statement
// attaches, and has since run nothing that could put a row in it.
func attachesEmpty(at *statement, child notify.Child) bool {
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
