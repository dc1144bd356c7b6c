package standin

import (
	"context"
	"errors"
	"maps"
	"strings"

	"github.com/jackc/pgx/v5"
)

type name struct{ schema, table string }

func (n name) String() string { return n.schema + "." + n.table }
func (n name) quoted() string { return pgx.Identifier{n.schema, n.table}.Sanitize() }

// table is what Electric's inspector holds. Enum labels, column numbers and
// storage are absent, which is why changes to them go unnoticed.
type table struct {
	name     name
	oid      uint32
	columns  []column
	children []name
}

type column struct {
	Name    string
	Type    string
	SQLType string
	NotNull bool
	// KeyIndex is the column's position in the primary key, or -1.
	KeyIndex int
}

// key is the primary key or, for want of one, every column.
func (t *table) key() (names []string) {
	for _, c := range t.columns {
		if c.KeyIndex >= 0 {
			names = append(names, c.Name)
		}
	}
	if names == nil {
		return t.names()
	}
	return names
}

func (t *table) names() (names []string) {
	for _, c := range t.columns {
		names = append(names, c.Name)
	}
	return names
}

var errNoTable = errors.New("no such table")

// inspect answers from a cache that has no time limit.
func (e *Electric) inspect(ctx context.Context, n name) (t *table, err error) {
	if e.locked(func() { t = e.inspected[n] }); t != nil {
		return t, nil
	}
	if t, err = e.load(ctx, n); err == nil {
		e.locked(func() { e.inspected[n] = t })
	}
	return t, err
}

func (e *Electric) evict(oid uint32) {
	e.locked(func() {
		maps.DeleteFunc(e.inspected, func(_ name, t *table) bool { return t.oid == oid })
	})
}

func (e *Electric) load(ctx context.Context, n name) (*table, error) {
	t := &table{name: n}
	var children [][2]string
	err := e.pool.QueryRow(ctx, `
		SELECT c.oid,
		       (SELECT json_agg(json_build_object(
		                 'Name', attname, 'Type', typname, 'SQLType', format_type(atttypid, atttypmod),
		                 'NotNull', attnotnull, 'KeyIndex', coalesce(array_position(conkey, attnum) - 1, -1))
		               ORDER BY attnum)
		        FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
		        LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p'
		        WHERE attrelid = c.oid AND attnum > 0),
		       (SELECT json_agg(ARRAY[nspname, relname])
		        FROM pg_inherits JOIN pg_class ON pg_class.oid = inhrelid AND relispartition
		        JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE inhparent = c.oid)
		FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE n.nspname = $1 AND c.relname = $2 AND c.relkind IN ('r', 'p')`,
		n.schema, n.table).Scan(&t.oid, &t.columns, &children)
	if errors.Is(err, pgx.ErrNoRows) || err == nil && t.columns == nil {
		return nil, errNoTable
	}
	for _, child := range children {
		t.children = append(t.children, name{child[0], child[1]})
	}
	return t, err
}

// identifiers splits text at separator, by SQL's rules for quotes and case.
func identifiers(text string, separator rune) []string {
	var parts []string
	var part strings.Builder
	quoted, justClosed := false, false
	for _, r := range text {
		switch {
		case r == '"':
			if justClosed {
				part.WriteRune(r)
			}
			quoted = !quoted
		case quoted:
			part.WriteRune(r)
		case r == separator:
			parts = append(parts, part.String())
			part.Reset()
		default:
			part.WriteString(strings.ToLower(string(r)))
		}
		justClosed = r == '"' && !quoted
	}
	return append(parts, part.String())
}
