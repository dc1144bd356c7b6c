package pg

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/sql"
)

// FixedSettings is the SQL that makes names and values read alike on every server,
// until the end of the transaction. It takes no snapshot.
//
// The search_path is cleared so that names print with their schema, and so that no
// other role's overload of an operator is used. JIT is off because compiling our
// queries takes longer than running them.
const FixedSettings = `SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL jit = off;
	SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = postgres; SET LOCAL TimeZone = 'UTC';
	SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex; SET LOCAL array_nulls = on; SET LOCAL xmloption = content;
	SET LOCAL standard_conforming_strings = on; SET LOCAL quote_all_identifiers = off`

// SetTimeout returns the SQL that sets a timeout, such as lock_timeout, for the
// transaction. It keeps within the setting's range, in which 0 would mean no limit.
func SetTimeout(setting string, d time.Duration) string {
	return fmt.Sprintf("SET LOCAL %s = %d", setting, min(max(d.Milliseconds(), 1), math.MaxInt32))
}

// WithRollback runs queries under FixedSettings, in a transaction or a savepoint
// that it then rolls back. So it leaves db as it was, even if one of them fails.
func WithRollback(ctx context.Context, db sql.DB, queries func(sql.DB) error) error {
	begin := "SAVEPOINT shapedrop_read; " + FixedSettings
	if conn, ok := db.(Conn); ok && InTransaction(conn) {
		// A transaction that pgx did not begin may be a migration's, which may have set a role.
		begin += "; SET LOCAL role TO DEFAULT"
	} else if _, open := db.(pgx.Tx); !open {
		tx, err := db.Begin(ctx)
		if err != nil {
			return err
		}
		defer tx.Rollback(ctx)
		if _, err := tx.Exec(ctx, FixedSettings); err != nil {
			return err
		}
		return queries(tx)
	}
	if _, err := db.Exec(ctx, begin); err != nil {
		return err
	}
	err := queries(db)
	_, undo := db.Exec(ctx, "ROLLBACK TO shapedrop_read; RELEASE shapedrop_read")
	return cmp.Or(undo, err)
}
