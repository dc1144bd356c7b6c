package subscriber

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/journal"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
)

const (
	// repairLock is the advisory lock of the one repair that may work on a subscriber.
	repairLock int64 = 0x7368_6472_7270_7201
	// tidyTimeout limits what is done after a failure or a cancellation.
	tidyTimeout = 15 * time.Second
)

// A turn is the sole right to repair one node, and the nodes that it feeds.
type turn struct {
	*node
	below []*turn

	// hold is a transaction that only holds advisory locks, so that they last
	// behind a pooler and end with the process.
	hold          pgx.Tx
	subscriptions []catalog.Subscription
	journal       *journal.Journal
	// passed is a position that the node is known to have passed upstream.
	passed pglogrepl.LSN
	// inStep is set at a barrier. See survey.inStep.
	inStep map[string]bool
	// unconstrained is set at a barrier too. See migration.unconstrained.
	unconstrained []pg.Name
	// err is why the node could not be repaired.
	err error
}

// take waits for the turn of n and of each node below it. A node that cannot be
// reached has err set. The caller must call release.
func (n *node) take(ctx context.Context) *turn {
	t := &turn{node: n}
	if t.err = t.open(ctx); t.err == nil {
		for _, child := range n.children() {
			t.below = append(t.below, child.take(ctx))
		}
	}
	return t
}

func (t *turn) open(ctx context.Context) (err error) {
	if t.hold, err = t.db.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}); err != nil {
		return fmt.Errorf("connect to the subscriber: %w", err)
	}
	_, err = t.hold.Exec(ctx, fmt.Sprintf(`
		SELECT set_config(name, '0', true) FROM pg_catalog.pg_settings
		WHERE name IN ('statement_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout');
		SET LOCAL lock_timeout = %d; SELECT pg_advisory_xact_lock(%d)`, milliseconds(t.group.options.Timeout), repairLock))
	if err != nil {
		return fmt.Errorf("wait for another repair of this subscriber to finish: %w", err)
	}
	if t.subscriptions, err = t.node.subscriptions(ctx); err != nil {
		return err
	}
	t.journal, err = readJournal(ctx, t.node, t.subscriptions)
	return err
}

// readJournal reads the journal of the oldest subscription, which stands for all.
func readJournal(ctx context.Context, n *node, subscriptions []catalog.Subscription) (*journal.Journal, error) {
	oldest := subscriptions[0].OID
	for _, s := range subscriptions {
		oldest = min(oldest, s.OID)
	}
	return journal.Read(ctx, n.db, oldest)
}

// all returns t and the turns below it, each ahead of those that it feeds.
func (t *turn) all() []*turn {
	turns := []*turn{t}
	for _, below := range t.below {
		turns = append(turns, below.all()...)
	}
	return turns
}

// release enables whatever is still disabled on our account, and ends the turn.
func (t *turn) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
	defer cancel()
	for _, t := range t.all() {
		if t.journal != nil && len(t.journal.Paused) > 0 {
			if err := t.change(ctx, func(tx pgx.Tx) error { return t.resume(ctx, tx) }); err != nil {
				t.err = errors.Join(t.err, fmt.Errorf("its subscription is left disabled until the next repair: %w", err))
			}
		}
		if t.hold != nil {
			_ = t.hold.Rollback(ctx) // the locks also end with the connection
		}
	}
}

// change runs f in a transaction on the subscriber, and commits the journal as f
// leaves it. f gets the stored journal, so a failure leaves nothing half noted.
func (t *turn) change(ctx context.Context, f func(tx pgx.Tx) error) error {
	stored, err := readJournal(ctx, t.node, t.subscriptions)
	if err != nil {
		return err
	}
	before := t.journal
	t.journal = stored
	err = pgx.BeginTxFunc(ctx, t.db, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, fmt.Sprintf("%s; SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = %d",
			pg.FixedSettings, milliseconds(t.group.options.Timeout)))
		if err != nil {
			return err
		}
		if err := f(tx); err != nil {
			return err
		}
		// Had the lock lapsed, another repair might be at work.
		if _, err := t.hold.Exec(ctx, "SELECT"); err != nil {
			return fmt.Errorf("the connection that held the repair's lock was lost: %w", err)
		}
		return t.journal.Write(ctx, tx)
	})
	if err != nil {
		t.journal = before
	}
	return err
}

// pause disables the subscriptions, and returns once nothing is being applied.
func (t *turn) pause(ctx context.Context) error {
	for _, s := range t.subscriptions {
		if err := t.mayPause(ctx, s); err != nil {
			return err
		}
	}
	err := t.change(ctx, func(tx pgx.Tx) error {
		t.journal.Unfinished = true
		for _, s := range t.subscriptions {
			if _, err := tx.Exec(ctx, "ALTER SUBSCRIPTION "+s.Ident()+" DISABLE"); err != nil {
				return fmt.Errorf("disable subscription %s: %w", s.Ident(), err)
			}
			if !slices.Contains(t.journal.Paused, s.OID) {
				t.journal.Paused = append(t.journal.Paused, s.OID)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	t.group.reached("paused")
	waiting, cancel := context.WithTimeout(ctx, t.group.options.Timeout)
	defer cancel()
	for _, s := range t.subscriptions {
		if err := t.link().Disable(waiting, s); err != nil {
			return err
		}
		if err := t.awaitIdleSlot(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

func (t *turn) mayPause(ctx context.Context, s catalog.Subscription) error {
	switch {
	case !s.Owned:
		return fmt.Errorf("a repair has to disable subscription %s for a moment: connect to the subscriber as its owner", s.Ident())
	case !s.Enabled && !s.DisableOnError && !slices.Contains(t.journal.Paused, s.OID):
		// Someone meant it, and a repair would end by enabling it.
		return &link.BehindError{Subscription: s}
	}
	var synchronous bool
	// A worker goes by its subscription's name, unless its connection string has another.
	err := t.upstream().QueryRow(ctx, `
		SELECT EXISTS (
			SELECT FROM regexp_matches(current_setting('synchronous_standby_names'), '"((?:[^"]|"")*)"|([^[:space:],()"]+)', 'g') name
			WHERE lower(coalesce(replace(name[1], '""', '"'), name[2])) IN ('*', lower($1::text), (
				SELECT lower(application_name) FROM pg_catalog.pg_stat_activity
				JOIN pg_catalog.pg_replication_slots ON active_pid = pid WHERE slot_name = $2::text)))`,
		s.Name, s.Slot).Scan(&synchronous)
	if err == nil && synchronous {
		return fmt.Errorf("subscription %s may be a synchronous standby, and commits would hang while it is disabled: "+
			"list the standbys in synchronous_standby_names without it, or change the subscriber by hand", s.Ident())
	}
	return err
}

// awaitIdleSlot also shows that the slot is this subscriber's. All that matched
// them was a name, and a stuck worker cannot prove it by passing a fence.
func (t *turn) awaitIdleSlot(ctx context.Context, s catalog.Subscription) error {
	for deadline := time.Now().Add(min(t.group.options.Timeout, tidyTimeout)); ; {
		var active bool
		err := t.upstream().QueryRow(ctx, `SELECT active FROM pg_catalog.pg_replication_slots WHERE slot_name = $1::text`,
			s.Slot).Scan(&active)
		switch {
		case err != nil:
			return fmt.Errorf("look at slot %q: %w", s.Slot, err)
		case !active:
			return nil
		case time.Now().After(deadline):
			return fmt.Errorf("subscription %s is disabled, yet slot %q is still in use: check that it reads from this database",
				s.Ident(), s.Slot)
		}
		if err := sleep(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
}

// resume enables what pause disabled, as part of tx.
func (t *turn) resume(ctx context.Context, tx pgx.Tx) error {
	for _, s := range t.subscriptions {
		if slices.Contains(t.journal.Paused, s.OID) {
			if err := (link.Link{Subscriber: tx}).Enable(ctx, s); err != nil {
				return err
			}
		}
	}
	t.journal.Paused = nil
	return nil
}

// milliseconds keeps within the range of a timeout, in which 0 means for ever.
func milliseconds(d time.Duration) int64 { return min(max(d.Milliseconds(), 1), math.MaxInt32) }
