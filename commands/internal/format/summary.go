package format

import (
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/display"
)

// commandTool is the Tool of a report on another program, whose files check never sees.
const commandTool = "command"

func ofSeverity(report finding.Report, severity finding.Severity) []finding.Finding {
	return slices.DeleteFunc(slices.Clone(report.Findings), func(f finding.Finding) bool { return f.Severity != severity })
}

func summary(report finding.Report) string {
	var counts []string
	for _, severity := range []finding.Severity{finding.Error, finding.Warning, finding.Note} {
		if n := len(ofSeverity(report, severity)); n > 0 {
			counts = append(counts, display.Count(n, string(severity)))
		}
	}
	if len(counts) == 0 {
		counts = append(counts, "no findings")
	}
	if n := len(report.Accepted); n > 0 {
		counts = append(counts, fmt.Sprintf("%d accepted", n))
	}
	checked := "The command's migrations"
	if report.Tool != commandTool {
		checked = display.Count(len(report.Pending), strings.TrimSpace("pending "+report.Tool)+" migration")
	}
	line := fmt.Sprintf("%s (%s): %s.", checked, report.Basis, strings.Join(counts, ", "))
	if !report.Complete() {
		line += " The analysis is incomplete."
	}
	return line
}

// nextSteps says what to type about the worst finding, unless all are notes. The texts
// hold nothing of the user's, so they need no escaping and can be pasted.
func nextSteps(report finding.Report) []detail {
	serious := slices.Concat(ofSeverity(report, finding.Error), ofSeverity(report, finding.Warning))
	if len(serious) == 0 {
		return nil
	}
	steps := []detail{{"To learn more of a rule, run", "shapedrop explain " + string(serious[0].Rule)}}
	i := slices.IndexFunc(serious, func(f finding.Finding) bool { return Directive(f.Rule) != "" })
	switch {
	case i < 0:
		return steps
	case serious[i].File != "":
		return append(steps, detail{"To accept a finding, write above its statement", Directive(serious[i].Rule)})
	}
	steps = append(steps, detail{"To lower a rule's level, pass", "--rule " + string(serious[i].Rule) + "=note"})
	if serious[i].Table != "" {
		steps = append(steps, detail{"To leave a table out, pass", "--ignore-table SCHEMA.TABLE"})
	}
	return steps
}

// Directive returns the SQL comment that accepts a finding of rule, or "" if none can.
func Directive(rule finding.Rule) string {
	if !rule.Acceptable() {
		return ""
	}
	return "-- shapedrop:allow " + string(rule) + " REASON"
}
