package catalog

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// Constraint is a rule that the rows of a table, or the values of a domain, obey.
type Constraint struct {
	TableOID uint32 `json:"table"`
	Name     string `json:"name"`
	Kind     string `json:"kind"`
	// Definition is the condition of a check or of a partial index, the whole of an
	// exclusion constraint, or a generated column's expression.
	Definition string `json:"definition"`
	// From is the table that a Referrer belongs to.
	From pg.Name `json:"from"`
	// Keys are the columns and expressions of a unique index or a Referrer, as SQL.
	Keys []string `json:"keys"`
	// Calls is a hash of the users' functions that it calls.
	Calls string `json:"calls"`
	// Columns are those that it reads.
	Columns          []string `json:"columns"`
	Deferrable       bool     `json:"deferrable"`
	NullsNotDistinct bool     `json:"nulls_not_distinct"`
	// Nondeterministic means that a key's collation takes unlike strings as equal.
	Nondeterministic bool `json:"nondeterministic"`
	// NotValid means that only new rows are known to obey it.
	NotValid bool `json:"not_valid"`
	// Index means that it is a unique index that no constraint owns.
	Index bool `json:"index"`
	// Inherited means that it comes and goes with a parent's.
	Inherited bool `json:"inherited"`
}

// The kinds of Constraint.
const (
	Check     = "c"
	Exclusion = "x"
	// Unique is any unique index.
	Unique = "u"
	// Generated is the expression of a generated column.
	Generated = "g"
	// Referrer is a foreign key that refers to the table.
	Referrer = "f"
)

//go:embed constraints.sql
var constraintsQuery string

// Constraints returns those of the given tables, by the table's OID. Spelling an
// expression waits for its table's lock, which is why Read leaves them out.
func Constraints(ctx context.Context, db sql.DB, tables []uint32) (map[uint32][]Constraint, error) {
	var all []Constraint
	err := pg.WithRollback(ctx, db, func(db sql.DB) error {
		return db.QueryRow(ctx, constraintsQuery, pg.KeepPlan(db), tables).Scan(&all)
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

// Busy returns the tables that Constraints would have to wait for just now.
func Busy(ctx context.Context, db sql.DB) (tables []uint32, err error) {
	err = db.QueryRow(ctx, `
		SELECT ARRAY(SELECT relation FROM pg_catalog.pg_locks
		             WHERE mode = 'AccessExclusiveLock' AND locktype = 'relation' AND pid IS DISTINCT FROM pg_catalog.pg_backend_pid()
		               AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())
		             EXCEPT SELECT relation FROM pg_catalog.pg_locks WHERE pid = pg_catalog.pg_backend_pid() AND granted)`).Scan(&tables)
	return tables, err
}
