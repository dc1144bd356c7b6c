package check

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// DDL that is rolled back to a savepoint leaves dead catalog rows, which logical decoding
// goes on treating as its transaction's. pg.ErrStartOver says what comes of that. An
// EXCEPTION block is a savepoint too, but most catch an error that came before any row was
// written, so only the catalogs can tell.

// catalogWritesQuery reads the catalogs that describe a table to a slot. The counters
// include what was rolled back, and the rows do not.
const catalogWritesQuery = `
	SELECT coalesce(pg_current_xact_id_if_assigned()::text, ''), pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
	       json_agg(json_build_object('Rows', rows, 'Places', places, 'Updated', pg_stat_get_xact_tuples_updated(catalog),
	           'Net', CASE WHEN current_setting('track_counts')::bool
	                       THEN pg_stat_get_xact_tuples_inserted(catalog) - pg_stat_get_xact_tuples_deleted(catalog) ELSE rows END) ORDER BY place)
	FROM (SELECT 0, 'pg_class'::regclass, count(*), sum(hashtid(ctid)) FROM pg_class
	      UNION ALL SELECT 1, 'pg_attribute', count(*), sum(hashtid(ctid)) FROM pg_attribute
	      UNION ALL SELECT 2, 'pg_type', count(*), sum(hashtid(ctid)) FROM pg_type) c (place, catalog, rows, places)`

// catalogWrites is the state of the open transaction, between two statements.
type catalogWrites struct {
	transaction string
	// ended is past the last transaction or subtransaction that has ended.
	ended int64
	// catalogs begins with pg_class. It is empty if the server would not say.
	catalogs []catalogCounts
}

// catalogCounts has a catalog's rows and a hash of their places, how many updates were
// tried, and how many more inserts than deletes.
type catalogCounts struct{ Rows, Places, Updated, Net int64 }

func (w *catalogWrites) read(ctx context.Context, conn *pgx.Conn) error {
	return conn.QueryRow(ctx, catalogWritesQuery).Scan(&w.transaction, &w.ended, &w.catalogs)
}

// differs reports whether the catalogs hold other rows than they did before.
func (w catalogWrites) differs(before catalogWrites) bool {
	return !slices.EqualFunc(w.catalogs, before.catalogs, func(a, b catalogCounts) bool { return a.Places == b.Places })
}

// lostWrites reports whether a statement wrote catalog rows and rolled them back. Either the
// rows that it added do not add up, or it changed a table, a subtransaction of it was
// aborted, and every table is as it was.
func (w catalogWrites) lostWrites(before catalogWrites) bool {
	addsUp := slices.EqualFunc(w.catalogs, before.catalogs, func(a, b catalogCounts) bool { return a.Rows-b.Rows == a.Net-b.Net })
	now, was := w.catalogs[0], before.catalogs[0]
	return !addsUp || now.Updated > was.Updated && now.Places == was.Places && w.ended > before.ended
}

// rollback is a statement that rolled DDL back, and its transaction.
type rollback struct {
	*statement
	transaction string
}

// anyHandler reports whether any SQL that check runs has an EXCEPTION block.
func (t *trace) anyHandler() bool {
	return slices.ContainsFunc(t.scripts(t.migrations), func(script string) bool { return sqltext.Contains(script, "exception when") })
}

// watchRollbacks runs a statement, and notes whether it rolls DDL back, or is DDL that follows
// such a statement. Outside a transaction Postgres may reset the counters at any time.
func (t *trace) watchRollbacks(ctx context.Context, conn *pgx.Conn, at *statement, run func() error) error {
	rollsBack, catches := at.Starts("rollback") && at.Has("to"), t.catches && runsCode(at.Statement)
	follows := t.rolledBack != nil && (at.Starts("create|alter|drop|truncate|cluster|reindex|refresh|grant|revoke") || runsCode(at.Statement))
	if !pg.InTransaction(conn) || !rollsBack && !catches && !follows {
		return run()
	}
	var before, after catalogWrites
	if err := observe(ctx, conn, before.read); err != nil {
		return err
	}
	if err := run(); err != nil {
		return err
	}
	if err := observe(ctx, conn, after.read); err != nil || len(before.catalogs) == 0 || len(after.catalogs) == 0 {
		return err
	}
	// check gives each file a transaction, where such a tool gives them one between them.
	if t.rolledBack != nil && t.rolledBack.transaction != after.transaction && !t.tool.OneTransaction {
		t.rolledBack = nil
	}
	changed := after.differs(before)
	if t.rolledBack == nil && (rollsBack && changed || catches && after.lostWrites(before)) {
		t.rolledBack = &rollback{at, after.transaction}
	}
	if t.rolledBack != nil && changed && !rollsBack {
		t.reportRollback(at)
	}
	return nil
}

// reportRollback reports t.rolledBack, now that more DDL has come.
func (t *trace) reportRollback(more *statement) {
	at, how := t.rolledBack.statement, "an EXCEPTION block"
	if at.Starts("rollback") {
		how = "ROLLBACK TO"
	}
	// Within one statement, the order cannot be seen.
	where := "this statement also runs DDL that stays"
	if more != at {
		where = fmt.Sprintf("%s:%d runs more in the same transaction", more.file.Name, more.line)
	}
	t.add(at.locate(newFinding(finding.DDLAfterRollback, "%s undoes DDL, and %s", how, where)))
	t.rolledBack = nil
}

// noteStatement keeps t.standing up to date with a statement that is about to run.
func (t *trace) noteStatement(next *statement) {
	savepoint := func(s *statement) string { return s.Tokens[len(s.Tokens)-1:].Name() }
	if !next.Starts("rollback|abort") {
		t.standing = append(t.standing, next)
		return
	}
	// released counts the savepoints of that name which are no longer there to return to.
	toSavepoint, released := next.Has("to"), 0
	for i, s := range slices.Backward(t.standing) {
		named := toSavepoint && savepoint(s) == savepoint(next)
		switch {
		case named && s.Starts("release"):
			released++
		case named && s.Starts("savepoint") && released > 0:
			released--
		case named && s.Starts("savepoint"), s.file != next.file, s.Starts("begin|start|commit|end"):
			t.standing = t.standing[:i+1]
			return
		}
	}
	t.standing = nil
}
