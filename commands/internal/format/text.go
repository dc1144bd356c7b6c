package format

import (
	"fmt"
	"strings"

	"github.com/shapedrop/shapedrop/commands/internal/render"
	"github.com/shapedrop/shapedrop/notify/check/finding"
)

func text(report finding.Report) string {
	var b strings.Builder
	var failing *finding.Finding
	for _, f := range report.Findings {
		fmt.Fprintf(&b, "%s: %s: %s [%s]\n", visible(location(f.File, f.Line)), f.Severity, visible(f.Message), f.Rule)
		if f.Excerpt != "" {
			fmt.Fprintf(&b, "%6d | %s\n", f.Line, visible(f.Excerpt))
		}
		for _, d := range details(f) {
			fmt.Fprintf(&b, "  %-11s %s\n", d.label+":", visible(d.text))
		}
		b.WriteString("\n")
		if failing == nil && f.Severity == finding.Error && f.Marker != "" {
			failing = &f
		}
	}
	for _, f := range report.Accepted {
		fmt.Fprintf(&b, "%s: accepted: %s [%s]\n  %-11s %s\n\n",
			visible(location(f.File, f.Line)), visible(f.Message), f.Rule, "reason:", visible(f.Reason))
	}
	b.WriteString(visible(summary(report)) + "\n")
	if failing != nil {
		fmt.Fprintf(&b, "To accept a finding, write above its statement: -- shapedrop:allow %s REASON\n", failing.Rule)
	}
	// CI runners read ##[ as a command. Inert would use JSON's escape, which is harder to read.
	return render.Inert(strings.ReplaceAll(b.String(), "##[", `##\[`))
}

// github is the text, after a workflow command that annotates each finding.
func github(report finding.Report) string {
	data := strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	property := strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")
	var b strings.Builder
	for _, f := range report.Findings {
		command := string(f.Severity)
		if f.Severity == finding.Note {
			command = "notice"
		}
		fmt.Fprintf(&b, "::%s file=%s,line=%d,title=shapedrop %s::%s\n",
			command, property.Replace(render.Inert(visible(f.RepoPath))), f.Line, f.Rule, data.Replace(render.Inert(paragraph(f))))
	}
	return b.String() + text(report)
}
