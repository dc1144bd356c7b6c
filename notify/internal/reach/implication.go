package reach

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// Two conditions that mean the same can be spelled differently, as after a dump
// and restore, and one can follow from another. Postgres's planner can tell: it
// plans no scan for a query that a table's constraints contradict.

// proves reports whether every new row of t, in the source, satisfies a condition.
// checks are t's own, of which the planner leaves out those that are NOT VALID.
func (c *checker) proves(ctx context.Context, t *catalog.Table, condition string, checks []catalog.Constraint) bool {
	from := t.String()
	if !t.Partitioned {
		from = "ONLY " + from
	}
	query := fmt.Sprintf("SELECT FROM %s WHERE NOT (%s)", from, condition)
	for _, check := range checks {
		if check.NotValid {
			// A NULL passes a check without making it true.
			query += " AND ((" + check.Definition + ")"
			for _, name := range check.Columns {
				query += " OR " + pg.Ident(name) + " IS NULL"
			}
			query += ")"
		}
	}
	return c.explain(ctx, c.Source, query).Filter == "false"
}

// provesOfValue is proves for a domain, whose conditions refer to VALUE.
func (c *checker) provesOfValue(ctx context.Context, e End, base string, ensured []string, condition string) bool {
	return c.explain(ctx, e, fmt.Sprintf(`SELECT FROM jsonb_to_record('{}') t (value %s) WHERE NOT (%s) AND (value IS NULL OR (%s))`,
		base, condition, strings.Join(append([]string{"true"}, ensured...), ") AND ("))).Filter == "false"
}

// simplify returns constraints with their expressions as the planner spells them
// for t, or nil if it cannot make sense of one.
func (c *checker) simplify(ctx context.Context, t *catalog.Table, constraints []catalog.Constraint) []catalog.Constraint {
	constraints = slices.Clone(constraints)
	var expressions []*string
	var list []string
	for i := range constraints {
		k := &constraints[i]
		if k.Keys = slices.Clone(k.Keys); k.Definition != "" {
			expressions, list = append(expressions, &k.Definition), append(list, k.Definition)
		}
		for n := range k.Keys {
			expressions, list = append(expressions, &k.Keys[n]), append(list, k.Keys[n])
		}
	}
	// The columns come from a function, so that this needs no privilege on the table.
	var columns []string
	for _, column := range t.Columns {
		columns = append(columns, column.Definition())
	}
	p := c.explain(ctx, c.Source, fmt.Sprintf("SELECT %s FROM jsonb_to_record('{}') t (%s)", strings.Join(list, ", "), strings.Join(columns, ", ")))
	if len(p.Output) != len(expressions) {
		return nil
	}
	for i, expression := range expressions {
		*expression = p.Output[i]
	}
	return constraints
}

// A planNode is the top node of EXPLAIN's output.
type planNode struct {
	Filter string `json:"One-Time Filter"`
	Output []string
}

// explain only plans the query. One that this server cannot plan, because it lacks
// a function say, gives the zero plan, which proves nothing.
// Any other failure is kept in c.err, and fails the Check.
func (c *checker) explain(ctx context.Context, e End, query string) planNode {
	if c.err != nil {
		return planNode{}
	}
	explained := make([]struct{ Plan planNode }, 1)
	err := pg.WithRollback(ctx, e.DB, func(db sql.DB) error {
		// A policy that hides every row would also give an empty plan.
		if _, err := db.Exec(ctx, "SET LOCAL constraint_exclusion = on; SET LOCAL row_security = off"); err != nil {
			return err
		}
		// The extended protocol takes one statement and no more.
		return db.QueryRow(ctx, "EXPLAIN (VERBOSE, FORMAT json) "+query, pgx.QueryExecModeExec).Scan(&explained)
	})
	if !pg.HasClass(err, pg.ClassDataException, pg.ClassInvalidSchemaName, pg.ClassSyntaxErrorOrAccessRuleViolation) {
		c.err = err
	}
	return explained[0].Plan
}
