package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// explainer reports one file's markers against the statements that caused them.
type explainer struct {
	conn  *pgx.Conn
	parts []markerPart
	by    *attribution
	// last is the file's last statement.
	last *statement
}

// explain returns the findings for a part, each on its line.
func (e explainer) explain(ctx context.Context, part markerPart) (all []finding.Finding, err error) {
	seen := e.by.seen[part.key]
	// A table also gets a new relfilenode without a rewrite, and has none once dropped.
	causes := slices.DeleteFunc(slices.Clone(seen), func(at occurrence) bool {
		return at.state == "" || at.Starts("truncate|cluster|vacuum")
	})
	if len(causes) == 0 {
		causes = append(slices.Clone(seen[:1]), e.truncatesAgain(part, seen[0].statement)...)
	}
	for _, at := range causes {
		found, err := e.explainAt(ctx, part, at.statement)
		if err != nil {
			return nil, err
		}
		for _, f := range found {
			all = append(all, at.locate(f))
		}
	}
	return all, nil
}

// explainAt returns the finding for what one statement did, and any that follow
// from how it did that.
func (e explainer) explainAt(ctx context.Context, part markerPart, at *statement) ([]finding.Finding, error) {
	if found, ok := needless(part, at); ok {
		return found, nil
	}
	f := part.Finding
	if f.Rule == finding.TableRewritten {
		f.Message += ": " + e.whyRewritten(part, at)
	}
	var how string
	if f.Via, how = e.via(part, at.Statement); how != "" {
		f.Message += " (" + how + ")"
	}
	found := []finding.Finding{f}
	follows := func(also finding.Finding) {
		also.Table = f.Table
		found = append(found, also)
	}
	if part.added != nil {
		function, err := e.mutable(ctx, defaultCalls(addedColumn(at.Statement, part.added.Name)))
		if err != nil {
			return nil, err
		}
		if function != "" {
			follows(newFinding(finding.VolatileDefault, "new column %s of %s takes its default from %s()",
				display.Name(part.added.Name), part.name(), display.Name(function)))
		}
	}
	if at.committedUnmarked && f.Severity == finding.Error {
		follows(newFinding(finding.OutsideTransaction, "the change to %s commits before its marker is written", part.name()))
	}
	return found, nil
}

// mutable returns one of the functions whose result can differ between servers.
// With overloads, all must: date_trunc and the like depend only on their input.
func (e explainer) mutable(ctx context.Context, functions []string) (name string, err error) {
	if len(functions) == 0 {
		return "", nil
	}
	err = e.conn.QueryRow(ctx, `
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
func (e explainer) via(part markerPart, s sqltext.Statement) (via, how string) {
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
		i := slices.IndexFunc(e.parts, func(other markerPart) bool { return other.table == queue[0] && other.change.Before != nil })
		if i < 0 {
			continue
		}
		parent := e.parts[i]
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
func (e explainer) whyRewritten(part markerPart, at *statement) string {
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
	for _, other := range e.parts {
		if other.table != part.table || other.added == nil || e.by.first(other.key) != at {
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
