package sql

import (
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"strings"
)

// Version is the version of the schema that this package installs.
const Version = 2

// lastTableChange is the last version that changed a logged table. The folders after
// it can be run again, which is how a missing type comes back.
const lastTableChange = 1

// files holds the schema. migrations has the tables, in a folder for each
// version that is never edited once released. functions has today's functions,
// all of which every upgrade replaces.
//
//go:embed migrations functions
var files embed.FS

const (
	grantsFile        = "functions/grants.sql"
	eventTriggersFile = "functions/event_triggers.sql"
)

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
	// Version 1 left foreign tables out of the baseline, where they would pass for new children.
	adoptForeignTables = `INSERT INTO shapedrop.baseline (relid, description, internals)
SELECT relid, description, internals FROM shapedrop.describe(ARRAY(SELECT oid FROM pg_class WHERE relkind = 'f'));
`
	firstCapture = "SELECT cardinality(markers) AS markers FROM shapedrop.capture_all('install');\n"
)

// Script returns the SQL of a first install, for someone to review and run.
func Script(withEventTriggers bool) string {
	script := "BEGIN ISOLATION LEVEL READ COMMITTED;\n" + preamble + "\n" + upgrade(0) + "\n" + createOrReusePublication + firstCapture
	if withEventTriggers {
		script += "\n" + read(eventTriggersFile)
	}
	return script + "COMMIT;\n"
}

// upgrade returns the SQL that brings the schema from a version to today's. From
// today's, that makes every function and type again, and touches no table.
func upgrade(from int) string {
	var names []string
	for version := min(from, lastTableChange) + 1; version <= Version; version++ {
		names = append(names, migrationsOf(version)...)
	}
	// The version is a function and not a row, so that a schema-only dump carries it.
	version := fmt.Sprintf(`CREATE OR REPLACE FUNCTION shapedrop.version() RETURNS integer
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS 'SELECT %d';

`, Version)
	script := read(names...) + read(functionFiles()...) + version + read(grantsFile)
	if from == 1 {
		script += adoptForeignTables
	}
	return script
}

func migrationsOf(version int) []string {
	if version == 1 {
		// Its other files hold only functions, which would be replaced at once.
		return glob("migrations/001/0[12]_*.sql")
	}
	return glob(fmt.Sprintf("migrations/%03d/*.sql", version))
}

func functionFiles() []string {
	return slices.DeleteFunc(glob("functions/*.sql"), func(name string) bool {
		return name == grantsFile || name == eventTriggersFile
	})
}

// Neither glob nor read can fail on files that are compiled in.
func glob(pattern string) []string {
	names, _ := fs.Glob(files, pattern)
	return names
}

func read(names ...string) string {
	var script strings.Builder
	for _, name := range names {
		text, _ := files.ReadFile(name)
		script.Write(text)
		script.WriteString("\n")
	}
	return script.String()
}
