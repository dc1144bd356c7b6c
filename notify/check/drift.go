package check

import (
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// reportDrift speaks for the replicated tables and columns that the sandbox
// lacks, on which a DROP … IF EXISTS would otherwise pass.
func (r *replay) reportDrift(drift []catalog.Drift) {
	// What a baseline's newer files have dropped or renamed is no drift.
	drift = r.sift(drift, r.plan.early, func(_ *migration, s mention) bool { return s.acts() })
	if len(drift) == 0 {
		return
	}
	var names []string
	for _, absent := range drift {
		names = append(names, spellDrift(absent))
	}
	if len(names) > 5 {
		names = append(names[:5], display.Count(len(names)-5, "other"))
	}
	r.add(r.plan.pending[0].at(0, finding.New(finding.SchemaDrift,
		"the database replicates what the migrations do not create: %s", strings.Join(names, ", "))))

	drift = r.sift(drift, r.plan.merged, func(_ *migration, s mention) bool { return s.mends() })
	r.sift(drift, r.plan.pending, func(m *migration, s mention) bool {
		if s.mends() {
			return true
		}
		if !s.acts() && !s.actsThroughType() {
			return false
		}
		f := finding.New(finding.CouldNotAnalyse, "could not analyse: the database replicates %s, but the migrations do not create it", spellDrift(s.absent))
		f.Table, f.Fix = s.absent.String(), "Start from a dump of the database with --baseline."
		r.add(m.at(s.Line(), f))
		return true
	})
}

func spellDrift(absent catalog.Drift) string {
	table := display.Name(absent.Schema, absent.Table)
	if absent.Column == "" {
		return table
	}
	return "column " + display.Name(absent.Column) + " of " + table
}

// sift holds each statement of the files against the drift, and returns the
// drift that none has settled.
func (r *replay) sift(drift []catalog.Drift, files []*migration, settles func(*migration, mention) bool) []catalog.Drift {
	path := words(r.live.SearchPath)
	for _, m := range files {
		setsPath := strings.Contains(strings.ToLower(m.text), "search_path")
		for _, s := range m.statements() {
			code := insideCode(s.Tokens)
			drift = slices.DeleteFunc(drift, func(absent catalog.Drift) bool {
				visible := setsPath || path.Mentions(absent.Schema) || s.Mentions(absent.Schema) || code.Mentions(absent.Schema)
				return settles(m, mention{s, code, absent, visible})
			})
		}
	}
	return drift
}

// mention is a statement, with the code in it, that may be about something absent.
type mention struct {
	sqltext.Statement
	code   sqltext.Tokens
	absent catalog.Drift
	// visible is whether a name in the statement could be in the absent thing's schema.
	visible bool
}

func (s mention) names(patterns ...string) bool {
	return s.NamesAfter(s.absent.Schema, s.absent.Table, patterns...)
}

func (s mention) alters() bool { return s.names("alter table", "alter table if exists") }

// mends reports whether it adds the column where that is absent.
func (s mention) mends() bool {
	return s.visible && s.absent.Column != "" && s.alters() && s.Has("if not exists") && addedColumn(s.Statement, s.absent.Column) != nil
}

// acts reports whether it may change the absent thing. Any other use of that
// fails in the sandbox, and so needs no warning.
func (s mention) acts() bool {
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

// actsThroughType reports whether it may drop an absent column along with its
// type, or change what the column's values read as.
func (s mention) actsThroughType() bool {
	return slices.ContainsFunc(s.absent.Types, func(spelled string) bool {
		qualified := words(spelled)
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
		code = append(code, words(strings.NewReplacer("$", " ", "'", " ").Replace(token.Text))...)
	}
	return code
}

func words(text string) (tokens sqltext.Tokens) {
	scanner := sqltext.NewScanner(text)
	for token, ok := scanner.Token(); ok; token, ok = scanner.Token() {
		tokens = append(tokens, token)
	}
	return tokens
}
