package check

import (
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

const directive = "shapedrop:allow"

// allow is one rule of one directive.
type allow struct {
	file   *migration
	line   int
	rule   finding.Rule
	reason string
	// It covers the lines from first to last, which may be none.
	first, last int
	used        bool
}

// allows reads the file's directives, and reports those that are malformed.
func (m *migration) allows() (allows []*allow, invalid []finding.Finding) {
	if !strings.Contains(m.text, directive) {
		return nil, nil
	}
	statements := m.statements()
	for _, comment := range m.comments() {
		fields := strings.Fields(comment.Text)
		// A file with both halves has one header, which the up half reads.
		if len(fields) == 0 || !strings.HasPrefix(fields[0], directive) || m.sharesFile && comment.Line <= m.Header {
			continue
		}
		refuse := func(format string, args ...any) {
			invalid = append(invalid, m.at(comment.Line, newFinding(finding.AllowInvalid, format, args...)))
		}
		if fields[0] != directive || len(fields) < 2 {
			refuse("the directive names no rule")
			continue
		}
		first, last := m.scope(comment.Line, statements)
		for name := range strings.SplitSeq(fields[1], ",") {
			rule := finding.Rule(name)
			switch _, exists := rule.About(); {
			case !exists:
				refuse("there is no rule %q", name)
			case !m.canAllow(rule):
				refuse("%s cannot be accepted", rule)
			case len(fields) < 3:
				refuse("the directive gives no reason for accepting %s", rule)
			default:
				allows = append(allows, &allow{file: m, line: comment.Line, rule: rule,
					reason: strings.Join(fields[2:], " "), first: first, last: last})
			}
		}
	}
	return allows, invalid
}

// canAllow is false where accepting a finding would pass SQL that never ran. A
// program is never run, so there the author may vouch for it.
func (m *migration) canAllow(rule finding.Rule) bool {
	return rule.Acceptable() || rule == finding.CouldNotAnalyse && m.isProgram()
}

// comments returns the line comments of this half, without their -- or //.
func (m *migration) comments() (comments []sqltext.Token) {
	if m.isProgram() {
		for i, line := range m.lines {
			if text, ok := strings.CutPrefix(strings.TrimSpace(line), "//"); ok {
				comments = append(comments, sqltext.Token{Text: text, Line: i + 1})
			}
		}
		return comments
	}
	for _, token := range tokensOf(m.SQL) {
		if text, ok := strings.CutPrefix(token.Text, "--"); ok && token.Kind == sqltext.Comment {
			comments = append(comments, sqltext.Token{Text: text, Line: token.Line})
		}
	}
	return comments
}

// scope returns the lines that a directive covers. In the header, that is the whole file.
// Elsewhere it is the statement that the directive is in or beside, or else the next one.
func (m *migration) scope(line int, statements []sqltext.Statement) (first, last int) {
	if line <= m.Header {
		return 1, len(m.lines)
	}
	for _, statement := range statements {
		if statement.EndLine() >= line {
			return statement.Line(), statement.EndLine()
		}
	}
	return 0, 0
}

// applyDirectives moves the findings that directives cover into the report's Accepted,
// and reports the directives that are malformed or unused.
func (a *analysis) applyDirectives() {
	var invalid []finding.Finding
	for _, m := range slices.Concat(a.migrations, a.downs()) {
		if slices.Contains(a.plan.pending, m) || m.isProgram() || m.isDown {
			allows, malformed := m.allows()
			a.allows, invalid = append(a.allows, allows...), append(invalid, malformed...)
		}
	}
	findings := a.report.Findings
	a.report.Findings = nil
	for _, f := range findings {
		// These two are about the file, so a directive anywhere in it will do.
		anywhere := f.Rule == finding.MigrationEdited || f.Rule == finding.OutOfOrder
		for _, allow := range a.allows {
			if allow.rule == f.Rule && allow.file.path == f.File && (anywhere || allow.first <= f.Line && f.Line <= allow.last) {
				allow.used, f.Reason = true, allow.reason
			}
		}
		if f.Reason == "" {
			a.add(f)
		} else {
			a.report.Accepted = append(a.report.Accepted, f)
		}
	}
	a.add(invalid...)
	for _, allow := range a.allows {
		if !allow.used && allow.file.analysed && a.couldFind(allow.rule) {
			a.add(allow.file.at(allow.line, newFinding(finding.AllowUnused, "no %s finding is here to accept", allow.rule)))
		}
	}
}

// couldFind is false for a rule that this run was not given the means to apply,
// so that a directive which CI needs is not reported as unused on a laptop.
func (a *analysis) couldFind(rule finding.Rule) bool {
	if needsSubscriber(rule) {
		return len(a.subscribers) > 0
	}
	switch rule {
	case finding.NoReplicaIdentity, finding.TableUnpublished, finding.PublicationDropped, finding.PublicationChanged,
		finding.ChildColumnsDiffer, finding.SchemaDrift, finding.ReplicaIdentityNarrower, finding.ReplicaIdentityIncomparable,
		finding.ChildUnpublished, finding.MissingGrant, finding.RowSecurity, finding.NotNullWithoutDefault:
		return a.live != nil && a.report.Complete()
	case finding.OutOfOrder, finding.MigrationEdited:
		return false
	}
	return true
}
