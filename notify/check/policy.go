package check

import (
	"fmt"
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

// SetLevel reads a setting of the form RULE=LEVEL.
func (p *Policy) SetLevel(setting string) error {
	name, text, _ := strings.Cut(setting, "=")
	rule := finding.Rule(strings.TrimSpace(name))
	if _, exists := rule.About(); !exists {
		return fmt.Errorf("there is no rule %q: shapedrop explain lists them", rule)
	} else if rule == finding.CouldNotAnalyse || rule == finding.MigrationFailed {
		return fmt.Errorf("%s cannot be changed, since it means that a migration was not checked", rule)
	}
	level, err := finding.ParseSeverity(strings.Replace(strings.TrimSpace(text), "off", string(finding.Never), 1))
	if err != nil {
		return fmt.Errorf("write %s=LEVEL, with note, warning, error or off", rule)
	}
	if p.Levels == nil {
		p.Levels = map[finding.Rule]finding.Severity{}
	}
	p.Levels[rule] = level
	return nil
}

// filter returns the findings that the policy keeps, at its levels.
func (p Policy) filter(findings []finding.Finding) (kept []finding.Finding) {
	for _, f := range findings {
		if level, set := p.Levels[f.Rule]; set {
			f.Severity = level
		}
		// A migration that fails does so whichever table it is about.
		if f.Rule == finding.MigrationFailed || f.Severity != finding.Never && !p.ignores(f.Table) {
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
