package subscriber

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
)

// A node is one subscriber, and the target that stands for it.
type node struct {
	group  *Group
	name   string
	db     *pgxpool.Pool
	memory *memory

	// placed means that parent and slots are known. A node with no parent reads
	// from the publisher.
	placed atomic.Bool
	parent *node
	slots  []string
	// lost is why it could not be placed, when that was last tried.
	lost error
	// surveyed means that every node has been tried since this one was placed.
	surveyed atomic.Bool
}

// Name implements notify.Target.
func (n *node) Name() string { return n.name }

func (n *node) upstream() *pgxpool.Pool {
	if n.parent != nil {
		return n.parent.db
	}
	return n.group.publisher
}

func (n *node) link() link.Link { return link.Link{Publisher: n.upstream(), Subscriber: n.db} }

func (n *node) root() *node {
	if n.parent != nil {
		return n.parent.root()
	}
	return n
}

// place finds whom each node reads from, and returns why n could not be placed.
// A sibling that is down is not tried again on behalf of a node that is placed.
func (n *node) place(ctx context.Context) error {
	if n.surveyed.Load() {
		return nil
	}
	g := n.group
	g.mu.Lock()
	defer g.mu.Unlock()
	for i, other := range g.nodes {
		if !other.placed.Load() && (other.lost == nil || !n.placed.Load()) {
			other.lost = other.seek(ctx, g.nodes[:i])
		}
	}
	n.surveyed.Store(n.lost == nil)
	return n.lost
}

// seek looks for n's slot on the publisher, then on the nodes named before it.
// A chain often uses one slot name at every hop, so a slot counts only once.
func (n *node) seek(ctx context.Context, earlier []*node) error {
	for _, parent := range append([]*node{nil}, earlier...) {
		if parent != nil && !parent.placed.Load() {
			continue
		}
		n.parent = parent
		subscriptions, err := n.link().Subscriptions(ctx)
		if err != nil && !errors.Is(err, link.ErrNoSubscription) {
			return err
		}
		for _, s := range subscriptions {
			if !slices.ContainsFunc(earlier, func(other *node) bool {
				return other.placed.Load() && other.parent == parent && slices.Contains(other.slots, s.Slot)
			}) {
				n.slots = append(n.slots, s.Slot)
			}
		}
		if len(n.slots) > 0 {
			n.placed.Store(true)
			return nil
		}
	}
	return errors.New("it has no subscription that reads from this database or from a subscriber named before it: " +
		"name each subscriber of a chain, from the top down")
}

// subscriptions returns those through which the publisher's rows reach n.
func (n *node) subscriptions(ctx context.Context) ([]catalog.Subscription, error) {
	if err := n.place(ctx); err != nil {
		return nil, err
	}
	all, err := n.link().Subscriptions(ctx)
	if err != nil {
		return nil, err
	}
	ours := slices.DeleteFunc(all, func(s catalog.Subscription) bool { return !slices.Contains(n.slots, s.Slot) })
	if len(ours) == 0 {
		return nil, link.ErrNoSubscription
	}
	return ours, nil
}

// children returns the nodes that read from n.
func (n *node) children() []*node {
	return slices.DeleteFunc(slices.Clone(n.group.nodes), func(other *node) bool { return !other.placed.Load() || other.parent != n })
}

// catchUp waits until n has applied all that its upstream has committed, and
// returns that position. It gives up early on a worker that has got as far as it
// can, with a *link.BehindError that is Failing.
func (n *node) catchUp(ctx context.Context, subscriptions []catalog.Subscription, patience time.Duration) (pglogrepl.LSN, error) {
	l, deadline := n.link(), time.Now().Add(patience)
	fence, err := l.Fence(ctx)
	if err != nil {
		return 0, err
	}
	for _, s := range subscriptions {
		if err := n.await(ctx, s, fence, deadline); err != nil {
			return 0, err
		}
	}
	return fence, nil
}

func (n *node) await(ctx context.Context, s catalog.Subscription, fence pglogrepl.LSN, deadline time.Time) error {
	var first link.Status
	var restart time.Duration
	for alive := time.Now(); ; {
		err := n.link().Wait(ctx, s, fence, min(200*time.Millisecond, time.Until(deadline)))
		var behind *link.BehindError
		if !errors.As(err, &behind) || !behind.Status.Enabled {
			return err
		}
		if restart == 0 {
			first = behind.Status
			err := n.db.QueryRow(ctx, `SELECT setting::bigint * 1000000 FROM pg_catalog.pg_settings
				WHERE name = 'wal_retrieve_retry_interval'`).Scan((*int64)(&restart))
			if err != nil {
				return fmt.Errorf("read the subscriber's settings: %w", err)
			}
		}
		// A worker that fails is rarely seen alive twice running. Postgres 14 does
		// not count its errors, so there its absence has to do.
		if behind.Status.PID != 0 && behind.Status.PID == first.PID {
			alive = time.Now()
		}
		first.PID = behind.Status.PID
		behind.Failing = behind.Status.ApplyErrors > first.ApplyErrors || time.Since(alive) > 2*restart+3*time.Second
		if behind.Failing || time.Now().After(deadline) {
			return behind
		}
	}
}

// halted reports whether err is a subscriber that will not catch up by itself.
func halted(err error) bool {
	var behind *link.BehindError
	return errors.As(err, &behind) && (behind.Failing || !behind.Status.Enabled)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
