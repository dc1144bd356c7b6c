package format

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
)

// entry is one finding, or several that read as one, such as the columns that one
// statement drops. The embedded finding is the first.
type entry struct {
	finding.Finding
	all []finding.Finding
	// differing is the index of the one word in which the messages differ.
	differing int
}

// arrange folds findings that are alike, and returns the entries of each table in each
// file. Files and tables keep the order that they came in.
func arrange(findings []finding.Finding) (groups [][]*entry) {
	for _, ofFile := range groupBy(findings, func(f finding.Finding) string { return f.File }) {
		for _, ofTable := range groupBy(ofFile, func(f finding.Finding) string { return f.Table }) {
			var entries []*entry
			for _, f := range ofTable {
				if !slices.ContainsFunc(entries, func(e *entry) bool { return e.absorb(f) }) {
					entries = append(entries, &entry{Finding: f, all: []finding.Finding{f}})
				}
			}
			slices.SortStableFunc(entries, func(a, b *entry) int { return cmp.Or(a.Line-b.Line, worse(a, b)) })
			groups = append(groups, entries)
		}
	}
	return groups
}

// groupBy returns the items that share each key, in the order that the keys first appear.
func groupBy[T any, K comparable](items []T, key func(T) K) (groups [][]T) {
	index := map[K]int{}
	for _, item := range items {
		i, seen := index[key(item)]
		if !seen {
			i, groups = len(groups), append(groups, nil)
			index[key(item)] = i
		}
		groups[i] = append(groups[i], item)
	}
	return groups
}

// distinct drops the repeats from items, and keeps their order.
func distinct[T comparable](items []T) (firsts []T) {
	for _, same := range groupBy(items, func(item T) T { return item }) {
		firsts = append(firsts, same[0])
	}
	return firsts
}

// word keeps a quoted name whole.
var word = regexp.MustCompile(`(?:"[^"]*"|[^ ])+`)

func words(f finding.Finding) []string { return word.FindAllString(f.Message, -1) }

// absorb takes in f, a finding of the same file and table, if it is about the same
// statement and its message differs in just one word. So no fact is lost by folding.
func (e *entry) absorb(f finding.Finding) bool {
	if f.Line != e.Line || f.Down != e.Down || f.Rule != e.Rule || f.Severity != e.Severity || f.Reason != e.Reason {
		return false
	}
	ours, theirs := words(e.Finding), words(f)
	if len(ours) != len(theirs) {
		return false
	}
	var differing []int
	for i := range ours {
		if ours[i] != theirs[i] {
			differing = append(differing, i)
		}
	}
	if len(differing) != 1 || len(e.all) > 1 && differing[0] != e.differing {
		return false
	}
	e.all, e.differing = append(e.all, f), differing[0]
	return true
}

// message reads "column a of t is dropped; likewise b, c".
func (e *entry) message() string {
	var others []string
	for _, f := range e.all[1:] {
		others = append(others, words(f)[e.differing])
	}
	if len(others) == 0 {
		return message(e.Finding)
	}
	return message(e.Finding) + "; likewise " + strings.Join(others, ", ")
}

// details are those of every finding, since a fix may name its own column.
func (e *entry) details() (lines []detail) {
	for _, f := range e.all {
		lines = append(lines, details(f)...)
	}
	return byLabel(distinct(lines))
}

// label is the entry's severity, or "accepted".
func (e *entry) label() string {
	if e.Reason != "" {
		return "accepted"
	}
	return string(e.Severity)
}

// worse orders entries from errors to accepted findings.
func worse(a, b *entry) int {
	order := []string{"error", "warning", "note", "accepted"}
	return slices.Index(order, a.label()) - slices.Index(order, b.label())
}

// worstEntriesFirst lists the entries of all groups, for a format that may be cut short.
func worstEntriesFirst(groups [][]*entry) []*entry {
	entries := slices.Concat(groups...)
	slices.SortStableFunc(entries, worse)
	return entries
}
