package resync

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// A discardTrigger frees a stuck apply worker by discarding its changes to one table,
// which the resync is about to make up for. Unlike ALTER SUBSCRIPTION SKIP, it keeps the
// same transaction's changes to other tables. What it does with a row depends on:
//
//	discardLock is held  it has discarded before  the row
//	yes                  either                   is discarded
//	no                   no                       is applied
//	no                   yes                      raises an error, which stops the worker
type discardTrigger struct {
	// Table and Function are as SQL spells them.
	Table, Function string
	// Ours means that it is on one of the tables of this job.
	Ours bool
	// Enabled is false once a resync of the table has committed.
	Enabled, Discarded bool
}

//go:embed discard_trigger.sql
var triggerBody string

const (
	// Triggers fire in order of name. Ours must be first, since another may be what fails.
	triggerName = "0_shapedrop_resync"

	// resyncLock is held by the one resync that may work on a subscriber, and
	// discardLock while changes may be discarded. That is one lock for all tables,
	// so a worker stuck on two can be freed by resyncing one after the other.
	resyncLock  int64 = 0x7368_6472_7379_6e01
	discardLock int64 = resyncLock + 1
)

// AllowDiscards makes discard triggers discard until tx ends. A caller that resyncs
// several tables calls it first, then AddDiscardTrigger for each table, and then Run
// with DiscardsAllowed.
func AllowDiscards(ctx context.Context, tx pgx.Tx) error {
	if _, err := tx.Exec(ctx, advisoryLock(discardLock)); err != nil {
		return fmt.Errorf("wait for a resync of this subscriber to finish: %w", err)
	}
	return nil
}

// DiscardsAllowed returns the options for a Run by a caller that has called AllowDiscards.
func DiscardsAllowed() Options { return Options{discardLockHeld: true} }

func advisoryLock(key int64) string { return fmt.Sprintf("SELECT pg_advisory_xact_lock(%d)", key) }

// DiscardingTables returns the subscriber's tables that have an enabled discard trigger.
func DiscardingTables(ctx context.Context, tx pgx.Tx) ([]uint32, error) {
	rows, _ := tx.Query(ctx, `SELECT tgrelid FROM pg_catalog.pg_trigger
		WHERE tgname = $1::text AND tgparentid = 0 AND tgenabled <> 'D' ORDER BY 1`, triggerName)
	return pgx.CollectRows(rows, pgx.RowTo[uint32])
}

// lockOutResyncs waits for any other resync of the subscriber, and keeps further ones out
// until the transaction ends.
func (s *session) lockOutResyncs(ctx context.Context) error {
	// Have the server free the lock if we are killed in mid-statement. Not every platform can.
	_ = s.try(ctx, "SET LOCAL client_connection_check_interval = 500")
	err := s.run(ctx, advisoryLock(resyncLock))
	if pg.HasCode(err, pg.LockNotAvailable) {
		return errors.New("another resync is running on this subscriber: wait for it to finish")
	}
	return err
}

// discardTriggers returns the subscriber's discard triggers, on our tables and on others.
func (j *job) discardTriggers(ctx context.Context, s *session) (ours, others []discardTrigger, err error) {
	all, err := collect[discardTrigger](ctx, s, `
		SELECT (pg_identify_object('pg_class'::regclass, tgrelid, 0)).identity,
		       (pg_identify_object('pg_proc'::regclass, tgfoid, 0)).identity,
		       tgrelid = ANY ($2::oid[]), tgenabled <> 'D', obj_description(tgfoid, 'pg_proc') IS NOT NULL
		FROM pg_trigger WHERE tgname = $1::text AND tgparentid = 0 ORDER BY 1`, triggerName, j.plan.onSubscriber.oids())
	return only(all, func(t discardTrigger) bool { return t.Ours }), only(all, func(t discardTrigger) bool { return !t.Ours }), err
}

// adoptLeftovers takes over the triggers of a resync that was killed, and enables the
// subscription if that one left it disabled.
func (j *job) adoptLeftovers(ctx context.Context) error {
	if !j.discardLockHeld {
		if err := j.work.run(ctx, advisoryLock(discardLock)); err != nil {
			return err
		}
	}
	ours, others, err := j.discardTriggers(ctx, j.subscriber)
	if err != nil {
		return err
	}
	j.needsCleanup = len(ours) > 0
	for _, trigger := range others {
		// A caller of AllowDiscards added these triggers itself, and will resync their tables next.
		if trigger.Enabled && !j.discardLockHeld {
			j.warn("an earlier resync of %s did not finish, and the worker may stop there: resync it too", trigger.Table)
		}
	}
	return j.subscriber.transact(ctx, j.Timeout, j.subscriber.call(j.resume))
}

func (j *job) addTriggers(ctx context.Context) error {
	if err := j.refuseBusySlot(ctx); err != nil {
		return err
	}
	j.needsCleanup = true
	err := j.subscriber.transact(ctx, j.Timeout, func(ctx context.Context) error {
		for _, t := range j.plan.tables {
			if err := AddDiscardTrigger(ctx, j.subscriber, t.Schema, t.Name.Table, t.onSubscriber.oid); err != nil {
				return j.subscriber.wrap(err)
			}
		}
		return nil
	})
	if pg.HasCode(err, pg.InsufficientPrivilege) {
		return fmt.Errorf("the worker of subscription %s is stuck, and freeing it takes a role that owns the table "+
			"and may CREATE in its schema: %w", j.plan.subscription.Ident(), err)
	}
	return err
}

// AddDiscardTrigger gives a subscriber's table an enabled discard trigger, until a Run of it succeeds.
func AddDiscardTrigger(ctx context.Context, tx sql.DB, schema, table string, oid uint32) error {
	var exists bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = $1::oid AND tgname = $2::text)`,
		oid, triggerName).Scan(&exists)
	if err != nil {
		return err
	}
	script := `ALTER TABLE %[1]s ENABLE REPLICA TRIGGER %[2]s`
	if !exists {
		// The definer's rights let any worker comment on the function.
		script = `CREATE OR REPLACE FUNCTION %[3]s() RETURNS trigger LANGUAGE plpgsql
			SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS %[4]s;
			REVOKE ALL ON FUNCTION %[3]s FROM PUBLIC;
			CREATE TRIGGER %[2]s BEFORE INSERT OR UPDATE OR DELETE ON %[1]s FOR EACH ROW EXECUTE FUNCTION %[3]s('%[5]d');` + script
	}
	function := fmt.Sprintf("%s.shapedrop_resync_%d", pg.Ident(schema), oid)
	_, err = tx.Exec(ctx, fmt.Sprintf(script,
		pg.Name{Schema: schema, Table: table}, pg.Ident(triggerName), function, pg.Literal(triggerBody), discardLock))
	return err
}

// refuseBusySlot fails if one process keeps using the slot while the subscription has no
// worker. The subscription then reads from another server's slot of the same name, and
// we must not discard its changes.
func (j *job) refuseBusySlot(ctx context.Context) error {
	s := j.plan.subscription
	var holder int32
	for range 20 {
		var pid int32
		err := j.publisher.QueryRow(ctx, `SELECT coalesce(active_pid, 0) FROM pg_replication_slots WHERE slot_name = $1::text`,
			s.Slot).Scan(&pid)
		if err != nil {
			return j.publisher.wrap(err)
		}
		status, err := j.link().Status(ctx, s)
		if err != nil || pid == 0 || status.Passed != 0 || holder != 0 && holder != pid {
			return err
		}
		holder = pid
		if err := pg.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
	return fmt.Errorf("subscription %s has no worker, yet process %d is using slot %s on the publisher: "+
		"check that this is the subscriber's direct publisher", s.Ident(), holder, pg.Ident(s.Slot))
}

// disableTriggers disables our discard triggers as part of the work transaction. Dropping them
// would lock readers out, so that waits until after the commit.
func (j *job) disableTriggers(ctx context.Context) error {
	ours, _, err := j.discardTriggers(ctx, j.work)
	if err != nil {
		return err
	}
	return j.work.run(ctx, each(ours, func(t discardTrigger) string {
		return fmt.Sprintf("ALTER TABLE %s DISABLE TRIGGER %s; COMMENT ON FUNCTION %s IS NULL", t.Table, pg.Ident(triggerName), t.Function)
	})...)
}

// dropLockTimeout is how long the subscriber's readers may queue behind dropTriggers.
const dropLockTimeout = 200 * time.Millisecond

var errDiscarded = errors.New("some of its changes were set aside, so the worker stops at the next one until a resync of it succeeds")

func (j *job) dropTriggers(ctx context.Context, s *session) error {
	ours, _, err := j.discardTriggers(ctx, s)
	if err != nil || len(ours) == 0 {
		return err
	}
	// Read them again under the lock, as the worker may be about to commit a discard.
	if err := s.run(ctx, pg.SetTimeout("lock_timeout", dropLockTimeout), j.plan.onSubscriber.lock("ACCESS EXCLUSIVE")); err != nil {
		return err
	}
	if ours, _, err = j.discardTriggers(ctx, s); err != nil {
		return err
	}
	if slices.ContainsFunc(ours, func(trigger discardTrigger) bool { return trigger.Discarded }) {
		return errDiscarded
	}
	return s.run(ctx, each(ours, func(t discardTrigger) string {
		return fmt.Sprintf("DROP TRIGGER %s ON %s; DROP FUNCTION %s", pg.Ident(triggerName), t.Table, t.Function)
	})...)
}
