package check

import (
	"cmp"
	"slices"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// statement is a statement that ran, and where it is.
type statement struct {
	sqltext.Statement
	file *migration
	line int
	// previous is the statement of the same file that ran before it, if any.
	previous *statement
	// committedUnmarked is set if it committed before its markers were written.
	committedUnmarked bool
}

func (s *statement) locate(f finding.Finding) finding.Finding { return s.file.at(s.line, f) }

// effect is a finding whose statement is not known yet: a hazard, or part of a marker.
type effect struct {
	finding.Finding
	// key is the same each time that the effect is observed.
	key string
	// state tells one occurrence from the next, for what can happen twice.
	state string
	// table is its OID in the scratch database, or 0.
	table uint32
}

func (e effect) same(other effect) bool { return e.key == other.key }

// attribution finds the statement behind each effect. trace observes the effects
// between any two statements that could cause one, so a new effect has one candidate.
// A file with one such statement is observed only at its end.
type attribution struct {
	// candidate is the last such statement, if it ran since the last observation.
	candidate *statement
	// seen holds the effects of the last observation, by key.
	seen map[string][]occurrence
}

// occurrence is a statement that brought an effect about, or did so again.
type occurrence struct {
	*statement
	state string
}

// record takes in an observation. With no candidate, as when a trigger ran DDL, a
// new effect is put down to the last statement.
func (a *attribution) record(effects []effect, last *statement) {
	seen := make(map[string][]occurrence, len(effects))
	for _, e := range effects {
		earlier := a.seen[e.key]
		// An earlier state comes back when what followed it is rolled back.
		if i := slices.IndexFunc(earlier, func(o occurrence) bool { return o.state == e.state }); i >= 0 {
			seen[e.key] = earlier[:i+1]
		} else {
			seen[e.key] = append(earlier, occurrence{cmp.Or(a.candidate, last), e.state})
		}
	}
	a.candidate, a.seen = nil, seen
}

// first returns the statement that brought about an effect of the last observation.
func (a *attribution) first(key string) *statement { return a.seen[key][0].statement }
