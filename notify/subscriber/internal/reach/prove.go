package reach

import (
	"context"
	"errors"
	"fmt"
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

// findsNothing only plans the query. One that this server cannot plan, because it
// lacks a function say, proves nothing.
func (e End) findsNothing(ctx context.Context, query string) (bool, error) {
	var explained []struct {
		Plan struct {
			Filter string `json:"One-Time Filter"`
		}
	}
	err := catalog.Look(ctx, e.DB, func(db sql.DB) error {
		// A policy that hides every row is no proof.
		if _, err := db.Exec(ctx, "SET LOCAL constraint_exclusion = on; SET LOCAL row_security = off"); err != nil {
			return err
		}
		// The extended protocol takes one statement and no more.
		return db.QueryRow(ctx, "EXPLAIN (FORMAT json) "+query, pgx.QueryExecModeExec).Scan(&explained)
	})
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok && strings.Contains("22 3F 42", failure.Code[:2]) {
		return false, nil
	}
	return err == nil && explained[0].Plan.Filter == "false", err
}
