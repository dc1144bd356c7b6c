package check

import (
	"github.com/shapedrop/shapedrop/commands/internal/check/finding"
	"github.com/shapedrop/shapedrop/commands/internal/check/sqltext"
)

// place is a statement that ran.
type place struct {
	file *migration
	line int
	sqltext.Statement
	// apart is set if it committed ahead of its file's capture.
	apart bool
}

// symptom is a finding that has no place yet.
type symptom struct {
	finding.Finding
	// key is the same each time that the symptom is seen.
	key string
	// table is its OID in the sandbox, or 0.
	table uint32
}

// blame finds the statement behind each symptom. Its user looks for symptoms
// between any two statements that could cause one, so a new symptom has only
// one suspect, and a file with one such statement needs only a look at its end.
type blame struct {
	// suspect is the last such statement, if it ran since the last look.
	suspect *place
	places  map[string]*place
}

// saw records a look. With no suspect, as when a trigger ran DDL, a new symptom
// goes to fallback.
func (b *blame) saw(symptoms []symptom, fallback *place) {
	if b.suspect != nil {
		fallback = b.suspect
	}
	places := make(map[string]*place, len(symptoms))
	for _, s := range symptoms {
		if places[s.key] = b.places[s.key]; places[s.key] == nil {
			places[s.key] = fallback
		}
	}
	b.suspect, b.places = nil, places
}
