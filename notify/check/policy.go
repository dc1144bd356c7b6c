package check

import (
	"encoding/json"
	"slices"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/sql"
)

// Policy is what a team has decided about findings, beyond the directives in its files.
type Policy struct {
	// Levels gives every finding of a rule one severity. finding.Never turns the rule off.
	Levels map[finding.Rule]finding.Severity
	// Ignore drops the findings about those tables, as the rules of the real database do.
	Ignore []sql.IgnoreRule
}

// filter returns the findings that the policy keeps, at its levels.
func (a *analysis) filter(findings []finding.Finding) (kept []finding.Finding) {
	rules := a.ignoreRules()
	for _, f := range findings {
		if level, set := a.Levels[f.Rule]; set && !f.Rule.Unchecked() {
			f.Severity = level
		}
		// A deploy that fails does so whichever table it is for.
		if f.Severity != finding.Never && (f.Rule == finding.NotNullWithoutDefault || !ignores(rules, f.Table)) {
			kept = append(kept, f)
		}
	}
	return kept
}

// ignoreRules returns those that the deploy will have.
func (a *analysis) ignoreRules() (rules []sql.IgnoreRule) {
	if a.live != nil && a.live.Ignored != nil {
		// Postgres wrote this JSON. A rule that is lost here only leaves more findings.
		_ = json.Unmarshal([]byte(*a.live.Ignored), &rules)
	}
	return append(rules, a.Ignore...)
}

// ignores takes a finding's "schema.table", which has no quotes, so any dot may be the one between them.
func ignores(rules []sql.IgnoreRule, table string) bool {
	for i, char := range table {
		if char == '.' && slices.ContainsFunc(rules, func(rule sql.IgnoreRule) bool { return rule.Covers(table[:i], table[i+1:]) }) {
			return true
		}
	}
	return false
}
