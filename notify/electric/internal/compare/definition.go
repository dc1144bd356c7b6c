// Package compare holds a shape's log against its table. Postgres stores the log,
// applies it and compares the rows, so memory does not grow with either.
//
//	definition.go  the rows and columns that a shape should have
//	snapshot.go    the transaction that reads the table
//	moment.go      which of the log's changes that transaction sees
//	compare.go     loading the log, and spelling both sides alike
//	compare.sql    applying the log, and counting the differences
package compare

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// Definition is what a shape selects.
type Definition struct {
	table pg.Name
	// columns is nil for all of them.
	columns []string
	// filter is SQL, with literals in place of its parameters.
	filter string
	// Sources holds every name that follows a FROM in the filter, and so its subqueries' tables.
	Sources []string
}

// Define reads the query of a request for a shape on table.
func Define(table pg.Name, query url.Values) Definition {
	d := Definition{table: table}
	for _, token := range tokens(cmp.Or(query.Get("columns"), query.Get("queryable_columns"))) {
		if token.Kind != sqltext.Symbol {
			d.columns = append(d.columns, token.Text)
		}
	}
	where := cmp.Or(query.Get("where"), "true")
	var filter strings.Builder
	var previous sqltext.Token
	copied, from := 0, false
	for _, token := range tokens(where) {
		switch {
		case token.Kind == sqltext.Number && previous.Kind == sqltext.Symbol && previous.Text == "$":
			filter.WriteString(where[copied:previous.Start] + "(" + pg.Literal(query.Get("params["+token.Text+"]")) + ")")
			copied = token.End
		case token.Kind == sqltext.Word && (token.Text == "from" || token.Text == "where"):
			from = token.Text == "from"
		case from:
			d.Sources = append(d.Sources, token.Text)
		}
		previous = token
	}
	d.filter = filter.String() + where[copied:]
	return d
}

func tokens(text string) (all []sqltext.Token) {
	scanner := sqltext.NewScanner(text)
	for token, ok := scanner.Token(); ok; token, ok = scanner.Token() {
		all = append(all, token)
	}
	return all
}
