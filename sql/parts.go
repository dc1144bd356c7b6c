package sql

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// A partial dump, or a tool that drops what it does not know, can leave the schema
// without some of its parts. What an install does then:
//
//	missing                                            the install
//	a function, the grants, the default of markers.id  puts it back, and touches no row
//	the table restreams, which a crash empties too     puts it back
//	another table, a column or a primary key           stops: rows are gone, or a restore is under way

// startOver is the next step once the baseline is gone.
const startOver = "shapedrop install, and then shapedrop notify with each table that has changed since the last confirmed run"

// restreams is the one unlogged table.
const restreams = "restreams"

// parts is what status.sql found.
type parts struct {
	// functions says of each whether it has a list of privileges.
	functions map[string]bool
	// relations says of each one's columns whether they have a default.
	relations map[string]map[string]bool
}

// findMissing fills in what the schema lacks.
func (s *Status) findMissing(found parts) {
	var missing []string
	for _, table := range tablesOf(s.Version) {
		columns, ok := found.relations[table.name]
		if !ok {
			missing = append(missing, "table "+table.name)
			continue
		}
		for _, column := range table.columns {
			if _, ok := columns[column]; !ok {
				missing = append(missing, "column "+table.name+"."+column)
			}
		}
		if _, ok := found.relations[table.key()]; !ok {
			missing = append(missing, "the primary key of "+table.name)
		}
	}
	if s.lost = len(missing) > 0; !s.lost {
		for _, function := range functionNames() {
			// An older version has other functions, and its upgrade replaces them all.
			if _, ok := found.functions[function]; !ok && s.Version == Version {
				missing = append(missing, "function "+function)
			}
		}
		if _, ok := found.relations[restreams]; !ok && s.Version == Version {
			missing = append(missing, "table "+restreams)
		}
		if s.noIDDefault = !found.relations["markers"]["id"]; s.noIDDefault {
			missing = append(missing, "the default of markers.id")
		}
		// An install revokes PUBLIC's right to this function. Any GRANT or REVOKE leaves a
		// list, so only a dump without privileges has none.
		listed, ok := found.functions["capture_all"]
		if s.noGrants = !listed; ok && !listed {
			missing = append(missing, "its grants")
		}
	}
	const named = 3
	if s.Missing = strings.Join(missing[:min(named, len(missing))], ", "); len(missing) > named {
		s.Missing += fmt.Sprintf(" and %d more", len(missing)-named)
	}
}

// InstallErr is Err for a schema that Install refuses, and nil for one that it can create or mend.
func (s Status) InstallErr() error {
	if s.Version > Version || s.Version > 0 && !s.Usable || s.lost {
		return s.Err()
	}
	return nil
}

// putBack returns the SQL that follows the functions, where more than those was missing.
func (s Status) putBack() (script string) {
	// Dropping new_id takes this with it.
	if s.noIDDefault {
		script += "ALTER TABLE shapedrop.markers ALTER id SET DEFAULT shapedrop.new_id();\n"
	}
	// The rest of the grants come with the functions.
	if s.noGrants {
		script += "GRANT USAGE ON SCHEMA shapedrop TO PUBLIC;\n"
	}
	return script
}

// wasInstalled reports whether a schema with no version function is what is left of an
// install. Someone's own schema of that name has neither sign of one. Nor have the tables
// that we create on a subscriber, and those that a dump creates there are subscribed.
func wasInstalled(ctx context.Context, db DB) (was bool, err error) {
	err = db.QueryRow(ctx, `
		SELECT (EXISTS (SELECT FROM pg_catalog.pg_class WHERE relname = 'baseline_entry_seq' AND relnamespace = schema)
		     OR EXISTS (SELECT FROM pg_catalog.pg_proc WHERE proname = 'new_id' AND pronamespace = schema AND proconfig IS NOT NULL))
		   AND NOT EXISTS (SELECT FROM pg_catalog.pg_subscription_rel JOIN pg_catalog.pg_class c ON c.oid = srrelid WHERE relnamespace = schema)
		FROM (SELECT pg_catalog.to_regnamespace('shapedrop')::oid) ours (schema)`).Scan(&was)
	return was, err
}

type table struct {
	name    string
	columns []string
}

func (t table) key() string { return t.name + "_pkey" }

// tablesOf reads a version's logged tables from the files that create them.
func tablesOf(version int) (tables []table) {
	inside := false
	for v := 1; v <= version; v++ {
		for line := range strings.Lines(read(migrationsOf(v)...)) {
			if rest, ok := strings.CutPrefix(line, "CREATE TABLE shapedrop."); ok {
				name, _, _ := strings.Cut(rest, " ")
				tables, inside = append(tables, table{name: name}), true
			} else if inside = inside && !strings.HasPrefix(line, ")"); inside {
				// Unlike a comment or a constraint, a column starts in lower case.
				if first, _, _ := strings.Cut(strings.TrimSpace(line), " "); first >= "a" {
					last := &tables[len(tables)-1]
					last.columns = append(last.columns, first)
				}
			}
		}
	}
	return tables
}

// relationNames lists today's tables and their primary keys.
func relationNames() (names []string) {
	for _, table := range tablesOf(Version) {
		names = append(names, table.name, table.key())
	}
	return append(names, restreams)
}

// functionNames lists today's functions, but for the event triggers' own, which is optional.
func functionNames() []string {
	names := []string{"version"}
	for _, rest := range strings.Split(read(functionFiles()...), "CREATE OR REPLACE FUNCTION shapedrop.")[1:] {
		name, _, _ := strings.Cut(rest, "(")
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}
