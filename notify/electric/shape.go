package electric

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
)

// name is a table's name. Electric matches the decoy to shapes by it.
type name struct{ schema, table string }

// String quotes the name, as both SQL and Electric read it.
func (n name) String() string { return pgx.Identifier{n.schema, n.table}.Sanitize() }

// canaryQuery defines a shape that holds no rows and logs nothing. It selects
// the key alone, as every shape must, so a change of columns that removes it
// removes them all. For want of a key Electric takes every column as one.
func canaryQuery(n name, key []string) string {
	query := url.Values{"table": {n.String()}, "where": {"false"}, "log": {"changes_only"}}
	if len(key) > 0 {
		quoted := make([]string, len(key))
		for i, column := range key {
			quoted[i] = pgx.Identifier{column}.Sanitize()
		}
		query.Set("columns", strings.Join(quoted, ","))
	}
	return query.Encode()
}

// namedShape is a shape that the user wants to see dead.
type namedShape struct {
	table name
	query string
}

const maxShapes = 1000

func parseShapes(texts []string) ([]namedShape, error) {
	if len(texts) > maxShapes {
		return nil, fmt.Errorf("%d shapes are named, and the limit is %d", len(texts), maxShapes)
	}
	var shapes []namedShape
	for i, text := range texts {
		shape, err := parseShape(text)
		if err != nil {
			// Not quoted back, since a pasted request may hold the secret.
			return nil, fmt.Errorf("shape %d: %w; write it as in items?where=done&columns=id,title", i+1, err)
		}
		if !slices.Contains(shapes, shape) {
			shapes = append(shapes, shape)
		}
	}
	return shapes, nil
}

const identifier = `("(?:[^"\x00]|"")+"|[\pL_][\pL\pN_$]*)`

var (
	// Its Unicode classes are slow to compile, and most runs have no use for it.
	shapePattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?s)^(?:` + identifier + `\.)?` + identifier + `(?:\?(.*))?$`)
	})
	parameterPattern = regexp.MustCompile(`^(where|columns|queryable_columns|replica|log|params\[[0-9]+\])$`)
)

func parseShape(text string) (namedShape, error) {
	parts := shapePattern().FindStringSubmatch(text)
	if parts == nil {
		return namedShape{}, errors.New("it does not start with a table's name")
	}
	// Electric knows nothing of search_path.
	table := name{"public", unquote(parts[2])}
	if parts[1] != "" {
		table.schema = unquote(parts[1])
	}
	if len(table.schema) > 63 || len(table.table) > 63 {
		return namedShape{}, errors.New("a name is longer than 63 bytes")
	}
	query, err := url.ParseQuery(parts[3])
	if err != nil {
		return namedShape{}, errors.New("its query is not URL-encoded (% is %25, ; is %3B)")
	}
	for _, key := range slices.Sorted(maps.Keys(query)) {
		if !parameterPattern.MatchString(key) || len(query[key]) > 1 {
			return namedShape{}, errors.New("only where, params[N], columns, queryable_columns, replica and log define a shape, once each")
		}
	}
	query.Set("table", table.String())
	return namedShape{table, query.Encode()}, nil
}

func unquote(part string) string {
	if strings.HasPrefix(part, `"`) {
		return strings.ReplaceAll(part[1:len(part)-1], `""`, `"`)
	}
	// Postgres folds ASCII letters only.
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, part)
}
