package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// causes returns the statements that a part of a marker is reported against.
func (t *trace) causes(part markerPart) []occurrence {
	seen := t.markersBy.seen[part.key]
	// A table also gets a new relfilenode without a rewrite, and has none once dropped.
	causes := slices.DeleteFunc(slices.Clone(seen), func(at occurrence) bool {
		return at.state == "" || at.Starts("truncate|cluster|vacuum")
	})
	if len(causes) == 0 {
		return slices.Concat(seen[:1], t.truncatesAgain(part, seen[0].statement))
	}
	return causes
}

// explain returns the finding for what one statement did, and any that follow
// from how it did that.
func (t *trace) explain(ctx context.Context, part markerPart, at *statement) ([]finding.Finding, error) {
	if found, ok := needless(part, at); ok {
		return found, nil
	}
	f := t.weigh(part)
	if f.Rule == finding.TableRewritten {
		f.Message += ": " + t.whyRewritten(part, at)
	}
	var how string
	if f.Via, how = t.via(part, at.Statement); how != "" {
		f.Message += " (" + how + ")"
	}
	found := []finding.Finding{f}
	follows := func(also finding.Finding) {
		also.Table = f.Table
		found = append(found, also)
	}
	if part.added != nil {
		function, err := t.mutable(ctx, defaultCalls(addedColumn(at.Statement, part.added.Name)))
		if err != nil {
			return nil, err
		}
		if function != "" {
			follows(newFinding(finding.VolatileDefault, "new column %s of %s takes its default from %s()",
				display.Name(part.added.Name), part.name(), display.Name(function)))
		}
	}
	// Under exec every change does, whatever its file says.
	if t.tool.Native && at.committedUnmarked && f.Severity == finding.Error {
		follows(newFinding(finding.OutsideTransaction, "the change to %s commits before its marker is written", part.name()))
	}
	return found, nil
}

// mutable returns one of the functions whose result can differ between servers.
// With overloads, all must: date_trunc and the like depend only on their input.
func (t *trace) mutable(ctx context.Context, functions []string) (name string, err error) {
	if len(functions) == 0 {
		return "", nil
	}
	err = t.conn.QueryRow(ctx, `
		SELECT coalesce(min(proname::text), '') FROM (
			SELECT proname FROM pg_proc WHERE proname = ANY ($1::name[]) GROUP BY proname
			HAVING bool_and(provolatile = 'v' OR provolatile = 's' AND (pronargs = 0 OR oid >= 16384))) p`,
		functions).Scan(&name)
	return name, err
}

func (m markerPart) name() string {
	if m.change.Before == nil {
		return m.Table
	}
	return display.Name(m.change.Before.Schema, m.change.Before.Name)
}

// via says how a statement reached a table that it does not name.
func (t *trace) via(part markerPart, s sqltext.Statement) (via, how string) {
	named := func(table *notify.Table) bool { return table != nil && s.Mentions(table.Name) }
	relation := func(parent *notify.Table) string {
		if parent.Partitioned {
			return "partitioning"
		}
		return "inheritance"
	}
	before := part.change.Before
	if before == nil || named(before) || named(part.change.After) || part.Rule == finding.TableMarked {
		return "", ""
	}
	if part.Rule == finding.ChildrenChanged {
		// The message already names the child.
		return relation(before), ""
	}
	for queue := slices.Clone(before.Parents); len(queue) > 0; queue = queue[1:] {
		i := slices.IndexFunc(t.parts, func(other markerPart) bool { return other.table == queue[0] && other.change.Before != nil })
		if i < 0 {
			continue
		}
		parent := t.parts[i]
		if named(parent.change.Before) || named(parent.change.After) {
			via = relation(parent.change.Before)
			return via, fmt.Sprintf("reached by %s, through %s", via, parent.name())
		}
		queue = append(queue, parent.change.Before.Parents...)
	}
	switch {
	case s.Has("cascade"):
		return "cascade", "reached by CASCADE"
	case runsCode(s):
		return "code", "done by code that this statement runs"
	}
	return "", ""
}

// whyRewritten gives the clauses of the statement that rewrite a table, and the new
// columns that do. Failing those, it gives the marker's own reason.
func (t *trace) whyRewritten(part markerPart, at *statement) string {
	var reasons []string
	s := at.Statement
	for _, clause := range s.Clauses() {
		if !s.Starts("alter table") {
			break
		}
		column := clause.Skip("alter table").After("alter").Skip("column")
		switch name := display.Name(column.Name()); {
		case column.Has("type") && column.Has("using"):
			reasons = append(reasons, "USING computes new values for column "+name)
		case column.Has("type") && !column[1:].Starts("set|drop default|not"):
			reasons = append(reasons, "column "+name+" is converted to its new type")
		case column.Has("set expression"):
			reasons = append(reasons, "generated column "+name+" is computed again")
		case clause.Has("set access method"):
			reasons = append(reasons, "its access method changes")
		case clause.Has("set logged|unlogged"):
			reasons = append(reasons, "its persistence changes")
		}
	}
	for _, other := range t.parts {
		if other.table != part.table || other.added == nil || t.markersBy.first(other.key) != at {
			continue
		}
		name := display.Name(other.added.Name)
		if calls := defaultCalls(addedColumn(s, other.added.Name)); other.added.Generated {
			reasons = append(reasons, "new generated column "+name+" is computed for every row")
		} else if slices.ContainsFunc(calls, func(call string) bool { return call != "now" }) {
			reasons = append(reasons, "the volatile default of new column "+name+" is computed for every row")
		}
	}
	return cmp.Or(strings.Join(reasons, ", and "), part.change.Reason, "it has new storage")
}
