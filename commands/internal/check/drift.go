package check

import (
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/commands/internal/check/catalog"
	"github.com/shapedrop/shapedrop/commands/internal/check/finding"
	"github.com/shapedrop/shapedrop/commands/internal/check/sqltext"
	"github.com/shapedrop/shapedrop/commands/internal/render"
)

// reportDrift speaks for the replicated tables and columns that the sandbox
// lacks, on which a DROP … IF EXISTS would otherwise pass.
func (r *replay) reportDrift(drift []catalog.Drift) {
	if len(drift) == 0 {
		return
	}
	var names []string
	for _, absent := range drift {
		names = append(names, spellDrift(absent))
	}
	if len(names) > 5 {
		names = append(names[:5], render.Count(len(names)-5, "other"))
	}
	r.add(r.plan.pending[0].at(0, finding.New(finding.SchemaDrift,
		"the database replicates what the migrations do not create: %s", strings.Join(names, ", "))))

	drift = slices.Clone(drift)
	for _, m := range r.plan.pending {
		for _, s := range m.statements() {
			code := insideCode(s.Tokens)
			drift = slices.DeleteFunc(drift, func(absent catalog.Drift) bool {
				if addsIfAbsent(s, absent) {
					return true
				}
				if !concerns(s, code, absent) {
					return false
				}
				f := finding.New(finding.CouldNotAnalyse, "could not analyse: the database replicates %s, but the migrations do not create it", spellDrift(absent))
				f.Table, f.Fix = absent.String(), "Start from a dump of the database with --baseline."
				r.add(m.at(s.Line(), f))
				return true
			})
		}
	}
}

func spellDrift(absent catalog.Drift) string {
	table := render.Name(absent.Schema, absent.Table)
	if absent.Column == "" {
		return table
	}
	return "column " + render.Name(absent.Column) + " of " + table
}

// addsIfAbsent reports whether the statement brings the sandbox into line.
func addsIfAbsent(s sqltext.Statement, absent catalog.Drift) bool {
	return absent.Column != "" && s.NamesAfter(absent.Schema, absent.Table, "alter table", "alter table if exists") &&
		s.Has("if not exists") && addedColumn(s, absent.Column) != nil
}

// concerns reports whether a statement, which holds code, may act on what is absent.
func concerns(s sqltext.Statement, code sqltext.Tokens, absent catalog.Drift) bool {
	if (s.Starts("drop schema") || s.Starts("alter schema") && s.Has("rename to")) && s.Mentions(absent.Schema) {
		return absent.Column == ""
	}
	mentions := func(name string) bool { return s.Mentions(name) || code.Mentions(name) }
	if !mentions(absent.Table) || absent.Column != "" && !mentions(absent.Column) {
		return false
	}
	// Here the name is more often a column's, unless a word before it says otherwise.
	if s.Starts("alter|create table", "create index", "create unique index", "insert|update|delete|comment") {
		return s.NamesAfter(absent.Schema, absent.Table, "table|on|into|update|from|join|references|like|partition|of|inherit|to",
			"table if exists", "table if not exists", "inherits (")
	}
	return true
}

// insideCode returns the words in the bodies of DO blocks and functions, with
// those of the strings in them.
func insideCode(tokens sqltext.Tokens) (words sqltext.Tokens) {
	for i, token := range tokens {
		if token.Kind != sqltext.String || token.Text[0] != '$' && (i == 0 || !tokens[i-1:].Starts("do|as")) {
			continue
		}
		scanner := sqltext.NewScanner(strings.NewReplacer("$", " ", "'", " ").Replace(token.Text))
		for word, ok := scanner.Token(); ok; word, ok = scanner.Token() {
			words = append(words, word)
		}
	}
	return words
}
