package subscriber

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/backlog"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/plan"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
	"github.com/shapedrop/shapedrop/sql"
)

// startOver is the way out of any change that cannot be made in place.
const startOver = "make the change on the subscriber by hand, or drop the table there to have it created and copied anew, " +
	"then run shapedrop confirm --repair"

// alter changes a paused subscriber, readies it for its backlog, notes what is
// left to do and enables it, all in one transaction. So no change is made twice,
// and the worker never sees half of one.
func (t *turn) alter(ctx context.Context, s *survey) error {
	var bygone []backlog.Relation
	for _, subscription := range t.subscriptions {
		relations, err := backlog.Read(ctx, t.link(), subscription, t.passed)
		if err != nil {
			return err
		}
		bygone = append(bygone, relations...)
	}
	// The transaction may be run twice.
	said := map[string]bool{}
	say := func(statements string) {
		if !said[statements] {
			said[statements] = true
			notify.Progress(ctx, t.name+": "+statements)
		}
	}
	transact := func(f func(pgx.Tx) error) error { return t.change(ctx, f) }
	return plan.WithCasts(transact, func(tx pgx.Tx, casts *plan.Casts) error {
		if err := t.journal.Padding.Remove(ctx, tx, casts); err != nil {
			return err
		}
		d, err := s.toRepair(ctx, tx, t.journal, t.group.options)
		if err != nil {
			return err
		}
		if err := d.Blocked(); err != nil {
			return err
		}
		if len(d.Steps) > 0 {
			say(plan.Script(d.Steps))
		}
		if err := d.Run(ctx, tx, casts); err != nil {
			return fmt.Errorf("%w: %s", err, startOver)
		}
		_, local, err := t.removeObstacles(ctx, tx, s, say)
		if err != nil {
			return err
		}
		if err := t.note(ctx, tx, d, local); err != nil {
			return err
		}
		if err := t.pad(ctx, tx, casts, s, local, bygone); err != nil {
			return err
		}
		if err := t.guard(ctx, tx, s, local); err != nil {
			return err
		}
		t.group.reached("altering")
		return t.resume(ctx, tx)
	})
}

// note enters a plan in the journal. local is the subscriber after its steps.
func (t *turn) note(ctx context.Context, tx pgx.Tx, d draft, local *catalog.Catalog) error {
	t.journal.Unfinished = true
	maps.Copy(t.journal.Known, d.Known)
	for _, name := range slices.Concat(d.StaleTables(), t.unconstrained) {
		t.doubt(local.Named(name))
	}
	// While we work, the guard of an interrupted resync discards changes too.
	guarded, err := resync.Guarded(ctx, tx)
	for _, oid := range guarded {
		t.doubt(local.Table(oid))
	}
	return err
}

func (t *turn) doubt(table *catalog.Table) {
	if table != nil && table.Streamed && !slices.Contains(t.journal.Stale, table.OID) {
		t.journal.Stale = append(t.journal.Stale, table.OID)
	}
}

// pad lets the worker get past rows that were written in another shape than the
// present one. They cannot be trusted to land right, so their tables are stale.
func (t *turn) pad(ctx context.Context, tx pgx.Tx, casts *plan.Casts, s *survey, local *catalog.Catalog, relations []backlog.Relation) error {
	sinks := map[pg.Name]*catalog.Table{}
	for _, r := range relations {
		up, table := s.upstream.Named(r.Name), local.Named(r.Name)
		if streamed(local, r.Name) && streamed(s.upstream, r.Name) && len(r.Identity) > 0 && !identifies(r, table) &&
			!slices.Equal(r.Identity, up.IdentityColumns()) && up.Identity != "f" {
			return fmt.Errorf("the subscriber has yet to be sent changes to %s under its old key, and no table can take "+
				"them under two keys: drop the table there to have it created and copied anew, then run shapedrop confirm --repair", r.Name)
		}
		// A table that a marker older than the target has moved is left alone.
		if r.Matches(up) && (table != nil || up.Carried() && !r.Used) || slices.ContainsFunc(s.old, func(m notify.Marker) bool { return m.RelID == r.OID }) {
			continue
		}
		var err error
		if table == nil {
			if table = sinks[r.Name]; table == nil {
				table, err = t.journal.Padding.Sink(ctx, tx, r.Name)
				sinks[r.Name] = table
			}
		}
		if err == nil {
			err = t.journal.Padding.Add(ctx, tx, casts, r, table, up)
		}
		if err != nil {
			return fmt.Errorf("make room for rows of %s in a shape that it no longer has: %w: %s", r.Name, err, startOver)
		}
		if streamed(s.upstream, r.Name) {
			t.doubt(table)
		}
		if now := s.upstream.Table(r.OID); now != nil && now.Streamed {
			t.doubt(local.Named(now.Name))
		}
	}
	// Rows that travel under a root's name do not say which partition they were in.
	gone := len(sinks) > 0 || slices.ContainsFunc(s.recent, func(m notify.Marker) bool { return m.Kind == notify.Children })
	for _, root := range local.Tables {
		if !gone || !root.Partitioned || !root.Streamed || !streamed(s.upstream, root.Name) ||
			!slices.ContainsFunc(relations, func(r backlog.Relation) bool { return r.Name == root.Name }) {
			continue
		}
		if err := t.journal.Padding.Catch(ctx, tx, root); err != nil {
			return fmt.Errorf("make room for rows of partitions that %s no longer has: %w: %s", root.Name, err, startOver)
		}
		t.doubt(root)
	}
	if len(t.journal.Padding.Widened) == 0 {
		return nil
	}
	return t.refuseBinary()
}

// refuseBinary is for a column that is sent in two types. Text takes both, unless
// they are sent in binary.
func (t *turn) refuseBinary() error {
	for _, s := range t.subscriptions {
		if s.Binary {
			return fmt.Errorf("a column is written to in both its old and its new type, which a binary subscription cannot take: "+
				"run ALTER SUBSCRIPTION %s SET (binary = false) on the subscriber", s.Ident())
		}
	}
	return nil
}

// identifies reports whether the worker can find a row of table by what r sends.
func identifies(r backlog.Relation, table *catalog.Table) bool {
	key := table.LookupColumns()
	if key == nil {
		return len(r.Identity) == len(r.Columns)
	}
	return !slices.ContainsFunc(key, func(name string) bool { return !slices.Contains(r.Identity, name) })
}

// guard has the worker discard its changes to stale tables until each is copied.
// Until then they could collide with rows that are wrong, and stop it.
func (t *turn) guard(ctx context.Context, tx pgx.Tx, s *survey, local *catalog.Catalog) error {
	for _, oid := range t.journal.Stale {
		table := local.Table(oid)
		if table == nil || !table.Streamed || !streamed(s.upstream, table.Name) {
			continue
		}
		up := s.upstream.Named(table.Name)
		if err := t.admit(ctx, tx, table, t.upstream(), up.OID); err != nil {
			return err
		}
		for _, column := range up.Sent() {
			if table.Column(column.Name) == nil {
				return fmt.Errorf("%s lacks column %q on the subscriber, and no marker since the target was added says why: "+
					"add or rename it there", table.Name, column.Name)
			}
		}
		// A copy that is meant to differ may be refused, and must not depend on one.
		if up.Partial {
			continue
		}
		if err := resync.Guard(ctx, tx, table.Schema, table.Table, oid); err != nil {
			return fmt.Errorf("set the changes to %s aside until it is copied: %w", table.Name, err)
		}
	}
	return nil
}

// admit refuses a table that could not be copied, before anything relies on
// that. oid is its OID as seen through upstream, or 0 if it cannot be seen yet.
func (t *turn) admit(ctx context.Context, tx pgx.Tx, table *catalog.Table, upstream sql.DB, oid uint32) error {
	var shared, policed, triggered, forbidden, circular bool
	var slots []string
	err := tx.QueryRow(ctx, `
		SELECT (SELECT count(*) > 1 FROM pg_subscription_rel WHERE srrelid = $1::oid), row_security_active($1::oid),
		       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = $1::oid AND tgenabled = 'O'),
		       ARRAY(SELECT slot_name::text FROM pg_replication_slots WHERE database = current_database())`, table.OID).
		Scan(&shared, &policed, &triggered, &slots)
	for _, below := range t.below {
		slots = slices.DeleteFunc(slots, func(slot string) bool { return slices.Contains(below.slots, slot) })
	}
	if err == nil {
		err = pg.WithRollback(ctx, upstream, func(db sql.DB) error {
			return db.QueryRow(ctx, `
			SELECT EXISTS (SELECT FROM pg_catalog.pg_class WHERE oid = $1::oid AND (row_security_active(oid) OR
			               NOT has_table_privilege(oid, 'SELECT') OR NOT has_table_privilege(oid, 'UPDATE, DELETE, TRUNCATE'))),
			       EXISTS (SELECT FROM pg_catalog.pg_subscription_rel r JOIN pg_catalog.pg_subscription s ON s.oid = r.srsubid
			               WHERE r.srrelid = $1::oid AND s.subslotname = ANY ($2::name[]))`,
				oid, slots).Scan(&forbidden, &circular)
		})
	}
	reason := ""
	switch {
	case err != nil:
		return fmt.Errorf("see whether %s can be copied: %w", table.Name, err)
	case shared:
		reason = "another subscription also feeds it, and those rows would be deleted: change it by hand"
	case circular:
		reason = "it also replicates back to the publisher: change it by hand"
	case policed || forbidden:
		reason = "a role may not see or lock all of it: connect to both sides with BYPASSRLS, SELECT and UPDATE"
	case triggered && !mayActAsReplica(ctx, tx):
		reason = "it has triggers or foreign keys: GRANT SET ON PARAMETER session_replication_role to the subscriber's role"
	default:
		return nil
	}
	return fmt.Errorf("the rows of %s have to be copied again, but %s", table.Name, reason)
}

func mayActAsReplica(ctx context.Context, tx pgx.Tx) bool {
	trial, err := tx.Begin(ctx)
	if err != nil {
		return false
	}
	defer trial.Rollback(ctx)
	_, err = trial.Exec(ctx, "SET LOCAL session_replication_role = replica")
	return err == nil
}
