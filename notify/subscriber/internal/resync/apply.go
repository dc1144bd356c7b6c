package resync

import (
	"context"
	"fmt"
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// sameRow joins a row of the table, t, to its row of the diff, s. The lock
// keeps every row where it was when we compared.
const sameRow = "t.tableoid = s.rel AND t.ctid = s.tid"

// apply makes the changes and commits them.
func (j *job) apply(ctx context.Context, differences []difference) error {
	// The other connections have been idle for the whole copy, and may be gone.
	if err := j.refuseLocalWriters(ctx, j.work); err != nil {
		return err
	}
	if err := j.disableTriggers(ctx); err != nil {
		return err
	}
	if err := j.work.useServerSettings(ctx); err != nil {
		return err
	}
	// We have just read these pages, so fetching rows by ctid beats a scan.
	if err := j.work.run(ctx, "SET LOCAL random_page_cost = 1"); err != nil {
		return err
	}
	for _, d := range differences {
		if err := j.applyTable(ctx, d); err != nil {
			return fmt.Errorf("change %s: %w", d.table, err)
		}
	}
	if err := j.resume(ctx, j.work); err != nil {
		return err
	}
	return j.work.run(ctx, "COMMIT")
}

// applyTable deletes first and inserts last, which frees unique values before
// they are used again.
func (j *job) applyTable(ctx context.Context, d difference) error {
	err := j.change(ctx, d.deletes, fmt.Sprintf("DELETE FROM %s t USING %s s WHERE NOT s.wanted AND %s", d.onSubscriber, d.diff, sameRow))
	if err != nil {
		return err
	}
	if err := j.update(ctx, d); err != nil {
		return err
	}
	columns := d.published()
	if err := j.change(ctx, d.inserts, d.insert(columns, list(columns, incoming)+" FROM "+d.diff+" s WHERE s.tid IS NULL")); err != nil {
		return err
	}
	var rows int64
	if err := j.work.QueryRow(ctx, "SELECT count(*) FROM "+d.onSubscriber).Scan(&rows); err != nil {
		return j.work.wrap(err)
	}
	if rows != d.sent.rows {
		return fmt.Errorf("the subscriber would hold %d rows to the publisher's %d: check that its key is unique on the publisher too",
			rows, d.sent.rows)
	}
	return j.work.run(ctx, "DROP TABLE "+d.diff)
}

// update changes rows in place, which keeps the columns that only the subscriber,
// or anything downstream of it, has. Rows that trade unique values cannot be
// updated in any order, so after a collision those are replaced instead.
func (j *job) update(ctx context.Context, d difference) error {
	if d.updates == 0 {
		return nil
	}
	if err := j.work.run(ctx, "SAVEPOINT in_place"); err != nil {
		return err
	}
	err := j.updateOrReplace(ctx, d, func(c column) bool { return c.Identity })
	if !pg.HasCode(err, pg.UniqueViolation, pg.ExclusionViolation) {
		return err
	}
	// This may undo a CREATE TABLE. Rolled-back DDL can break logical decoding of the
	// transaction, but only if later DDL in it is on a table that decoding looks up.
	if err := j.work.run(ctx, "ROLLBACK TO in_place"); err != nil {
		return err
	}
	return j.updateOrReplace(ctx, d, func(c column) bool { return c.Identity || c.Unique })
}

// updateOrReplace deletes and inserts again each row that differs in a column for which
// fixed is true. It updates the other rows.
func (j *job) updateOrReplace(ctx context.Context, d difference, fixed func(column) bool) error {
	const replaced = "pg_temp.shapedrop_replaced"
	published := d.published()
	var replacements int64
	var written []column
	if fixedColumns := only(published, fixed); len(fixedColumns) > 0 {
		written = only(d.columns, func(c column) bool { return !c.Generated })
		values := list(written, func(c column) string {
			if c.TempName == "" {
				return stored(c)
			}
			return incoming(c) + " AS " + pg.Ident(c.Name)
		})
		tag, err := j.work.Exec(ctx, fmt.Sprintf(`
			CREATE TABLE %s AS WITH gone AS (DELETE FROM %s t USING %s s WHERE s.wanted AND %s AND %s RETURNING %s)
			SELECT * FROM gone`, replaced, d.onSubscriber, d.diff, sameRow, differ(fixedColumns), values))
		if err != nil {
			return j.work.wrap(err)
		}
		replacements = tag.RowsAffected()
	}
	assignments := list(only(published, func(c column) bool { return !c.Identity }),
		func(c column) string { return pg.Ident(c.Name) + " = " + incoming(c) })
	err := j.change(ctx, d.updates-replacements,
		fmt.Sprintf("UPDATE %s t SET %s FROM %s s WHERE s.wanted AND %s", d.onSubscriber, assignments, d.diff, sameRow))
	if err != nil || written == nil {
		return err
	}
	if err := j.change(ctx, replacements, d.insert(written, "* FROM "+replaced)); err != nil {
		return err
	}
	return j.work.run(ctx, "DROP TABLE "+replaced)
}

func (t *table) insert(columns []column, selection string) string {
	return fmt.Sprintf("INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s",
		t, list(columns, func(c column) string { return pg.Ident(c.Name) }), selection)
}

// change runs a statement that must affect so many rows. With none it is not run,
// since a table that lacks a replica identity may refuse it even then.
func (j *job) change(ctx context.Context, rows int64, statement string) error {
	if rows == 0 {
		return nil
	}
	tag, err := j.work.Exec(ctx, statement)
	if err != nil {
		return j.work.wrap(err)
	}
	if tag.RowsAffected() != rows {
		return fmt.Errorf("only %d of %d rows took the change: a replica trigger or a rule on the subscriber is in the way",
			tag.RowsAffected(), rows)
	}
	return nil
}

func only(columns []column, keep func(column) bool) []column {
	return slices.DeleteFunc(slices.Clone(columns), func(c column) bool { return !keep(c) })
}

// actAsReplica makes our changes fire only the triggers that the apply worker's would.
// That leaves out foreign keys, whose cascades would delete rows that the publisher has.
func (j *job) actAsReplica(ctx context.Context) error {
	err := j.work.try(ctx, "SET LOCAL session_replication_role = replica")
	if !pg.HasCode(err, pg.InsufficientPrivilege) {
		return err
	}
	at := slices.IndexFunc(j.plan.tables, func(t *table) bool { return t.hasTriggers })
	if at < 0 {
		return nil
	}
	next := "run GRANT SET ON PARAMETER session_replication_role TO " + pg.Ident(j.work.Config().User)
	if j.work.version < 15 {
		next = "before Postgres 15 that takes a superuser"
	}
	return fmt.Errorf("%s has triggers or foreign keys on the subscriber, so the role must be able to set session_replication_role: %s",
		j.plan.tables[at], next)
}
