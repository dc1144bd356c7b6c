package standin

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

// Reconcile runs now what Electric runs every minute: the schema reconciler and
// the publication check.
func (e *Electric) Reconcile() {
	e.t.Helper()
	e.work.Lock()
	defer e.work.Unlock()
	require.NoError(e.t, errors.Join(e.reconcile(e.life), e.checkPublication(e.life)))
}

func (e *Electric) requestCheck() {
	select {
	case e.recheck <- struct{}{}:
	default:
	}
}

// check runs the reconciler and the publication check in the background.
// Electric logs their failures and goes on.
func (e *Electric) check(ctx context.Context) {
	period := time.NewTicker(e.options.Period)
	defer period.Stop()
	for {
		var due bool
		select {
		case <-ctx.Done():
			return
		case <-period.C:
			// Neither runs while Electric's connections are closed.
			if e.locked(func() { due = e.disconnect != nil }); !due {
				continue
			}
		case <-e.recheck:
		}
		e.work.Lock()
		if due {
			_ = e.reconcile(ctx)
		}
		_ = e.checkPublication(ctx)
		e.work.Unlock()
	}
}

// reconcile compares the cached tables, and only those, with the catalog.
func (e *Electric) reconcile(ctx context.Context) error {
	var cached []*table
	e.locked(func() {
		if !e.deaf {
			cached = slices.Collect(maps.Values(e.inspected))
		}
	})
	for _, old := range cached {
		current, err := e.load(ctx, old.name)
		if err != nil && !errors.Is(err, errNoTable) {
			return err
		}
		if err != nil || current.oid != old.oid || !slices.Equal(current.columns, old.columns) {
			e.purge(func(s *shape) bool { return s.table.oid == old.oid })
			e.evict(old.oid)
		}
	}
	return nil
}

// checkPublication removes the shapes of tables that are gone or renamed, and
// makes the publication hold the others' tables and no more.
func (e *Electric) checkPublication(ctx context.Context) error {
	wanted := map[uint32]*table{}
	for _, s := range e.matching(func(*shape) bool { return true }) {
		wanted[s.table.oid] = s.table
	}
	rows, _ := e.pool.Query(ctx, `
		WITH member AS (
		  SELECT prrelid FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1)
		SELECT c.oid, nspname, relname, c.oid IN (TABLE member)
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
		WHERE c.oid = ANY ($2::oid[]) OR c.oid IN (TABLE member)`, e.Publication, slices.Collect(maps.Keys(wanted)))
	var oid uint32
	var n name
	var member bool
	var drop []name
	var add []*table
	valid := map[uint32]bool{}
	if _, err := pgx.ForEachRow(rows, []any{&oid, &n.schema, &n.table, &member}, func() error {
		valid[oid] = wanted[oid] != nil && wanted[oid].name == n
		switch {
		case member && !valid[oid]:
			drop = append(drop, n)
		case !member && valid[oid]:
			// The shapes are kept, though they have missed every write in the gap.
			add = append(add, wanted[oid])
		}
		return nil
	}); err != nil {
		return err
	}
	e.purge(func(s *shape) bool { return !valid[s.table.oid] })
	var failures []error
	for _, n := range drop {
		failures = append(failures, e.withLockTimeout(ctx, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, e.alterPublication()+" DROP TABLE "+n.quoted())
			return err
		}))
	}
	for _, t := range add {
		failures = append(failures, e.publish(ctx, t))
	}
	return errors.Join(failures...)
}

// publish adds a table to the publication and gives it REPLICA IDENTITY FULL,
// which takes its strongest lock and is never undone.
func (e *Electric) publish(ctx context.Context, t *table) error {
	return e.withLockTimeout(ctx, func(tx pgx.Tx) error {
		var member, full bool
		err := tx.QueryRow(ctx, `
			SELECT EXISTS (SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
			               WHERE pubname = $1 AND prrelid = c.oid), relreplident = 'f'
			FROM pg_class c WHERE c.oid = $2::oid AND c.oid = to_regclass($3)`,
			e.Publication, t.oid, t.name.quoted()).Scan(&member, &full)
		if errors.Is(err, pgx.ErrNoRows) {
			return errSchemaChanged
		}
		if err == nil && !member {
			e.locked(func() { e.published = append(e.published, t.name.String()) })
			_, err = tx.Exec(ctx, e.alterPublication()+" ADD TABLE "+t.name.quoted())
		}
		if err == nil && !full {
			_, err = tx.Exec(ctx, "ALTER TABLE "+t.name.quoted()+" REPLICA IDENTITY FULL")
		}
		return err
	})
}

func (e *Electric) alterPublication() string {
	return "ALTER PUBLICATION " + pgx.Identifier{e.Publication}.Sanitize()
}

// withLockTimeout runs a transaction that gives up on a lock after 5 s, as Electric's do.
func (e *Electric) withLockTimeout(ctx context.Context, do func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, e.pool, pgx.TxOptions{BeginQuery: "BEGIN; SET LOCAL lock_timeout = '5s'"}, do)
}
