package subscriber

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/backlog"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/plan"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
)

// A journal is what a repair has done, and has left to do. It is kept on the subscriber,
// where it commits together with the change that it records.
//
// It is the comment on an empty schema. A row would be replicated onwards by a
// forwarder that publishes all tables, and stop that forwarder's subscribers.
type journal struct {
	// Unfinished is set by a repair's first transaction, and cleared by its last.
	Unfinished bool `json:"unfinished,omitempty"`
	// Paused holds the subscriptions that the repair disabled.
	Paused       []uint32             `json:"paused,omitempty"`
	Placeholders backlog.Placeholders `json:"padding"`
	// Stale holds the tables that still need their rows copied.
	Stale []uint32 `json:"stale,omitempty"`
	// Known holds the names that the repair left the copies of marked tables under.
	Known plan.Histories `json:"known,omitempty"`
	// Stored means that readJournal found a journal.
	Stored bool `json:"-"`

	schema string
}

// readJournal returns the journal of a subscriber's subscriptions to one publisher. It is
// named for the oldest of them, and is empty if no repair has written one.
func (n *node) readJournal(ctx context.Context, subscriptions []catalog.Subscription) (*journal, error) {
	subscription := slices.MinFunc(subscriptions, func(a, b catalog.Subscription) int { return cmp.Compare(a.OID, b.OID) }).OID
	j := &journal{schema: fmt.Sprintf("shapedrop_repair_%d", subscription)}
	var comment string
	var trusted bool
	// A journal says what to drop, so it is trusted only if its owner could act as the
	// subscription's.
	err := n.db.QueryRow(ctx, `
		SELECT coalesce(obj_description(n.oid, 'pg_namespace'), '{}'), coalesce(pg_has_role(n.nspowner, s.subowner, 'MEMBER'), true),
		       n.oid IS NOT NULL
		FROM pg_catalog.pg_subscription s LEFT JOIN pg_catalog.pg_namespace n ON n.nspname = $2::text
		WHERE s.oid = $1::oid`, subscription, j.schema).Scan(&comment, &trusted, &j.Stored)
	if err != nil {
		return nil, fmt.Errorf("read the progress of earlier repairs: %w", err)
	}
	if !trusted || json.Unmarshal([]byte(comment), j) != nil {
		return nil, fmt.Errorf("schema %s on the subscriber is not a repair's record of its progress: rename it", j.schema)
	}
	if j.Known == nil {
		j.Known = plan.Histories{}
	}
	return j, nil
}

// transact runs f in a transaction on the subscriber, and commits r.journal as f leaves
// it. f works on a new copy of the stored journal, which is discarded if it fails.
func (r *repairer) transact(ctx context.Context, f func(tx pgx.Tx) error) error {
	stored, err := r.readJournal(ctx, r.subscriptions)
	if err != nil {
		return err
	}
	before := r.journal
	r.journal = stored
	err = pgx.BeginTxFunc(ctx, r.db, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		settings := pg.FixedSettings + "; SET LOCAL statement_timeout = 0; " + pg.SetTimeout("lock_timeout", r.group.options.Timeout)
		if _, err := tx.Exec(ctx, settings); err != nil {
			return err
		}
		if err := f(tx); err != nil {
			return err
		}
		// If the lock has been lost, another repair may be at work.
		if err := r.lock.Check(); err != nil {
			return fmt.Errorf("%w: %w", errLockLost, err)
		}
		encoded, err := json.Marshal(r.journal)
		if err == nil {
			_, err = tx.Exec(ctx, fmt.Sprintf("CREATE SCHEMA IF NOT EXISTS %[1]s; COMMENT ON SCHEMA %[1]s IS %s",
				r.journal.schema, pg.Literal(string(encoded))))
		}
		if err != nil {
			return fmt.Errorf("record the repair's progress: %w", err)
		}
		return nil
	})
	if err != nil {
		r.journal = before
	}
	return err
}

// record enters a plan in the journal. local is the subscriber after its steps.
func (r *repairer) record(ctx context.Context, tx pgx.Tx, d schemaDiff, local *catalog.Catalog) error {
	r.journal.Unfinished = true
	maps.Copy(r.journal.Known, d.Known)
	for _, name := range slices.Concat(d.StaleTables(), r.remadeConstraints) {
		r.markStale(local.Named(name))
	}
	// While we hold the lock, a trigger that an interrupted resync left discards changes too.
	discarding, err := resync.DiscardingTables(ctx, tx)
	for _, oid := range discarding {
		r.markStale(local.Table(oid))
	}
	return err
}

// markStale adds a subscribed table to those whose rows have to be copied again.
func (r *repairer) markStale(table *catalog.Table) {
	if table != nil && table.Streamed && !slices.Contains(r.journal.Stale, table.OID) {
		r.journal.Stale = append(r.journal.Stale, table.OID)
	}
}

// eraseJournals erases the journals of a chain once none of its nodes owes anything.
// Until then they keep a repair from acting twice on an owed marker.
func (n *node) eraseJournals(ctx context.Context) error {
	top := n.lockChain(ctx)
	defer top.unlock(ctx)
	for _, r := range top.chain() {
		_, recent, err := r.readOwed(ctx, n.group.publisher)
		if err != nil || len(recent) > 0 {
			return err
		}
	}
	for _, r := range top.chain() {
		if r.err == nil && r.journal.Stored && !r.journal.Unfinished {
			if _, err := r.db.Exec(ctx, "DROP SCHEMA IF EXISTS "+r.journal.schema); err != nil {
				return fmt.Errorf("remove the record of finished repairs: %w", err)
			}
		}
	}
	return nil
}
