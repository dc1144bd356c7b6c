package catalog

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"

	"github.com/shapedrop/shapedrop/sql"
)

// Constraint is a rule that the rows of a table, or the values of a domain, obey.
type Constraint struct {
	TableOID uint32 `json:"table"`
	Name     string `json:"name"`
	// Kind is pg_constraint.contype: "c", "f" or "x"; or "u" for any unique index, and
	// "g" for a generated column.
	Kind string `json:"kind"`
	// Definition is the condition of a check or of a partial index, the whole of an
	// exclusion constraint, or a generated column's expression.
	Definition string `json:"definition"`
	// Refers is the table that a foreign key refers to.
	Refers Name `json:"refers"`
	// Keys are the columns and expressions of a unique index, as SQL.
	Keys []string `json:"keys"`
	// Columns are those that it reads.
	Columns          []string `json:"columns"`
	Deferrable       bool     `json:"deferrable"`
	NullsNotDistinct bool     `json:"nulls_not_distinct"`
	// Index means that it is a unique index that no constraint owns.
	Index bool `json:"index"`
	// Inherited means that it comes and goes with a parent's.
	Inherited bool `json:"inherited"`
}

//go:embed constraints.sql
var constraintsQuery string

// Constraints returns those of the given tables, by the table's OID. Spelling an
// expression waits for its table's lock, which is why Read leaves them out.
func Constraints(ctx context.Context, db sql.DB, tables []uint32) (map[uint32][]Constraint, error) {
	var all []Constraint
	err := Look(ctx, db, func(db sql.DB) error {
		var encoded []byte
		if err := db.QueryRow(ctx, constraintsQuery, tables).Scan(&encoded); err != nil {
			return err
		}
		return json.Unmarshal(encoded, &all)
	})
	if err != nil {
		return nil, fmt.Errorf("read the constraints: %w", err)
	}
	byTable := map[uint32][]Constraint{}
	for _, c := range all {
		byTable[c.TableOID] = append(byTable[c.TableOID], c)
	}
	return byTable, nil
}
