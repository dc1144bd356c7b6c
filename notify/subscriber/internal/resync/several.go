package resync

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// A caller that is about to resync several tables guards them all first, and
// keeps the guards discarding from one Run to the next.

// Hold lets guards discard until tx ends.
func Hold(ctx context.Context, tx pgx.Tx) error {
	if _, err := tx.Exec(ctx, hold()); err != nil {
		return fmt.Errorf("wait for a resync of this subscriber to finish: %w", err)
	}
	return nil
}

// Held returns the options for a Run by a caller that has called Hold.
func Held() Options { return Options{held: true} }

func hold() string { return fmt.Sprintf("SELECT pg_advisory_xact_lock(%d)", discardLock) }

// Guard guards a table on the subscriber until a Run of it succeeds.
func Guard(ctx context.Context, tx pgx.Tx, schema, table string, oid uint32) error {
	var exists bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = $1::oid AND tgname = $2::text)`,
		oid, guardTrigger).Scan(&exists)
	if err == nil {
		_, err = tx.Exec(ctx, strings.Join(arm(schema, table, oid, exists), ";\n"))
	}
	return err
}

// Guarded returns the subscriber's tables that have an armed guard.
func Guarded(ctx context.Context, tx pgx.Tx) ([]uint32, error) {
	rows, _ := tx.Query(ctx, `SELECT tgrelid FROM pg_catalog.pg_trigger
		WHERE tgname = $1::text AND tgparentid = 0 AND tgenabled <> 'D' ORDER BY 1`, guardTrigger)
	return pgx.CollectRows(rows, pgx.RowTo[uint32])
}
