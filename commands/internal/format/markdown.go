package format

import (
	"fmt"
	"strings"

	"github.com/shapedrop/shapedrop/commands/internal/render"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/display"
)

// markdownLimit keeps a comment under GitHub's limit of 65,536 characters.
const markdownLimit = 60_000

func markdown(report finding.Report) string {
	var items []string
	// Worst first, so that notes are what the limit cuts.
	for _, severity := range worstFirst {
		for _, f := range ofSeverity(report, severity) {
			items = append(items, item(f, string(severity), details(f)))
		}
	}
	for _, f := range report.Accepted {
		items = append(items, item(f, "accepted", []detail{{"reason", f.Reason}}))
	}

	var b strings.Builder
	// The comment lets a workflow find its earlier post and replace it.
	fmt.Fprintf(&b, "<!-- shapedrop check -->\n### shapedrop check\n\n%s\n", literal(summary(report)))
	for i, item := range items {
		if b.Len()+len(item) > markdownLimit {
			fmt.Fprintf(&b, "\n%s did not fit here: see the job's log.\n", display.Count(len(items)-i, "more finding"))
			break
		}
		b.WriteString(item)
	}
	return b.String()
}

func item(f finding.Finding, label string, details []detail) string {
	var b strings.Builder
	fmt.Fprintf(&b, "\n**%s** `%s` at %s: %s\n\n", label, f.Rule, literal(location(f.RepoPath, f.Line)), literal(f.Message))
	if f.Excerpt != "" {
		fence := "```"
		for strings.Contains(f.Excerpt, fence) {
			fence += "`"
		}
		fmt.Fprintf(&b, "%ssql\n%s\n%s\n\n", fence, render.Inert(visible(f.Excerpt)), fence)
	}
	for _, d := range details {
		fmt.Fprintf(&b, "- *%s:* %s\n", d.label, literal(d.text))
	}
	return b.String()
}

// literal keeps text from becoming markup. Hosts look for mentions, references,
// emoji and bare links after they have undone escapes, so a word joiner, which
// has no width, breaks those up.
func literal(text string) string {
	const joiner = "&#8288;"
	text = visible(text)
	var b strings.Builder
	for i, r := range text {
		inWord := func(i int) bool { return i >= 0 && i < len(text) && isAlphanumeric(text[i]) }
		switch {
		case r == '_' && inWord(i-1) && inWord(i+1):
			b.WriteRune(r)
		case strings.ContainsRune("@#!~%&$", r):
			b.WriteString(`\` + string(r) + joiner)
		case strings.ContainsRune("\\`*_[]<>|{}", r):
			b.WriteString(`\` + string(r))
		case r == ':' && i+1 < len(text) && !strings.ContainsRune(" 0123456789", rune(text[i+1])),
			r == '.' && strings.EqualFold(text[max(0, i-3):i], "www"):
			b.WriteString(joiner + string(r) + joiner)
		default:
			b.WriteRune(r)
		}
	}
	return b.String()
}

func isAlphanumeric(c byte) bool {
	return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z'
}
