package project

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/sql"
)

// knownSchemas are those that other programs keep their own tables in. Zero's are named
// for an app id, which can be any word, so a name alone proves nothing.
var knownSchemas = []struct {
	program string
	name    *regexp.Regexp
	// The schema is the program's if it has all of sure. more matches the program's other tables.
	sure []string
	more *regexp.Regexp
}{
	{zero, whole(`\w+_\d+`), []string{"clients", "shardConfig"}, whole(`mutations|replicas|publishedSchema|versionHistory`)},
	{zero, whole(`\w+_\d+/cdc`), []string{"changeLog", "replicationState"}, whole(`replicationConfig|tableMetadata|backfilling|versionHistory`)},
	{zero, whole(`\w+_\d+/cvr`), []string{"instances", "desires"}, whole(`clients|queries|rows|rowsVersion|versionHistory`)},
	{zero, zeroApp, []string{"permissions"}, whole(`schemaVersions`)},
	{"PowerSync", whole(`powersync`), []string{"bucket_data", "sync_rules"},
		whole(`bucket_parameters|(v\d+_)?current_data|source_tables|(custom_)?write_checkpoints|instance|locks|migrations|connection_report_events`)},
	{"pglogical", whole(`pglogical`), []string{"local_node", "replication_set"},
		whole(`node|node_interface|subscription|local_sync_status|replication_set_\w+|sequence_state|depend|queue`)},
	{"Supabase Realtime", whole(`realtime`), []string{"subscription", "schema_migrations"}, whole(`messages(_\d{4}_\d\d_\d\d)?`)},
	{"Supabase Realtime", whole(`_realtime`), []string{"tenants", "extensions"}, whole(`schema_migrations`)},
}

const zero = "Zero"

// zeroApp is the schema that has just the app id for a name.
var zeroApp = whole(`\w+`)

func whole(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)$`) }

// Program is another program that keeps tables in the database.
type Program struct {
	Name string
	// Rules would ignore those tables. A schema that also holds a table which is not known
	// to be the program's gets a rule for each table, since that one may be the user's.
	Rules []sql.IgnoreRule
}

// FindPrograms reads the catalog, and needs no privilege.
func FindPrograms(ctx context.Context, db sql.DB) (programs []Program, _ error) {
	type schema struct {
		Name   string
		Tables []string
	}
	rows, _ := db.Query(ctx, `
		SELECT nspname::text, pg_catalog.array_agg(relname::text ORDER BY relname)
		FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
		WHERE relkind IN ('r', 'p') AND relpersistence <> 't' GROUP BY nspname ORDER BY nspname`)
	schemas, err := pgx.CollectRows(rows, pgx.RowToStructByPos[schema])
	if err != nil {
		return nil, fmt.Errorf("look for other programs' schemas: %w", err)
	}
	// Anyone may have a table called permissions, so an app's schema counts only beside one of its shards.
	apps := map[string]bool{}
	shard := regexp.MustCompile(`^(\w+)_\d+$`)
	for _, known := range knownSchemas {
		for _, s := range schemas {
			if !known.name.MatchString(s.Name) || known.name == zeroApp && !apps[s.Name] ||
				slices.ContainsFunc(known.sure, func(table string) bool { return !slices.Contains(s.Tables, table) }) {
				continue
			}
			if id := shard.FindStringSubmatch(s.Name); id != nil && known.name != zeroApp {
				apps[id[1]] = true
			}
			var rules []sql.IgnoreRule
			for _, table := range s.Tables {
				if slices.Contains(known.sure, table) || known.more.MatchString(table) {
					rules = append(rules, sql.IgnoreRule{Schema: s.Name, Table: table})
				}
			}
			if len(rules) == len(s.Tables) {
				rules = []sql.IgnoreRule{{Schema: s.Name}}
			}
			if len(programs) == 0 || programs[len(programs)-1].Name != known.program {
				programs = append(programs, Program{Name: known.program})
			}
			last := &programs[len(programs)-1]
			last.Rules = append(last.Rules, rules...)
		}
	}
	return programs, nil
}

// Flags spells a Program's rules for a shell.
func Flags(rules []sql.IgnoreRule) string {
	var flags []string
	for _, rule := range rules {
		key, value := setting(rule)
		flags = append(flags, "--"+key, display.Shell(value))
	}
	return strings.Join(flags, " ")
}

// setting returns the key and the value that give one of a Program's rules, whose names need no quotes.
func setting(rule sql.IgnoreRule) (key, value string) {
	if rule.Table == "" {
		return "ignore-schema", rule.Schema
	}
	return "ignore-table", rule.Schema + "." + rule.Table
}
