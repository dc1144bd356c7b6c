package sql

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"
)

// Version is the version of the schema that this package installs.
const Version = 1

// migrations holds one folder for each version. A released folder is never
// edited: a change is a new folder.
//
//go:embed migrations
var migrations embed.FS

//go:embed event_triggers.sql
var eventTriggers string

const (
	// preamble keeps the caller's settings from changing what the files mean,
	// and our own event triggers from running on a half-made schema.
	preamble = `SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL standard_conforming_strings = on;
SET LOCAL quote_all_identifiers = off;
SET LOCAL check_function_bodies = off;
SET LOCAL client_min_messages = warning;
SET LOCAL shapedrop.quiet = on;
`
	// Only inserts are markers: filling in an LSN or pruning is not news.
	createPublication = "CREATE PUBLICATION shapedrop FOR TABLE shapedrop.markers WITH (publish = 'insert');\n"
	firstCapture      = "SELECT cardinality(markers) AS markers FROM shapedrop.capture_all('install');\n"
)

// Script returns the SQL of a first install, for someone to review and run.
func Script(withEventTriggers bool) string {
	script := "BEGIN ISOLATION LEVEL READ COMMITTED;\n" + preamble + "\n" + upgrade(0, Version) + "\n" + createPublication + firstCapture
	if withEventTriggers {
		script += "\n" + eventTriggers
	}
	return script + "COMMIT;\n"
}

// upgrade returns the SQL that takes the schema from one version to another.
func upgrade(from, to int) string {
	var script strings.Builder
	for version := from + 1; version <= to; version++ {
		// Neither call can fail on files that are compiled in.
		names, _ := fs.Glob(migrations, fmt.Sprintf("migrations/%03d/*.sql", version))
		for _, name := range names {
			text, _ := migrations.ReadFile(name)
			script.Write(text)
			script.WriteString("\n")
		}
	}
	// A function and not a row, so that a schema-only dump carries it.
	fmt.Fprintf(&script, `CREATE OR REPLACE FUNCTION shapedrop.version() RETURNS integer
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS 'SELECT %d';
GRANT EXECUTE ON FUNCTION shapedrop.version() TO PUBLIC;
`, to)
	return script.String()
}
