package pg

import (
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql"
)

// Name is a table's qualified name.
type Name struct {
	Schema string `json:"schema"`
	Table  string `json:"table"`
}

// String returns the name as SQL spells it, always quoted.
func (n Name) String() string { return pgx.Identifier{n.Schema, n.Table}.Sanitize() }

// Ident quotes one name for SQL.
func Ident(name string) string { return pgx.Identifier{name}.Sanitize() }

// Idents quotes names for SQL, with commas between.
func Idents(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = Ident(name)
	}
	return strings.Join(quoted, ", ")
}

// Literal quotes text for SQL.
func Literal(text string) string { return sql.Literal(text) }
