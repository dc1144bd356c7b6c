package check

import (
	"slices"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// place is a statement that ran.
type place struct {
	file *migration
	line int
	sqltext.Statement
	// previous is the statement of the same file that ran before it, if any.
	previous *place
	// apart is set if it committed ahead of its file's capture.
	apart bool
}

// symptom is a finding that has no place yet.
type symptom struct {
	finding.Finding
	// key is the same each time that the symptom is seen.
	key string
	// state tells one occurrence from the next, for what can happen twice.
	state string
	// table is its OID in the sandbox, or 0.
	table uint32
}

func (s symptom) same(other symptom) bool { return s.key == other.key }

// blame finds the statement behind each symptom. Its user looks for symptoms
// between any two statements that could cause one, so a new symptom has only
// one suspect, and a file with one such statement needs only a look at its end.
type blame struct {
	// suspect is the last such statement, if it ran since the last look.
	suspect *place
	seen    map[string][]occurrence
}

// occurrence is a statement that brought a symptom about, or did so again.
type occurrence struct {
	*place
	state string
}

// saw records a look. With no suspect, as when a trigger ran DDL, a new symptom
// goes to fallback.
func (b *blame) saw(symptoms []symptom, fallback *place) {
	if b.suspect != nil {
		fallback = b.suspect
	}
	seen := make(map[string][]occurrence, len(symptoms))
	for _, s := range symptoms {
		earlier := b.seen[s.key]
		// An earlier state comes back when what followed it is rolled back.
		if i := slices.IndexFunc(earlier, func(o occurrence) bool { return o.state == s.state }); i >= 0 {
			seen[s.key] = earlier[:i+1]
		} else {
			seen[s.key] = append(earlier, occurrence{fallback, s.state})
		}
	}
	b.suspect, b.seen = nil, seen
}

// first returns the statement that brought about a symptom of the last look.
func (b *blame) first(key string) *place { return b.seen[key][0].place }
