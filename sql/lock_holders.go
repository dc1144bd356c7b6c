package sql

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// Conditions on a row l of pg_locks. Each operator is given its exact types, so
// that no other role's overload on the search_path is a better match.
const (
	onOurTables = `l.relation IN (SELECT oid FROM pg_catalog.pg_class WHERE relnamespace = pg_catalog.to_regnamespace('shapedrop')::oid)`
	// A capture is stopped by a lock that keeps writers out. After a restore it must
	// also lock the row of shapedrop.state, and whoever has that row has ROW SHARE on the table.
	blocksCapture = onOurTables + ` AND (l.mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock', 'AccessExclusiveLock')
		OR l.mode = 'RowShareLock' AND l.relation = (
			SELECT oid FROM pg_catalog.pg_class WHERE relname = 'state' AND relnamespace = pg_catalog.to_regnamespace('shapedrop')::oid))`
)

// holdsAdvisory is the condition for a lock with a 64-bit key, which pg_locks shows in halves.
func holdsAdvisory(key int64) string {
	return fmt.Sprintf("l.locktype = 'advisory' AND l.granted AND l.objsubid = 1 AND (l.classid::bigint << 32 | l.objid::bigint) = %d", key)
}

// LockHolder names who holds an advisory lock, as in `pid 42 of role "app"`.
// It is for messages: it works after ctx has ended, and cannot fail.
func LockHolder(ctx context.Context, db DB, key int64) string {
	names, _ := lockHolders(ctx, db, holdsAdvisory(key))
	return cmp.Or(names, "another connection")
}

// withLockHolders adds to err the connections whose locks meet a condition, if there are any.
func withLockHolders(ctx context.Context, db DB, err error, condition string) error {
	names, terminate := lockHolders(ctx, db, condition)
	if names == "" {
		return err
	}
	return fmt.Errorf("%w: a lock of shapedrop's is held by %s: wait for it, or end it with %s, and run again", err, names, terminate)
}

// lockHolders names the other connections whose locks meet a condition, and returns
// the SQL that ends them. Both are empty if it finds none, or cannot look.
func lockHolders(ctx context.Context, db DB, condition string) (names, terminate string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	// Every role may see these columns of every connection. A prepared transaction has no pid.
	rows, _ := db.Query(ctx, `
		SELECT DISTINCT coalesce(l.pid, 0), coalesce(a.usename, '')
		FROM pg_catalog.pg_locks l LEFT JOIN pg_catalog.pg_stat_activity a ON a.pid = l.pid
		WHERE l.database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())
		  AND l.pid IS DISTINCT FROM pg_catalog.pg_backend_pid() AND (`+condition+`) ORDER BY 1`)
	var (
		pid        int
		role       string
		who, steps []string
	)
	_, _ = pgx.ForEachRow(rows, []any{&pid, &role}, func() error {
		name, step := fmt.Sprintf("pid %d of role %q", pid, role), fmt.Sprintf("SELECT pg_terminate_backend(%d)", pid)
		if pid == 0 {
			name, step = "a transaction in pg_prepared_xacts", "ROLLBACK PREPARED"
		}
		who, steps = append(who, name), append(steps, step)
		return nil
	})
	return strings.Join(who, " and "), strings.Join(steps, "; ")
}
