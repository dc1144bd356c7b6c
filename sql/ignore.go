package sql

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// IgnoreRule keeps tables from being marked. It is a row of shapedrop.ignored_tables,
// and holds names as the catalog does, with no quotes.
type IgnoreRule struct {
	// Schema is empty for a table of that name in any schema.
	Schema string `json:"schema_name"`
	// Table is empty for every table of the schema.
	Table string `json:"table_name"`
}

// Covers reports whether the rule ignores a table, as shapedrop.is_ignored would.
func (r IgnoreRule) Covers(schema, table string) bool {
	return r.Table == table && r.Schema == "" || r.Schema == schema && (r.Table == table || r.Table == "")
}

// Removal returns the statement that takes the rule out of a database.
func (r IgnoreRule) Removal() string {
	schema := "= " + Literal(r.Schema)
	if r.Schema == "" {
		schema = "IS NULL"
	}
	return "DELETE FROM shapedrop.ignored_tables WHERE schema_name " + schema + " AND table_name = " + Literal(r.Table)
}

// IgnoreScript returns the statement that stores the rules which a database lacks, or ""
// for no rules. Two that run at once may both store a rule, which does no harm.
func IgnoreScript(rules ...IgnoreRule) string {
	if len(rules) == 0 {
		return ""
	}
	rows := make([]string, len(rules))
	for i, rule := range rules {
		schema := Literal(rule.Schema)
		if rule.Schema == "" {
			schema = "NULL"
		}
		rows[i] = "(" + schema + ", " + Literal(rule.Table) + ")"
	}
	return "INSERT INTO shapedrop.ignored_tables (schema_name, table_name)\nVALUES " + strings.Join(rows, ", ") +
		"\nEXCEPT SELECT schema_name, table_name FROM shapedrop.ignored_tables"
}

// Ignore stores rules in one statement, and sends none for no rules. For each that is
// new, it returns how many tables it covers now.
func Ignore(ctx context.Context, db DB, rules ...IgnoreRule) (map[IgnoreRule]int, error) {
	if len(rules) == 0 {
		return nil, nil
	}
	rows, _ := db.Query(ctx, IgnoreScript(rules...)+`
		RETURNING coalesce(schema_name, ''), table_name, (
			SELECT pg_catalog.count(*) FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
			WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND nspname NOT IN ('shapedrop', 'pg_catalog', 'information_schema')
			  AND table_name IN (relname, '') AND coalesce(schema_name = nspname, true))`, pgx.QueryExecModeExec)
	var (
		rule   IgnoreRule
		tables int
		added  = map[IgnoreRule]int{}
	)
	_, err := pgx.ForEachRow(rows, []any{&rule.Schema, &rule.Table, &tables}, func() error {
		added[rule] = tables
		return nil
	})
	if hasCode(err, insufficientPrivilege) {
		return nil, fmt.Errorf("this role may not store which tables to ignore: %w: "+
			"have the owner of schema shapedrop run GRANT SELECT, INSERT ON shapedrop.ignored_tables to it", err)
	} else if err != nil {
		return nil, fmt.Errorf("store which tables to ignore: %w", err)
	}
	return added, nil
}

// IgnoreRules returns the rules that a database holds, by name.
func IgnoreRules(ctx context.Context, db DB) ([]IgnoreRule, error) {
	rows, _ := db.Query(ctx, "SELECT DISTINCT coalesce(schema_name, ''), table_name FROM shapedrop.ignored_tables ORDER BY 1, 2")
	rules, err := pgx.CollectRows(rows, pgx.RowToStructByPos[IgnoreRule])
	if err != nil {
		return nil, fmt.Errorf("read which tables are ignored: %w", err)
	}
	return rules, nil
}
