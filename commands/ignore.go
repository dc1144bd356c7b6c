package commands

import (
	"errors"
	"regexp"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/sql"
)

// maxNameLength is Postgres's, in bytes.
const maxNameLength = 63

// ignoreFlags are those of the commands that store the rules.
func ignoreFlags() []cli.Flag {
	return []cli.Flag{
		listFlag("ignore-schema", "never mark the tables of `SCHEMA`; the database keeps the rule"),
		listFlag("ignore-table", "never mark `TABLE` in any schema, or SCHEMA.TABLE; the database keeps the rule"),
	}
}

var (
	// A name may hold a space, so only a comma outside quotes ends one. That is how a variable lists several.
	listedName = regexp.MustCompile(`(?:"[^"]*"?|[^",])+`)
	// A name without quotes keeps its case, since a shell and YAML both take quotes off.
	qualifiedName = regexp.MustCompile(`^(?:("(?:[^"]|"")+"|[^".*]+)\.)?("(?:[^"]|"")+"|[^".*]+)$`)
)

// ignoreRules reads --ignore-schema and --ignore-table.
func ignoreRules(c *cli.Context) (rules []sql.IgnoreRule, _ error) {
	for _, flag := range []string{"ignore-schema", "ignore-table"} {
		for _, value := range c.StringSlice(flag) {
			for _, name := range listedName.FindAllString(value, -1) {
				if name = strings.TrimSpace(name); name == "" {
					continue
				}
				rule, err := parseIgnoreRule(name, flag == "ignore-schema")
				if err != nil {
					return nil, usagef("--%s %s: %w", flag, name, err)
				}
				rules = append(rules, rule)
			}
		}
	}
	return rules, nil
}

func parseIgnoreRule(name string, wholeSchema bool) (rule sql.IgnoreRule, _ error) {
	parts := qualifiedName.FindStringSubmatch(name)
	switch {
	case parts == nil && strings.Contains(name, "*"):
		return rule, errors.New("there are no patterns: name each table, or a whole schema with --ignore-schema")
	case wholeSchema && (parts == nil || parts[1] != ""):
		return rule, errors.New("write one schema's name, in double quotes if it holds a dot or a comma; for a table, use --ignore-table")
	case parts == nil:
		return rule, errors.New("write TABLE or SCHEMA.TABLE, with double quotes round a name that holds a dot or a comma")
	}
	for i, part := range parts[1:] {
		if part = strings.TrimSpace(part); strings.HasPrefix(part, `"`) {
			part = strings.ReplaceAll(part[1:len(part)-1], `""`, `"`)
		}
		// An empty part would widen the rule to every schema, or to every table.
		if len(part) > maxNameLength || strings.ContainsRune(part, 0) || part == "" && parts[1+i] != "" {
			return rule, errors.New("nothing in Postgres has such a name, which takes 1 to 63 bytes: write it as psql shows it")
		}
		parts[1+i] = part
	}
	if wholeSchema {
		return sql.IgnoreRule{Schema: parts[2]}, nil
	}
	return sql.IgnoreRule{Schema: parts[1], Table: parts[2]}, nil
}
