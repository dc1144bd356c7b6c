// Package journal keeps the progress of a repair on the subscriber, where it
// commits together with the change that it records.
//
// It is the comment on an empty schema. A row would be replicated onwards by a
// forwarder that publishes all tables, and stop that forwarder's subscribers.
package journal

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/backlog"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/plan"
	"github.com/shapedrop/shapedrop/sql"
)

// Journal is what a repair has done, and has left to do.
type Journal struct {
	// Unfinished is set by a repair's first transaction, and cleared by its last.
	Unfinished bool `json:"unfinished,omitempty"`
	// Paused holds the subscriptions that the repair disabled.
	Paused       []uint32             `json:"paused,omitempty"`
	Placeholders backlog.Placeholders `json:"padding"`
	// Stale holds the tables that still need their rows copied.
	Stale []uint32 `json:"stale,omitempty"`
	// Known holds the names that the repair left the copies of marked tables under.
	Known plan.Histories `json:"known,omitempty"`
	// Stored means that Read found a journal.
	Stored bool `json:"-"`

	schema string
}

// Read returns the journal of a subscriber's subscriptions to one publisher. It is
// named for the oldest of them, and is empty if no repair has written one.
func Read(ctx context.Context, db sql.DB, subscriptions []catalog.Subscription) (*Journal, error) {
	subscription := slices.MinFunc(subscriptions, func(a, b catalog.Subscription) int { return cmp.Compare(a.OID, b.OID) }).OID
	j := &Journal{schema: fmt.Sprintf("shapedrop_repair_%d", subscription)}
	var comment string
	var trusted bool
	// A journal says what to drop, so it is trusted only if its owner could act as the
	// subscription's.
	err := db.QueryRow(ctx, `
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

// Write stores the journal as part of tx.
func (j *Journal) Write(ctx context.Context, tx pgx.Tx) error {
	encoded, err := json.Marshal(j)
	if err == nil {
		_, err = tx.Exec(ctx, fmt.Sprintf("CREATE SCHEMA IF NOT EXISTS %[1]s; COMMENT ON SCHEMA %[1]s IS %s",
			j.schema, pg.Literal(string(encoded))))
	}
	if err != nil {
		return fmt.Errorf("record the repair's progress: %w", err)
	}
	return nil
}

// Erase leaves no trace of repairs on the subscriber.
func (j *Journal) Erase(ctx context.Context, db sql.DB) error {
	if _, err := db.Exec(ctx, "DROP SCHEMA IF EXISTS "+j.schema); err != nil {
		return fmt.Errorf("remove the record of finished repairs: %w", err)
	}
	return nil
}
