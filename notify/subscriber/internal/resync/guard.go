package resync

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// A guard is a trigger that frees a stuck worker by discarding its changes to one
// table, which the copy is about to make up for. Unlike ALTER SUBSCRIPTION SKIP,
// it keeps the same transaction's changes to other tables. Once it has discarded
// something, it stops the worker whenever no resync is running.
type guard struct {
	// Table and Function are as SQL spells them.
	Table, Function string
	TableOID        uint32
	// Armed is false once the table has been made right.
	Armed, Discarded bool
}

//go:embed guard.sql
var guardBody string

const (
	// Triggers fire in order of name, and another one may be what fails.
	guardTrigger = "0_shapedrop_resync"

	// turnLock is held by the one resync that may work on a subscriber, and
	// discardLock while it lets guards discard. That is one lock for all tables,
	// so a worker stuck on two can be freed by resyncing one after the other.
	turnLock    int64 = 0x7368_6472_7379_6e01
	discardLock int64 = turnLock + 1
)

func takeTurn(ctx context.Context, s *session) error {
	// Notice a killed client in mid-statement. Not every platform can.
	_ = s.try(ctx, "SET LOCAL client_connection_check_interval = 500")
	err := s.run(ctx, fmt.Sprintf("SELECT pg_advisory_xact_lock(%d)", turnLock))
	if hasCode(err, lockNotAvailable) {
		return errors.New("another resync is running on this subscriber: wait for it to finish")
	}
	return err
}

// guards returns the subscriber's guards, on our tables and on others.
func (j *job) guards(ctx context.Context, s *session) (ours, others []guard, err error) {
	rows, _ := s.Query(ctx, `
		SELECT (pg_identify_object('pg_class'::regclass, tgrelid, 0)).identity,
		       (pg_identify_object('pg_proc'::regclass, tgfoid, 0)).identity,
		       tgrelid, tgenabled <> 'D', obj_description(tgfoid, 'pg_proc') IS NOT NULL
		FROM pg_trigger WHERE tgname = $1::text AND tgparentid = 0 ORDER BY 1`, guardTrigger)
	all, err := pgx.CollectRows(rows, pgx.RowToStructByPos[guard])
	if err != nil {
		return nil, nil, s.blame(err)
	}
	tables := j.plan.targetOIDs()
	for _, g := range all {
		if slices.Contains(tables, g.TableOID) {
			ours = append(ours, g)
		} else {
			others = append(others, g)
		}
	}
	return ours, others, nil
}

// adoptLeftovers takes over from a resync that was killed.
func (j *job) adoptLeftovers(ctx context.Context) error {
	if !j.held {
		if err := j.work.run(ctx, hold()); err != nil {
			return err
		}
	}
	ours, others, err := j.guards(ctx, j.subscriber)
	if err != nil {
		return err
	}
	j.touched = len(ours) > 0
	for _, g := range others {
		// A caller that holds the guards has armed them, and is yet to come to them.
		if g.Armed && !j.held {
			j.warn("an earlier resync of %s did not finish, and the worker may stop there: resync it too", g.Table)
		}
	}
	return j.subscriber.transact(ctx, j.Timeout, func() error { return j.resume(ctx, j.subscriber) })
}

func (j *job) guard(ctx context.Context) error {
	if err := j.refuseBusySlot(ctx); err != nil {
		return err
	}
	j.touched = true
	err := j.subscriber.transact(ctx, j.Timeout, func() error {
		existing, _, err := j.guards(ctx, j.subscriber)
		if err != nil {
			return err
		}
		for _, t := range j.plan.tables {
			exists := slices.ContainsFunc(existing, func(g guard) bool { return g.TableOID == t.targetOID })
			if err := j.subscriber.run(ctx, arm(t.Schema, t.Name.Table, t.targetOID, exists)...); err != nil {
				return err
			}
		}
		return nil
	})
	if hasCode(err, insufficientPrivilege) {
		return fmt.Errorf("the worker of subscription %s is stuck, and freeing it takes a role that owns the table "+
			"and may CREATE in its schema: %w", j.plan.subscription.Ident(), err)
	}
	return err
}

// arm returns the statements that guard a table, which may have a guard already.
func arm(schema, name string, oid uint32, exists bool) []string {
	var statements []string
	table := ident(schema, name)
	if !exists {
		// The definer's rights let any worker comment on the function.
		function := ident(schema, fmt.Sprintf("shapedrop_resync_%d", oid))
		statements = []string{
			"CREATE OR REPLACE FUNCTION " + function + "() RETURNS trigger LANGUAGE plpgsql " +
				"SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS " + literal(guardBody),
			"REVOKE ALL ON FUNCTION " + function + " FROM PUBLIC",
			fmt.Sprintf("CREATE TRIGGER %s BEFORE INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION %s('%d')",
				ident(guardTrigger), table, function, discardLock),
		}
	}
	return append(statements, fmt.Sprintf("ALTER TABLE %s ENABLE REPLICA TRIGGER %s", table, ident(guardTrigger)))
}

// refuseBusySlot makes sure that we guard nothing for a subscription that merely
// shares its slot's name with one of the publisher's: no fence would follow.
func (j *job) refuseBusySlot(ctx context.Context) error {
	s := j.plan.subscription
	var holder int32
	for range 20 {
		var pid int32
		err := j.publisher.QueryRow(ctx, `SELECT coalesce(active_pid, 0) FROM pg_replication_slots WHERE slot_name = $1::text`,
			s.Slot).Scan(&pid)
		if err != nil {
			return j.publisher.blame(err)
		}
		status, err := j.link().Status(ctx, s)
		if err != nil || pid == 0 || status.Passed != 0 || holder != 0 && holder != pid {
			return err
		}
		holder = pid
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
	return fmt.Errorf("subscription %s has no worker, yet process %d is using slot %s on the publisher: "+
		"check that this is the subscriber's direct publisher", s.Ident(), holder, ident(s.Slot))
}

// disarm switches our guards off as part of the work transaction. Dropping them
// would lock readers out, so that waits until after the commit.
func (j *job) disarm(ctx context.Context) error {
	ours, _, err := j.guards(ctx, j.work)
	for _, g := range ours {
		err := j.work.run(ctx, "ALTER TABLE "+g.Table+" DISABLE TRIGGER "+ident(guardTrigger),
			"COMMENT ON FUNCTION "+g.Function+" IS NULL")
		if err != nil {
			return err
		}
	}
	return err
}
