package tool

import (
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// ownFile is About.OptOut for a tool that sends no BEGIN.
const ownFile = "Give the statement a migration of its own, with no BEGIN and no other statement."

// statement is one statement of a file, and the batch that sends it alone.
type statement struct {
	sqltext.Tokens
	batch Batch
}

// statements splits SQL where Postgres would, and psql after the rows of a COPY.
func statements(sql string) (all []statement) {
	for scanner := sqltext.NewScanner(sql); ; {
		s, ok := scanner.Statement()
		if !ok {
			return all
		}
		batch := Batch{SQL: s.SQL, Line: s.Line()}
		if s.CopiesRows() {
			batch.Rows, _ = scanner.CopyData()
		}
		all = append(all, statement{s.Tokens, batch})
	}
}

func batchesOf(statements []statement) (batches []Batch) {
	for _, s := range statements {
		batches = append(batches, s.batch)
	}
	return batches
}

// refusesTransaction reports whether Postgres runs the statement only outside a
// transaction, in all of its forms or in the usual ones.
func (s statement) refusesTransaction() bool {
	return s.Starts("create|drop index concurrently", "create unique index concurrently", "vacuum", "alter system") ||
		s.Starts("reindex") && s.Has("concurrently")
}

// inTransaction puts a transaction of the tool's own around batches.
func inTransaction(batches ...Batch) []Batch {
	if len(batches) == 0 {
		return nil
	}
	return slices.Concat([]Batch{{SQL: "BEGIN"}}, batches, []Batch{{SQL: "COMMIT"}})
}

// sendWhole sends a file in one message, with no BEGIN.
func sendWhole(s *Script) {
	s.Batches, s.NoTransaction = []Batch{{SQL: s.SQL, Line: 1}}, true
}

// sendEitherWay is for a file that may be sent whole or statement by statement, by
// which program or release does it. It is sent whole, unless it has a statement
// that may work only the other way. A new label of an enum is one, since it cannot
// be used before a commit.
func sendEitherWay(s *Script) {
	sendWhole(s)
	all := statements(s.SQL)
	if slices.ContainsFunc(all, func(s statement) bool {
		return s.refusesTransaction() || s.Starts("alter type") && s.Has("add value") ||
			s.Starts("alter table") && s.After("detach partition").Has("concurrently")
	}) {
		s.Batches = batchesOf(all)
	}
}

// only returns text with all but the lines from first to last left empty, so that
// each keeps its number.
func only(lines []string, first, last int) string {
	return strings.Repeat("\n", first-1) + strings.Join(lines[first-1:last], "\n")
}
