// Package format prints a check's report. Names and source lines come from the
// pull request under review, so every format keeps them as inert text.
//
//	format.go    choosing a format, JSON, and the wording that formats share
//	text.go      text, and GitHub's annotations
//	markdown.go  a comment or a job summary
//	sarif.go     code scanning
package format

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/commands/internal/render"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/display"
)

// Format turns a report into the whole of an output.
type Format func(finding.Report) string

// Named returns the format that a flag names.
func Named(name string) (Format, error) {
	formats := map[string]Format{"text": text, "json": asJSON, "sarif": sarif, "github": github, "markdown": markdown}
	if format, ok := formats[name]; ok {
		return format, nil
	}
	return nil, fmt.Errorf("%q is not a format: use text, json, sarif, github or markdown", name)
}

func asJSON(report finding.Report) string {
	// Lists are never null, so that jq can iterate over them.
	report.Findings = append([]finding.Finding{}, report.Findings...)
	report.Accepted = append([]finding.Finding{}, report.Accepted...)
	report.Pending = append([]string{}, report.Pending...)
	return encode(report)
}

func encode(value any) string {
	// Strings, integers and lists of them always encode.
	encoded, _ := json.MarshalIndent(value, "", "  ")
	return render.Inert(string(encoded)) + "\n"
}

// detail is one labelled line under a finding's message.
type detail struct{ label, text string }

func details(f finding.Finding) []detail {
	lines := []detail{{"downstream", f.Downstream}}
	if f.Reach != nil {
		lines = append(lines, detail{"reaches", reach(*f.Reach)})
	}
	return append(lines, detail{"fix", f.Fix})
}

// paragraph is a finding for the formats that have one field of text.
func paragraph(f finding.Finding) string {
	lines := []string{visible(f.Message)}
	for _, d := range details(f) {
		lines = append(lines, d.label+": "+visible(d.text))
	}
	return strings.Join(lines, "\n")
}

func reach(r finding.Reach) string {
	var parts []string
	add := func(noun string, names []string) {
		if len(names) > 0 {
			parts = append(parts, display.Names(noun, names))
		}
	}
	add("publication", r.Publications)
	add("slot", r.Slots)
	add("Electric instance", r.Electric)
	if len(parts) == 0 {
		parts = append(parts, "no publication or slot")
	}
	if r.Bytes != nil {
		size := byteSize(*r.Bytes)
		if r.Rows != nil {
			size += ", about " + display.Count(*r.Rows, "row")
		}
		parts = append(parts, size)
	}
	return strings.Join(parts, "; ")
}

// byteSize rounds as pg_size_pretty does, so that the figure is familiar.
func byteSize(n int64) string {
	units := []string{"bytes", "kB", "MB", "GB", "TB"}
	for ; n >= 10*1024 && len(units) > 1; units = units[1:] {
		n = (n + 512) / 1024
	}
	return fmt.Sprintf("%d %s", n, units[0])
}

var worstFirst = []finding.Severity{finding.Error, finding.Warning, finding.Note}

func ofSeverity(report finding.Report, severity finding.Severity) []finding.Finding {
	return slices.DeleteFunc(slices.Clone(report.Findings), func(f finding.Finding) bool { return f.Severity != severity })
}

func summary(report finding.Report) string {
	var counts []string
	for _, severity := range worstFirst {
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
	line := fmt.Sprintf("%s (%s): %s.",
		display.Count(len(report.Pending), "pending migration"), report.Basis, strings.Join(counts, ", "))
	if !report.Complete() {
		line += " The analysis is incomplete."
	}
	return line
}

func location(file string, line int) string { return fmt.Sprint(file, ":", line) }

// visible is render.Text for SQL, where a tab can be shown as a space.
func visible(text string) string { return render.Text(strings.ReplaceAll(text, "\t", " ")) }
