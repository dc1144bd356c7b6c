package check

import (
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
)

// Policy is what a team has decided about findings, beyond the directives in its files.
type Policy struct {
	// Levels gives every finding of a rule one severity. finding.Never turns the rule off.
	Levels map[finding.Rule]finding.Severity
	// IgnoreSchemas and IgnoreTables drop the findings about those tables. A table is
	// spelled "table" or "schema.table", with or without double quotes.
	IgnoreSchemas, IgnoreTables []string
}

// filter returns the findings that the policy keeps, at its levels.
func (p Policy) filter(findings []finding.Finding) (kept []finding.Finding) {
	for _, f := range findings {
		if level, set := p.Levels[f.Rule]; set && !f.Rule.Unchecked() {
			f.Severity = level
		}
		// A deploy that fails does so whichever table it is for.
		if f.Severity != finding.Never && (f.Rule == finding.NotNullWithoutDefault || !p.ignores(f.Table)) {
			kept = append(kept, f)
		}
	}
	return kept
}

func (p Policy) ignores(table string) bool {
	unquoted := func(name string) string { return strings.ReplaceAll(name, `"`, "") }
	table = unquoted(table)
	_, bare, _ := strings.Cut(table, ".")
	return table != "" && (slices.ContainsFunc(p.IgnoreSchemas, func(schema string) bool { return strings.HasPrefix(table, unquoted(schema)+".") }) ||
		slices.ContainsFunc(p.IgnoreTables, func(name string) bool { return unquoted(name) == table || unquoted(name) == bare }))
}
