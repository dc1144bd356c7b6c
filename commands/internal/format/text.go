package format

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/commands/internal/render"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/display"
)

// noteLimit is how many lines of notes are listed. More would bury the errors.
const noteLimit = 10

// text lists the findings by file and table, then the advice that several of them
// share, then a summary. Each finding's line is in the form that compilers use, which
// terminals and editors can follow.
func text(report finding.Report, options Options) string {
	shown := slices.Concat(report.Findings, report.Accepted)
	notes := ofSeverity(report, finding.Note)
	if options.Verbose || len(slices.Concat(arrange(notes)...)) <= noteLimit {
		notes = nil
	} else {
		shown = slices.DeleteFunc(shown, func(f finding.Finding) bool { return f.Severity == finding.Note && f.Reason == "" })
	}
	groups := arrange(shown)

	p := &page{color: options.Color, holders: map[advice][]*entry{}}
	entries := worstEntriesFirst(groups)
	for _, e := range entries {
		for _, d := range e.details() {
			if d.label == labelDownstream || d.label == labelFix {
				p.holders[advice{e.Rule, d}] = append(p.holders[advice{e.Rule, d}], e)
			}
		}
	}
	for i, group := range groups {
		p.group(group)
		if file := group[0].File; file == "" || i+1 == len(groups) || groups[i+1][0].File != file {
			p.line("")
		}
	}
	for _, ofRule := range groupBy(entries, func(e *entry) finding.Rule { return e.Rule }) {
		p.sharedAdvice(ofRule)
	}
	p.countNotes(notes)
	for _, s := range nextSteps(report) {
		p.line("%s: %s", s.label, s.text)
	}
	p.line("%s", p.paint(bold, summary(report)))
	// CI runners read ##[ as a command. Inert would use JSON's escape, which is harder to read.
	return render.Inert(strings.ReplaceAll(p.String(), "##[", `##\[`))
}

// advice is what a rule says happens downstream, or a fix that it offers.
type advice struct {
	rule finding.Rule
	detail
}

// page is the text being written.
type page struct {
	strings.Builder
	color bool
	// holders are the entries that each piece of advice is for. If there is one, the
	// advice stands under it. Otherwise it is said once, after all the findings.
	holders map[advice][]*entry
}

// The parameters of a terminal's escape code for each style.
const (
	bold  = "1"
	faint = "2"
)

var labelStyles = map[string]string{"error": "1;31", "warning": "1;33", "note": "1;36", "accepted": "1;32"}

// paint makes text visible, and gives it a style if the page has colour.
func (p *page) paint(style, text string) string {
	if !p.color {
		return visible(text)
	}
	return "\x1b[" + style + "m" + visible(text) + "\x1b[0m"
}

func (p *page) line(format string, args ...any) { fmt.Fprintf(p, format+"\n", args...) }

func (p *page) detail(d detail) { p.line("  %-11s %s", d.label+":", visible(d.text)) }

func (p *page) group(entries []*entry) {
	if table := entries[0].Table; table != "" {
		p.line("%s", p.paint(bold, "── "+table))
	}
	var reached []detail
	for i, e := range entries {
		var place string
		if e.File != "" {
			place = p.paint(faint, location(e.File, e.Line)+":") + " "
		}
		p.line("%s%s: %s %s", place, p.paint(labelStyles[e.label()], e.label()), visible(e.message()), p.paint(faint, "["+string(e.Rule)+"]"))
		if e.Excerpt != "" && e.Reason == "" && (i == 0 || entries[i-1].Line != e.Line) {
			p.line("%s %s", p.paint(faint, fmt.Sprintf("%6d |", e.Line)), visible(e.Excerpt))
		}
		for _, d := range e.details() {
			if len(p.holders[advice{e.Rule, d}]) > 1 || slices.Contains(reached, d) {
				continue
			}
			p.detail(d)
			if d.label == labelReaches {
				reached = append(reached, d)
			}
		}
	}
}

// sharedAdvice says what several entries of one rule have in common. Where that does
// not hold for them all, it names those that it is for.
func (p *page) sharedAdvice(entries []*entry) {
	entries = slices.DeleteFunc(entries, func(e *entry) bool { return e.Reason != "" })
	var shared []detail
	for _, e := range entries {
		shared = append(shared, slices.DeleteFunc(e.details(), func(d detail) bool { return len(p.holders[advice{e.Rule, d}]) < 2 })...)
	}
	if len(shared) == 0 {
		return
	}
	rule := entries[0].Rule
	p.line("%s", p.paint(bold, ruleTitle(rule)))
	for _, d := range byLabel(distinct(shared)) {
		if holders := p.holders[advice{rule, d}]; len(holders) < len(entries) {
			var names []string
			for _, e := range holders {
				names = append(names, cmp.Or(e.Table, location(e.File, e.Line), "no table"))
			}
			d.text += " (for " + strings.Join(distinct(names), ", ") + ")"
		}
		p.detail(d)
	}
	p.line("")
}

func (p *page) countNotes(notes []finding.Finding) {
	if len(notes) == 0 {
		return
	}
	p.line("%s are not shown. To list them, pass --verbose.", p.paint(labelStyles["note"], display.Count(len(notes), "note")))
	for _, ofRule := range groupBy(notes, func(f finding.Finding) finding.Rule { return f.Rule }) {
		p.line("%6d  %s", len(ofRule), ruleTitle(ofRule[0].Rule))
	}
	p.line("")
}

func ruleTitle(rule finding.Rule) string {
	about, _ := rule.About()
	return fmt.Sprintf("[%s] %s", rule, about.Summary)
}
