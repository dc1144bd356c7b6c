package reach

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify/subscriber/internal/catalog"
	"github.com/shapedrop/shapedrop/sql"
)

// Two conditions that mean the same can be spelled differently, as after a dump
// and restore, and one can follow from another. Postgres's planner can tell: it
// plans no scan for a query that a table's constraints contradict.

// proves reports whether every row that t allows satisfies a check's condition.
func (e End) proves(ctx context.Context, t *catalog.Table, condition string) (bool, error) {
	from := t.String()
	if t.PartitionKey == "" {
		from = "ONLY " + from
	}
	return e.findsNothing(ctx, fmt.Sprintf("SELECT FROM %s WHERE NOT (%s)", from, condition))
}

// provesOfValue does the same for a domain, whose conditions speak of VALUE. A NULL
// passes the promised ones without making them true.
func (e End) provesOfValue(ctx context.Context, base string, promised []string, condition string) (bool, error) {
	return e.findsNothing(ctx, fmt.Sprintf(`SELECT FROM jsonb_to_record('{}') t (value %s) WHERE NOT (%s) AND (value IS NULL OR (%s))`,
		base, condition, strings.Join(append([]string{"true"}, promised...), ") AND (")))
}

func (e End) findsNothing(ctx context.Context, query string) (bool, error) {
	p, err := e.explain(ctx, query)
	return p.Filter == "false", err
}

// computesAlike reports whether two expressions on t's columns simplify to the same.
func (e End) computesAlike(ctx context.Context, t *catalog.Table, a, b string) (bool, error) {
	p, err := e.explain(ctx, fmt.Sprintf("SELECT %s, %s FROM ONLY %s WHERE false", a, b, t.Name))
	return len(p.Output) == 2 && p.Output[0] == p.Output[1], err
}

// A plan is the top node of one.
type plan struct {
	Filter string `json:"One-Time Filter"`
	Output []string
}

// explain only plans the query. One that this server cannot plan, because it lacks
// a function say, gives the zero plan, which proves nothing.
func (e End) explain(ctx context.Context, query string) (plan, error) {
	explained := make([]struct{ Plan plan }, 1)
	err := catalog.Look(ctx, e.DB, func(db sql.DB) error {
		// A policy that hides every row is no proof.
		if _, err := db.Exec(ctx, "SET LOCAL constraint_exclusion = on; SET LOCAL row_security = off"); err != nil {
			return err
		}
		// The extended protocol takes one statement and no more.
		return db.QueryRow(ctx, "EXPLAIN (VERBOSE, FORMAT json) "+query, pgx.QueryExecModeExec).Scan(&explained)
	})
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok && slices.Contains([]string{"22", "3F", "42"}, failure.Code[:2]) {
		err = nil
	}
	return explained[0].Plan, err
}
