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

// markdownLimit keeps a comment under GitHub's limit of 65,536 characters.
const markdownLimit = 60_000

func markdown(report finding.Report, _ Options) string {
	var b strings.Builder
	// The comment lets a workflow find its earlier post and replace it.
	fmt.Fprintf(&b, "<!-- shapedrop check -->\n### shapedrop check\n\n%s\n", literal(summary(report)))
	for _, s := range nextSteps(report) {
		fmt.Fprintf(&b, "\n%s: `%s`\n", s.label, s.text)
	}

	// Room is given to the worst first, so that notes are what the limit cuts.
	groups := arrange(slices.Concat(report.Findings, report.Accepted))
	items := map[*entry]string{}
	size, cut := b.Len(), 0
	for _, e := range worstEntriesFirst(groups) {
		text := item(e)
		if size += len(heading(e)) + len(text); size <= markdownLimit {
			items[e] = text
		} else {
			cut += len(e.all)
		}
	}
	slices.SortStableFunc(groups, func(a, b []*entry) int { return worse(slices.MinFunc(a, worse), slices.MinFunc(b, worse)) })
	for _, group := range groups {
		var text string
		for _, e := range group {
			text += items[e]
		}
		if text != "" {
			b.WriteString(heading(group[0]) + text)
		}
	}
	if cut > 0 {
		fmt.Fprintf(&b, "\n%s did not fit here: see the job's log, where `--verbose` lists every note.\n", display.Count(cut, "more finding"))
	}
	return b.String()
}

// heading names the table and the file of an entry's group.
func heading(e *entry) string {
	name := cmp.Or(e.Table, e.RepoPath, "The whole run")
	if e.Table != "" && e.File != "" {
		name += " in " + e.RepoPath
	}
	return "\n#### " + literal(name) + "\n"
}

func item(e *entry) string {
	var place string
	if e.File != "" {
		place = " at " + literal(location(e.RepoPath, e.Line))
	}
	var b strings.Builder
	fmt.Fprintf(&b, "\n**%s** `%s`%s: %s\n\n", e.label(), e.Rule, place, literal(e.message()))
	if e.Excerpt != "" {
		fence := "```"
		for strings.Contains(e.Excerpt, fence) {
			fence += "`"
		}
		fmt.Fprintf(&b, "%ssql\n%s\n%s\n\n", fence, render.Inert(visible(e.Excerpt)), fence)
	}
	for _, d := range e.details() {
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
