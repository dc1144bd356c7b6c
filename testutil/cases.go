package testutil

import (
	_ "embed"
	"slices"
	"strconv"
	"strings"
)

//go:embed cases.txt
var casesText string

// Case is a migration, and exactly the markers that it must leave.
type Case struct {
	Name string
	// Setup starts from an empty database. It is one transaction.
	Setup string
	// Migration is the Up half of a goose file.
	Migration string
	// Fails says that the migration ends in an error.
	Fails bool
	// Markers holds "schema.table kind" for each marker, sorted.
	Markers []string
	// Since is the first major version of Postgres that can run the case.
	Since int
}

// Cases returns the cases in cases.txt.
func Cases() []Case {
	const start = "CREATE TABLE items (id int PRIMARY KEY, qty int); INSERT INTO items VALUES (1, 10), (2, 20);\n"
	var cases []Case
	for _, block := range strings.Split(casesText, "\n### ")[1:] {
		title, body, _ := strings.Cut(block, "\n")
		name, since, _ := strings.Cut(title, " @")
		c := Case{Name: name, Setup: start}
		c.Since, _ = strconv.Atoi(since)
		for line := range strings.Lines(body) {
			if given, ok := strings.CutPrefix(line, "given "); ok {
				c.Setup += given
			} else if marker, ok := strings.CutPrefix(line, "=> "); !ok {
				c.Migration += line
			} else if marker = strings.TrimSpace(marker); marker == "error" {
				c.Fails = true
			} else {
				c.Markers = append(c.Markers, marker)
			}
		}
		slices.Sort(c.Markers)
		cases = append(cases, c)
	}
	return cases
}

// Markers returns "schema.table kind" for each marker in the database, sorted.
func (db *DB) Markers() []string {
	db.t.Helper()
	markers := db.Rows(`SELECT schema_name || '.' || table_name || ' ' || kind FROM shapedrop.markers`)
	slices.Sort(markers)
	if len(markers) == 0 {
		return nil
	}
	return markers
}
