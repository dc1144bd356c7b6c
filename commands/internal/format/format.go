// Package format prints a check's report. Names and source lines come from the
// pull request under review, so every format keeps them as inert text.
//
//	format.go    choosing a format, JSON, and the wording and places that formats share
//	group.go     grouping findings by file and table, and folding those that are alike
//	summary.go   the counts, and what to do next
//	text.go      text, with or without colour
//	markdown.go  a comment or a job summary
//	github.go    GitHub's annotations
//	gitlab.go    GitLab's Code Quality report
//	sarif.go     code scanning
package format

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/commands/internal/render"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/display"
)

// Format turns a report into the whole of an output.
type Format func(finding.Report, Options) string

// Options are for the text that people read. Other formats ignore them.
type Options struct {
	// Color adds a terminal's escape codes.
	Color bool
	// Verbose lists every note, however many there are.
	Verbose bool
}

// Named returns the format that a flag names.
func Named(name string) (Format, error) {
	formats := map[string]Format{"text": text, "json": asJSON, "sarif": sarif, "github": github, "gitlab": gitlab, "markdown": markdown}
	if format, ok := formats[name]; ok {
		return format, nil
	}
	return nil, fmt.Errorf("%q is not a format: use text, json, sarif, github, gitlab or markdown", name)
}

func asJSON(report finding.Report, _ Options) string {
	// Lists are never null, so that jq can iterate over them.
	report.Findings = append([]finding.Finding{}, report.Findings...)
	report.Accepted = append([]finding.Finding{}, report.Accepted...)
	report.Pending = append([]string{}, report.Pending...)
	return encode(report)
}

// object is a JSON object. Other people's formats nest too deeply for a struct to each
// level to be the clearer form.
type object = map[string]any

func encode(value any) string {
	// Strings, integers and lists of them always encode.
	encoded, _ := json.MarshalIndent(value, "", "  ")
	return render.Inert(string(encoded)) + "\n"
}

// detail is one labelled line under a finding's message.
type detail struct{ label, text string }

const (
	labelDownstream = "downstream"
	labelReaches    = "reaches"
	labelReaders    = "readers"
	labelFix        = "fix"
)

func details(f finding.Finding) []detail {
	if f.Reason != "" {
		return []detail{{"reason", f.Reason}}
	}
	lines := []detail{{labelDownstream, f.Downstream}}
	if f.Reach != nil {
		lines = append(lines, detail{labelReaches, reach(*f.Reach)})
	}
	return slices.DeleteFunc(append(lines, detail{labelReaders, readers(f.Readers)}, detail{labelFix, f.Fix}), func(d detail) bool { return d.text == "" })
}

// byLabel sorts the details of several findings into the order that one finding's have.
func byLabel(lines []detail) []detail {
	order := []string{labelDownstream, labelReaches, labelReaders, labelFix}
	slices.SortStableFunc(lines, func(a, b detail) int { return slices.Index(order, a.label) - slices.Index(order, b.label) })
	return lines
}

func message(f finding.Finding) string {
	if f.Down {
		return "going down: " + f.Message
	}
	return f.Message
}

// paragraph is a finding for the formats that have one field of text.
func paragraph(message string, details []detail) string {
	lines := []string{visible(message)}
	for _, d := range details {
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
		size := ByteSize(*r.Bytes)
		if r.Rows != nil {
			size += ", about " + display.Count(*r.Rows, "row")
		}
		parts = append(parts, size)
	}
	return strings.Join(parts, "; ")
}

func readers(r finding.Readers) string {
	var sentences []string
	for _, reader := range []struct {
		name, reload string
		need         finding.Need
	}{
		{"Zero", "--repair --allow-reload has it copy the table afresh", r.Zero},
		{"PowerSync", "--repair --allow-reload has it reprocess", r.PowerSync},
		{"A --reader", "you have it copy the table afresh", r.Other},
	} {
		if does, known := map[finding.Need]string{
			finding.NeedsNothing:  "stays right.",
			finding.NeedsRestream: "keeps old values until --repair restreams the table.",
			finding.NeedsReload:   "is wrong until " + reader.reload + ".",
		}[reader.need]; known {
			sentences = append(sentences, reader.name+" "+does)
		}
	}
	return strings.Join(sentences, " ")
}

// ByteSize rounds as pg_size_pretty does, so that the figure is familiar.
func ByteSize(n int64) string {
	units := []string{"bytes", "kB", "MB", "GB", "TB"}
	for ; n >= 10*1024 && len(units) > 1; units = units[1:] {
		n = (n + 512) / 1024
	}
	return fmt.Sprintf("%d %s", n, units[0])
}

// location is path:line, or as much of that as is known.
func location(path string, line int) string {
	if line == 0 {
		return path
	}
	return fmt.Sprint(path, ":", line)
}

// noFile stands in for the path of a finding that has none. SARIF and Code Quality
// need one, but it need not exist.
const noFile = "no-file"

// repoLocation is where a code host is to show a finding.
func repoLocation(f finding.Finding) (path string, line int) {
	return cmp.Or(f.RepoPath, noFile), max(f.Line, 1)
}

// fingerprints returns a name for each finding, by which a code host knows it from one
// run to the next. Lines move, so findings that differ only in theirs are numbered.
func fingerprints(findings []finding.Finding) (names []string) {
	seen := map[string]int{}
	for _, f := range findings {
		identity := strings.Join([]string{string(f.Rule), f.RepoPath, f.Table, message(f)}, "\x00")
		seen[identity]++
		names = append(names, fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, seen[identity], "\x00", identity))))
	}
	return names
}

// visible is render.Text for SQL, where a tab can be shown as a space.
func visible(text string) string { return render.Text(strings.ReplaceAll(text, "\t", " ")) }
