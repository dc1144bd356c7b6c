package electric

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"sync"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// namedShape is a shape that the user wants to see dead.
type namedShape struct {
	table      pg.Name
	definition string
}

func (t *Target) shapesOn(table pg.Name) []namedShape {
	return slices.DeleteFunc(slices.Clone(t.shapes), func(named namedShape) bool { return named.table != table })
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
	// Electric ignores search_path.
	table := pg.Name{Schema: unquote(cmp.Or(parts[1], "public")), Table: unquote(parts[2])}
	if len(table.Schema) > 63 || len(table.Table) > 63 {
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

// unquote reads one identifier by SQL's rules for quotes and case, which are Electric's too.
func unquote(identifier string) string {
	token, _ := sqltext.NewScanner(identifier).Token()
	return token.Text
}
