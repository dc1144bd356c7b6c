package subscriber

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/subscriber/internal/link"
)

// A node is one subscriber, and the target that stands for it.
type node struct {
	group *Group
	name  string
	db    *pgxpool.Pool

	// located means that parent and slots are known. A node with no parent reads
	// from the publisher. locateErr is why the last try failed.
	located   atomic.Bool
	parent    *node
	slots     []string
	locateErr error
	// chainKnown means that the nodes below this one have been looked for too.
	chainKnown atomic.Bool

	// The rest is what this process has seen, and no catalog keeps. Losing it costs a
	// comparison or a refusal, and never confirms anything.
	history obstacleHistory
	// rowResults maps a marker's ID to the notify.Result that a repair found for its
	// rows, so that they are not compared a second time.
	rowResults sync.Map
}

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

// children returns the nodes that read from n.
func (n *node) children() []*node {
	return slices.DeleteFunc(slices.Clone(n.group.nodes), func(other *node) bool { return !other.located.Load() || other.parent != n })
}

// fedBy attributes to n a failure of a forwarder above it.
func fedBy(forwarder *node, err error) error {
	return fmt.Errorf("it is fed by %s: %w", forwarder.name, err)
}

// locate finds out what each node reads from, and returns why that failed for n.
// Once n is located, it does not wait again for another node that was unreachable.
func (n *node) locate(ctx context.Context) error {
	if n.chainKnown.Load() {
		return nil
	}
	g := n.group
	g.locating.Lock()
	defer g.locating.Unlock()
	for i, other := range g.nodes {
		if !other.located.Load() && (other.locateErr == nil || !n.located.Load()) {
			other.locateErr = other.findParent(ctx, g.nodes[:i])
		}
	}
	n.chainKnown.Store(n.locateErr == nil)
	return n.locateErr
}

// findParent looks for n's slots on the publisher, then on the nodes named before it.
// A chain often uses one slot name at every hop, so a slot is given to only one node.
func (n *node) findParent(ctx context.Context, earlier []*node) error {
	for _, parent := range append([]*node{nil}, earlier...) {
		if parent != nil && !parent.located.Load() {
			continue
		}
		n.parent = parent
		subscriptions, err := n.link().Subscriptions(ctx)
		if err != nil && !errors.Is(err, link.ErrNoSubscription) {
			return err
		}
		for _, s := range subscriptions {
			if !slices.ContainsFunc(earlier, func(other *node) bool {
				return other.located.Load() && other.parent == parent && slices.Contains(other.slots, s.Slot)
			}) {
				n.slots = append(n.slots, s.Slot)
			}
		}
		if len(n.slots) > 0 {
			n.located.Store(true)
			return nil
		}
	}
	return errors.New("it has no subscription that reads from this database or from a subscriber named before it: " +
		"name each subscriber of a chain, from the top down")
}

// readSubscriptions returns those through which the publisher's rows reach n.
func (n *node) readSubscriptions(ctx context.Context) ([]catalog.Subscription, error) {
	if err := n.locate(ctx); err != nil {
		return nil, err
	}
	return n.link().Subscriptions(ctx, n.slots...)
}

func (n *node) progress(ctx context.Context, format string, args ...any) {
	notify.Progress(ctx, n.name+": "+fmt.Sprintf(format, args...))
}
