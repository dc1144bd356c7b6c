package check

import (
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/live"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// reportDrift reports the replicated tables and columns that the scratch database
// lacks, and the pending statements that may change them. A DROP … IF EXISTS of one
// would otherwise do nothing here, and pass.
func (r *replayer) reportDrift(drift []live.Drift) {
	// What a baseline's newer files have dropped or renamed is no drift.
	drift = r.removeDrift(drift, r.plan.onlyInBaseline, func(_ *migration, s mention) bool { return s.changes() })
	if len(drift) == 0 {
		return
	}
	var names []string
	for _, absent := range drift {
		names = append(names, driftName(absent))
	}
	if len(names) > 5 {
		names = append(names[:5], display.Count(len(names)-5, "other"))
	}
	r.add(r.plan.pending[0].at(0, newFinding(finding.SchemaDrift,
		"the database replicates what the migrations do not create: %s", strings.Join(names, ", "))))

	drift = r.removeDrift(drift, r.plan.merged, func(_ *migration, s mention) bool { return s.addsColumn() })
	r.removeDrift(drift, r.plan.pending, func(m *migration, s mention) bool {
		if s.addsColumn() {
			return true
		}
		if !s.changes() && !s.changesThroughType() {
			return false
		}
		f := cannotAnalyse("Start from a dump of the database with --baseline.",
			"the database replicates %s, but the migrations do not create it", driftName(s.absent))
		f.Table = s.absent.Schema + "." + s.absent.Table
		r.add(m.at(s.Line(), f))
		return true
	})
}

func driftName(absent live.Drift) string {
	table := display.Name(absent.Schema, absent.Table)
	if absent.Column == "" {
		return table
	}
	return "column " + display.Name(absent.Column) + " of " + table
}

// removeDrift returns the drift that no statement of the files matches. Once one has
// matched an item, later statements are not tried on it.
func (r *replayer) removeDrift(drift []live.Drift, files []*migration, matches func(*migration, mention) bool) []live.Drift {
	path := tokensOf(r.live.SearchPath)
	for _, m := range files {
		setsPath := strings.Contains(strings.ToLower(m.text), "search_path")
		for _, s := range m.statements() {
			code := insideCode(s.Tokens)
			drift = slices.DeleteFunc(drift, func(absent live.Drift) bool {
				visible := setsPath || path.Mentions(absent.Schema) || s.Mentions(absent.Schema) || code.Mentions(absent.Schema)
				return matches(m, mention{s, code, absent, visible})
			})
		}
	}
	return drift
}

// mention is a statement, with the code in it, that may be about something absent.
type mention struct {
	sqltext.Statement
	code   sqltext.Tokens
	absent live.Drift
	// visible is whether a name in the statement could be in the absent thing's schema.
	visible bool
}

func (s mention) names(patterns ...string) bool {
	return s.NamesAfter(s.absent.Schema, s.absent.Table, patterns...)
}

func (s mention) alters() bool { return s.names("alter table", "alter table if exists") }

// addsColumn reports whether it adds the column where that is absent.
func (s mention) addsColumn() bool {
	return s.visible && s.absent.Column != "" && s.alters() && s.Has("if not exists") && addedColumn(s.Statement, s.absent.Column) != nil
}

// changes reports whether it may change the absent thing. Any other use of that
// fails on the scratch database, and so needs no warning.
func (s mention) changes() bool {
	if !s.visible {
		return false
	}
	table, column, code := s.absent.Table, s.absent.Column, s.code
	ddl := code.Mentions("drop") || code.Mentions("alter")
	if column != "" {
		return s.alters() && s.Mentions(column) || ddl && code.Mentions(table) && code.Mentions(column)
	}
	schema := s.Starts("drop schema") || s.Starts("alter schema") && s.Has("rename to")
	return s.alters() || s.names("create table", "create table if not exists") ||
		s.Starts("drop table") && s.names("table|exists|,") || schema && s.Mentions(s.absent.Schema) ||
		ddl && (code.Mentions(table) || code.Mentions("cascade") && code.Mentions("schema") && code.Mentions(s.absent.Schema))
}

// changesThroughType reports whether it may drop an absent column along with its
// type, or change what the column's values read as.
func (s mention) changesThroughType() bool {
	return slices.ContainsFunc(s.absent.Types, func(spelled string) bool {
		qualified := tokensOf(spelled)
		if !qualified[1:].Starts(".") {
			return false
		}
		schema, name := qualified.Name(), qualified[2:].Name()
		return slices.ContainsFunc([]sqltext.Tokens{s.Tokens, s.code}, func(t sqltext.Tokens) bool {
			named := t.NamesAfter(schema, name, "type|domain|exists|,")
			dropped := named || t.Has("drop schema") && t.Mentions(schema) || t.Has("drop extension")
			return dropped && t.Has("drop type|domain|schema|extension") && t.Has("cascade") ||
				named && t.Has("rename value", "add|drop attribute")
		})
	})
}

// insideCode returns the words in the bodies of DO blocks and functions, with
// those of the strings in them.
func insideCode(tokens sqltext.Tokens) (code sqltext.Tokens) {
	for i, token := range tokens {
		if token.Kind != sqltext.String || token.Text[0] != '$' && (i == 0 || !tokens[i-1:].Starts("do|as")) {
			continue
		}
		code = append(code, tokensOf(strings.NewReplacer("$", " ", "'", " ").Replace(token.Text))...)
	}
	return code
}

func tokensOf(text string) (tokens sqltext.Tokens) {
	scanner := sqltext.NewScanner(text)
	for token, ok := scanner.Token(); ok; token, ok = scanner.Token() {
		tokens = append(tokens, token)
	}
	return tokens
}
