package subscriber

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/resync"
)

const (
	// repairLock is the advisory lock of the one repair that may work on a subscriber.
	repairLock int64 = 0x7368_6472_7270_7201
	// cleanupTimeout limits enabling the subscriptions after a failure or a cancellation.
	cleanupTimeout = 15 * time.Second
)

// A repairer holds the lock to repair one node. below are those of the nodes that it feeds.
type repairer struct {
	*node
	below []*repairer

	lock          *pg.Lock
	subscriptions []catalog.Subscription
	journal       *journal
	// passed is a position that the node is known to have passed upstream.
	passed pg.LSN
	// These are set when the node is stopped at a migration's commit. See the methods
	// of migration that have their names.
	inStep            map[string]bool
	remadeConstraints []pg.Name
	// err is why the node could not be repaired.
	err error
}

// lockChain waits for the repair lock of n and of each node below it. A node that cannot
// be locked has err set, and nothing below it. The caller must call unlock.
func (n *node) lockChain(ctx context.Context) *repairer {
	r := &repairer{node: n}
	if r.err = r.open(ctx); r.err == nil {
		for _, child := range n.children() {
			r.below = append(r.below, child.lockChain(ctx))
		}
	}
	return r
}

func (r *repairer) open(ctx context.Context) (err error) {
	waiting, cancel := context.WithTimeout(ctx, r.group.options.Timeout)
	defer cancel()
	r.lock, err = pg.Acquire(waiting, r.db, repairLock, func(holder string) {
		r.progress(ctx, "waiting for another repair, whose lock is held by %s", holder)
	})
	if _, held := errors.AsType[*pg.HeldError](err); held {
		return fmt.Errorf("wait for another repair of this subscriber to finish: %w", err)
	} else if err != nil {
		return fmt.Errorf("connect to the subscriber: %w", err)
	}
	if r.subscriptions, err = r.readSubscriptions(ctx); err != nil {
		return err
	}
	r.journal, err = r.readJournal(ctx, r.subscriptions)
	return err
}

// lockResync also takes the lock under which resync's triggers discard the changes to
// stale tables, and keeps it until unlock.
func (r *repairer) lockResync(ctx context.Context) error {
	return r.lock.Use(func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, pg.SetTimeout("lock_timeout", r.group.options.Timeout)); err != nil {
			return fmt.Errorf("%w: %w", errLockLost, err)
		}
		return resync.AllowDiscards(ctx, tx)
	})
}

var errLockLost = errors.New("the connection that held the repair's lock was lost")

// chain returns r and the repairers below it, each ahead of those that it feeds.
func (r *repairer) chain() []*repairer {
	all := []*repairer{r}
	for _, below := range r.below {
		all = append(all, below.chain()...)
	}
	return all
}

// unlock enables whatever the repair has left disabled, and releases the chain's locks.
func (r *repairer) unlock(ctx context.Context) {
	ctx, cancel := pg.Detached(ctx, cleanupTimeout)
	defer cancel()
	for _, r := range r.chain() {
		if r.journal != nil && len(r.journal.Paused) > 0 {
			if err := r.transact(ctx, func(tx pgx.Tx) error { return r.resume(ctx, tx) }); err != nil {
				r.err = errors.Join(r.err, fmt.Errorf("its subscription is left disabled until the next repair: %w", err))
			}
		}
		if r.lock != nil {
			r.lock.Release()
		}
	}
}

// pause disables the subscriptions, and returns once nothing is being applied.
func (r *repairer) pause(ctx context.Context) error {
	for _, s := range r.subscriptions {
		if err := r.mayDisable(ctx, s, r.journal); err != nil {
			return err
		}
	}
	err := r.transact(ctx, func(tx pgx.Tx) error {
		r.journal.Unfinished = true
		for _, s := range r.subscriptions {
			if _, err := tx.Exec(ctx, "ALTER SUBSCRIPTION "+s.Ident()+" DISABLE"); err != nil {
				return fmt.Errorf("disable subscription %s: %w", s.Ident(), err)
			}
			if !slices.Contains(r.journal.Paused, s.OID) {
				r.journal.Paused = append(r.journal.Paused, s.OID)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	r.group.reached("paused")
	for _, s := range r.subscriptions {
		if err := r.link().AwaitStop(ctx, s, r.group.options.Timeout); err != nil {
			return err
		}
	}
	return nil
}

// mayDisable returns why a repair must not disable s, if there is a reason.
func (n *node) mayDisable(ctx context.Context, s catalog.Subscription, j *journal) error {
	switch {
	case !s.Owned:
		return fmt.Errorf("a repair has to disable subscription %s for a moment: connect to the subscriber as its owner", s.Ident())
	case !s.Enabled && !s.DisableOnError && !slices.Contains(j.Paused, s.OID):
		// Someone disabled it on purpose, and a repair would end by enabling it.
		return &link.BehindError{Subscription: s}
	}
	var standbys string
	if err := n.upstream().QueryRow(ctx, "SHOW synchronous_standby_names").Scan(&standbys); err != nil {
		return err
	}
	// A worker goes by its subscription's name, unless its connection string has another.
	slot, err := n.link().Slot(ctx, s)
	if err == nil && pg.MatchesStandby(standbys, s.Name, slot.Application) {
		return fmt.Errorf("subscription %s may be a synchronous standby, and commits would hang while it is disabled: "+
			"list the standbys in synchronous_standby_names without it, or change the subscriber by hand", s.Ident())
	}
	return err
}

// resume enables what pause disabled, as part of tx.
func (r *repairer) resume(ctx context.Context, tx pgx.Tx) error {
	for _, s := range r.subscriptions {
		if slices.Contains(r.journal.Paused, s.OID) {
			if _, err := tx.Exec(ctx, "ALTER SUBSCRIPTION "+s.Ident()+" ENABLE"); err != nil {
				return fmt.Errorf("enable subscription %s: %w", s.Ident(), err)
			}
		}
	}
	r.journal.Paused = nil
	return nil
}
