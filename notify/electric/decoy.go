package electric

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// beginDecoy takes a transaction id before anything else. A slot created from
// then on waits for this transaction and never decodes it, so the slots that
// the guard sees are all that could. The timeouts bound how long a real table is
// waited for, with everyone queued behind, and held if this process stalls.
const beginDecoy = `BEGIN ISOLATION LEVEL READ COMMITTED;
	SET LOCAL lock_timeout = '100ms';
	SET LOCAL idle_in_transaction_session_timeout = '5s';
	SET LOCAL shapedrop.quiet = on;
	SELECT pg_current_xact_id()`

const rightsAdvice = "use a role that owns the table and Electric's publication, and may CREATE in the schema"

// errBusy marks a decoy that lost a race, and is worth sending again soon.
var errBusy = errors.New("the table is in use")

// sendDecoys has Electric remove every shape under some names in one schema.
// record runs in the same transaction. An error may be a *refusal or errBusy.
func (t *Target) sendDecoys(ctx context.Context, places []place, record func(pgx.Tx) error) error {
	schema := places[0].name.schema
	var tables []string
	for _, at := range places {
		tables = append(tables, at.name.table)
	}
	err := pgx.BeginTxFunc(ctx, t.db, pgx.TxOptions{BeginQuery: beginDecoy}, func(tx pgx.Tx) error {
		if err := record(tx); err != nil {
			return err
		}
		var publishesAll bool
		if err := tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1 AND puballtables)",
			t.publication).Scan(&publishesAll); err != nil {
			return err
		}
		raise, strike := decoyScripts(places, t.publication, publishesAll)
		if _, err := tx.Exec(ctx, raise); err != nil {
			return err
		}
		refusals, err := t.guard(ctx, tx, schema, tables)
		if err != nil {
			return err
		}
		if len(refusals) > 0 {
			return refusals[0]
		}
		_, err = tx.Exec(ctx, strike)
		return err
	})
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch failure.Code {
		case "42501": // insufficient_privilege
			return &refusal{
				What: "this role lacks a right that the decoy needs (" + failure.Message + ")",
				Fix:  rightsAdvice,
			}
		case "55P03", "40P01": // lock_not_available, deadlock_detected
			return errBusy
		}
	}
	return err
}

// decoyScripts returns the SQL that puts the decoys in place, and the SQL that
// truncates them and leaves everything as it was.
func decoyScripts(places []place, publication string, publishesAll bool) (raise, strike string) {
	// A subscriber that is sent the decoy in spite of the guard lacks this
	// column, so it stops with an error instead of emptying its table.
	column := "shapedrop_decoy_" + strings.ToLower(rand.Text())
	var before, after, names []string
	if at := places[0]; !at.schemaExists {
		schema := pgx.Identifier{at.name.schema}.Sanitize()
		before, after = append(before, "CREATE SCHEMA "+schema), append(after, "DROP SCHEMA "+schema)
	}
	for i, at := range places {
		if at.relKind != "" {
			// ALTER TABLE renames views, sequences and indexes too.
			object := "TABLE"
			if at.relKind == "T" || at.relKind == "c" {
				object = "TYPE"
			}
			aside := name{at.name.schema, fmt.Sprintf("%s_%d", column, i)}
			before = append(before, fmt.Sprintf("ALTER %s %s RENAME TO %s", object, at.name, aside.table))
			after = append(after, fmt.Sprintf("ALTER %s %s RENAME TO %s", object, aside, pgx.Identifier{at.name.table}.Sanitize()))
		}
		before = append(before, fmt.Sprintf("CREATE TABLE %s (%s boolean)", at.name, column))
		names = append(names, at.name.String())
	}
	decoys := strings.Join(names, ", ")
	if !publishesAll {
		before = append(before, "ALTER PUBLICATION "+pgx.Identifier{publication}.Sanitize()+" ADD TABLE "+decoys)
	}
	after = append([]string{"TRUNCATE " + decoys, "DROP TABLE " + decoys}, after...)
	return strings.Join(before, ";\n"), strings.Join(after, ";\n")
}

// fence sends a decoy under a name that no shape has. Electric acknowledges a
// transaction at once, but only as far as the start of its commit record, and
// the WAL beyond that up to 15 s later. The end of a commit is all that SQL can
// learn, so it takes a later transaction to see that Electric is past it.
func (t *Target) fence(ctx context.Context) error {
	at := place{name: name{"shapedrop", "electric_fence"}, schemaExists: true}
	return t.sendDecoys(ctx, []place{at}, func(pgx.Tx) error { return nil })
}
