// Package decoy has Electric remove every shape on a table. A decoy is an empty
// table that has the real one's name for one transaction, in which it is published,
// truncated and dropped. Electric matches what it reads to its shapes by name.
//
//	decoy.go    sending decoys
//	holders.go  whether a name is free for a decoy, and what has it if not
//	guard.go    refusing a decoy that could harm another reader, with guard.sql
package decoy

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

const (
	// sendBudget is how long one call to Send goes on starting transactions.
	sendBudget = 5 * time.Second
	// maxBatch keeps one transaction's locks well within max_locks_per_transaction
	// times max_connections.
	maxBatch = 200
	// A table that is in use is tried this often in one call, with a pause in
	// between for the queries that queued behind the try.
	lockTries = 3
	lockPause = 200 * time.Millisecond
)

// begin takes a transaction id before anything else. A slot created from then on
// waits for this transaction and never decodes it, so the guard sees every slot that
// could. lock_timeout bounds how long queries queue behind the rename of a real
// table, and the other timeout how long that stays locked if this process stalls.
const begin = `BEGIN ISOLATION LEVEL READ COMMITTED;
	SET LOCAL lock_timeout = '100ms';
	SET LOCAL idle_in_transaction_session_timeout = '5s';
	SET LOCAL shapedrop.quiet = on;
	SELECT pg_current_xact_id()`

var errBusy = errors.New("the table is in use")

// Sender sends decoys to the Electric that reads Publication.
type Sender struct {
	DB          *pgxpool.Pool
	Publication string
	// Slots are those of all the known Electrics. Vouched names the other slots,
	// and the standbys, that the user says a decoy cannot harm.
	Slots, Vouched []string
}

// Send sends one decoy under each holder's name, none of which may repeat. It calls record
// inside each transaction, with the names that it carries. It returns an entry for each
// name that there was time to try: nil, a *Refusal, or an error that is worth another try.
func (s Sender) Send(ctx context.Context, holders []Holder, record func(pgx.Tx, []pg.Name) error) map[pg.Name]error {
	outcomes := map[pg.Name]error{}
	deadline := time.Now().Add(sendBudget)
	pending := batches(holders)
	for try := 0; try < lockTries && len(pending) > 0; try++ {
		if try > 0 && pg.Sleep(ctx, lockPause) != nil {
			break
		}
		pending = slices.DeleteFunc(pending, func(batch []Holder) bool {
			if time.Now().After(deadline) {
				return true
			}
			err := s.sendBatch(ctx, batch, record)
			for _, h := range batch {
				outcomes[h.Name] = err
			}
			return !errors.Is(err, errBusy)
		})
	}
	return outcomes
}

// Fence sends a decoy under a name that no shape has, so that Electric's slot moves
// past the earlier ones. Electric confirms a transaction at once, but only up to the
// start of its commit record, and the WAL after that up to 15 s later. SQL can learn
// only a position after a commit. A fence merely saves time, so it may fail.
func (s Sender) Fence(ctx context.Context) {
	fence := Holder{Name: pg.Name{Schema: "shapedrop", Table: "electric_fence"}, schemaExists: true}
	s.Send(ctx, []Holder{fence}, func(pgx.Tx, []pg.Name) error { return nil })
}

// batches groups names into transactions, each within one schema. Free names come
// first. A name that is in use gets a transaction to itself, so that no real table is
// ever locked while another is waited for.
func batches(holders []Holder) (all [][]Holder) {
	var inUse [][]Holder
	var schemas []string
	free := map[string][]Holder{}
	for _, h := range holders {
		if h.kind != "" {
			inUse = append(inUse, []Holder{h})
		} else if free[h.Schema] = append(free[h.Schema], h); len(free[h.Schema]) == 1 {
			schemas = append(schemas, h.Schema)
		}
	}
	for _, schema := range schemas {
		all = slices.AppendSeq(all, slices.Chunk(free[schema], maxBatch))
	}
	return append(all, inUse...)
}

func (s Sender) sendBatch(ctx context.Context, batch []Holder, record func(pgx.Tx, []pg.Name) error) error {
	var names []pg.Name
	var tables []string
	for _, h := range batch {
		names, tables = append(names, h.Name), append(tables, h.Table)
	}
	err := pgx.BeginTxFunc(ctx, s.DB, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
		if err := record(tx, names); err != nil {
			return err
		}
		var allTables bool
		if err := tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = $1 AND puballtables)",
			s.Publication).Scan(&allTables); err != nil {
			return err
		}
		create, truncate := scripts(batch, s.Publication, allTables)
		if _, err := tx.Exec(ctx, create); err != nil {
			return err
		}
		if refusals, err := s.guard(ctx, tx, batch[0].Schema, tables); err != nil {
			return err
		} else if len(refusals) > 0 {
			return refusals[0]
		}
		_, err := tx.Exec(ctx, truncate)
		return err
	})
	switch {
	case pg.HasCode(err, pg.InsufficientPrivilege):
		return MissingRight("this role lacks a right that the decoy needs (" + pg.ServerError(err).Message + ")")
	case pg.HasCode(err, pg.LockNotAvailable, pg.DeadlockDetected):
		return errBusy
	}
	return err
}

// scripts returns the SQL that creates and publishes the decoys, and the SQL that
// truncates them and leaves everything as it was.
func scripts(batch []Holder, publication string, allTables bool) (create, truncate string) {
	// A subscriber that is sent the decoy in spite of the guard lacks this
	// column, so it stops with an error instead of emptying its table.
	column := "shapedrop_decoy_" + strings.ToLower(rand.Text())
	var before, after, names []string
	if schema := pg.Ident(batch[0].Schema); !batch[0].schemaExists {
		before, after = append(before, "CREATE SCHEMA "+schema), append(after, "DROP SCHEMA "+schema)
	}
	for i, h := range batch {
		if h.kind != "" {
			// ALTER TABLE renames views, sequences and indexes too.
			object := "TABLE"
			if h.kind == "T" || h.kind == "c" {
				object = "TYPE"
			}
			aside := pg.Name{Schema: h.Schema, Table: fmt.Sprintf("%s_%d", column, i)}
			before = append(before, fmt.Sprintf("ALTER %s %s RENAME TO %s", object, h.Name, aside.Table))
			after = append(after, fmt.Sprintf("ALTER %s %s RENAME TO %s", object, aside, pg.Ident(h.Table)))
		}
		before = append(before, fmt.Sprintf("CREATE TABLE %s (%s boolean)", h.Name, column))
		names = append(names, h.String())
	}
	decoys := strings.Join(names, ", ")
	if !allTables {
		before = append(before, "ALTER PUBLICATION "+pg.Ident(publication)+" ADD TABLE "+decoys)
	}
	after = append([]string{"TRUNCATE " + decoys, "DROP TABLE " + decoys}, after...)
	return strings.Join(before, ";\n"), strings.Join(after, ";\n")
}
