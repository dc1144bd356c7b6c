package subscriber

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/migrate"
)

// barrierPatience is how long a migration keeps its locks for a subscriber to
// catch up. After that the repair does without, and copies more.
const barrierPatience = 5 * time.Second

// A barrier stops subscribers exactly where a migration commits. The migration's
// locks keep its tables' writers out, so once a subscriber has passed a fence it
// has every row of the old shape and none of the new.
type barrier struct {
	*Group
	// trouble holds, for each node, why it could not be put in order beforehand.
	trouble map[*node]error
	// held are the turns of the chains that are stopped, by their top node.
	held map[*node]*turn
	// idle holds the chains to which the migration is known to mean nothing.
	idle map[*node]bool
}

// Hook returns what refuses a migration that would break a subscriber's slot for
// good. With Options.Repair it also carries each migration across as it commits,
// and refuses one that cannot be carried while it can still roll back. The targets
// must be registered in the ledger.
func (g *Group) Hook() migrate.Hook {
	guard, b := &slotGuard{Group: g}, &barrier{Group: g}
	hook := migrate.Hook{Statement: guard.statement}
	hook.Before = func(ctx context.Context, _ *pgx.Conn) error {
		if g.options.Repair {
			b.before(ctx)
		}
		return cmp.Or(ctx.Err(), guard.before(ctx))
	}
	hook.Captured = func(ctx context.Context, conn *pgx.Conn, markers []notify.Marker) error {
		if err := guard.refuse(ctx, conn); err != nil || !g.options.Repair {
			return err
		}
		return b.captured(ctx, conn, markers)
	}
	if g.options.Repair {
		hook.After = b.after
	}
	return hook
}

// before does the waiting that it can while the migration holds no lock.
func (b *barrier) before(ctx context.Context) {
	b.trouble, b.held, b.idle = map[*node]error{}, map[*node]*turn{}, map[*node]bool{}
	b.mend(ctx, b.tops(ctx))
}

// tops returns the nodes that read from the publisher itself.
func (b *barrier) tops(ctx context.Context) []*node {
	var tops []*node
	for _, n := range b.nodes {
		if err := n.place(ctx); err != nil {
			b.trouble[n] = err
		} else if n.parent == nil {
			tops = append(tops, n)
		}
	}
	return tops
}

// mend mends chains side by side, so that none stays stopped for another's copy.
func (b *barrier) mend(ctx context.Context, tops []*node) []*turn {
	turns := make([]*turn, len(tops))
	var chains sync.WaitGroup
	for i, n := range tops {
		chains.Go(func() {
			if turns[i] = b.held[n]; turns[i] == nil {
				turns[i] = n.take(ctx)
			}
			turns[i].mendAll(ctx)
			turns[i].release(ctx)
		})
	}
	chains.Wait()
	var all []*turn
	for _, top := range turns {
		all = append(all, top.all()...)
	}
	for _, t := range all {
		b.trouble[t.node] = t.err
	}
	return all
}

func (b *barrier) captured(ctx context.Context, conn *pgx.Conn, markers []notify.Marker) error {
	if conn.PgConn().TxStatus() != 'T' {
		return nil
	}
	// The file may have set a role and a search_path, which it gets back.
	if _, err := conn.Exec(ctx, "SAVEPOINT shapedrop_barrier; SET LOCAL role TO DEFAULT; "+pg.FixedSettings); err != nil {
		return err
	}
	m, err := readMigration(ctx, conn, b.publisher, markers)
	if err != nil {
		return err
	}
	surveys := map[*node]*survey{}
	for _, n := range b.nodes {
		if !n.placed.Load() && len(markers) > 0 {
			return refusal(n, b.trouble[n])
		}
		if !n.placed.Load() || n.parent != nil {
			continue
		}
		if surveys[n], err = b.concerns(ctx, n, m); err != nil {
			return refusal(n, err)
		}
		b.idle[n] = surveys[n] == nil
	}
	if _, err := conn.Exec(ctx, "ROLLBACK TO shapedrop_barrier; RELEASE shapedrop_barrier"); err != nil {
		return err
	}
	for _, n := range b.nodes {
		if s := surveys[n]; s != nil {
			if err := m.lock(ctx, s.source); err != nil {
				return err
			}
			b.held[n] = n.take(ctx)
			if err := b.stop(ctx, b.held[n], s, m, true); err != nil {
				return err
			}
		}
	}
	b.reached("committing")
	return nil
}

// concerns returns the survey of a chain's top, or nil if the migration leaves
// the chain as it is.
func (b *barrier) concerns(ctx context.Context, n *node, m *migration) (*survey, error) {
	s, err := n.survey(ctx, m.db)
	if err != nil && len(m.markers) == 0 && b.trouble[n] != nil {
		// It was out of reach already, and nothing says that this is its business.
		return nil, nil //nolint:nilerr // confirming reports it
	} else if err != nil {
		return nil, err
	}
	j, err := readJournal(ctx, n, s.subscriptions)
	if err != nil {
		return nil, err
	}
	d, err := s.toRepair(ctx, n.db, j, b.options)
	if err != nil {
		return nil, err
	}
	marked := slices.ContainsFunc(m.markers, func(marker notify.Marker) bool { return d.Copies[marker.RelID] })
	unmarked := len(d.Steps) > 0 || len(d.unsubscribed(b.options)) > 0 || m.wroteInPassing(s.source)
	if !marked && !unmarked && b.trouble[n] == nil {
		if unmarked, err = b.obstructs(ctx, n, s, d.local); err != nil {
			return nil, err
		}
	}
	if !marked && (!unmarked || b.trouble[n] != nil) {
		return nil, nil //nolint:nilerr // trouble from before the migration is for confirming to report
	}
	return s, nil
}

// obstructs reports whether the migration puts an obstacle in the way of n or of a
// node below it, such as by dropping a constraint that the node keeps.
func (b *barrier) obstructs(ctx context.Context, n *node, s *survey, local *catalog.Catalog) (bool, error) {
	obstacles, err := n.obstacles(ctx, s, n.db, local)
	if err != nil {
		return false, err
	}
	if slices.ContainsFunc(obstacles, func(o obstacle) bool { return n.forbidsCommit(o, local) || o.mendable(b.options) }) {
		return true, nil
	}
	for _, child := range n.children() {
		if b.trouble[child] != nil {
			continue
		}
		subscriptions, err := child.subscriptions(ctx)
		if err != nil {
			return false, err
		}
		local, err := catalog.ReadSubscriber(ctx, child.db, subscriptions)
		if err != nil {
			return false, err
		}
		if found, err := b.obstructs(ctx, child, s.through(local, subscriptions), local); found || err != nil {
			return found, err
		}
	}
	return false, nil
}

// stop halts one node and those below it at the migration, and tries out its repair.
func (b *barrier) stop(ctx context.Context, t *turn, s *survey, m *migration, exact bool) error {
	if err := errors.Join(t.err, b.trouble[t.node]); err != nil {
		return refusal(t.node, err)
	}
	var err error
	// A worker may already be failing on the migration's rows, if it is sent
	// large transactions before they commit.
	t.passed, err = t.catchUp(ctx, t.subscriptions, min(barrierPatience, b.options.Timeout))
	if exact = exact && err == nil; exact {
		t.inStep = m.inStep(s.source)
	} else if err != nil && !halted(err) && !transient(err) {
		return refusal(t.node, err)
	}
	if t.unconstrained, err = m.unconstrained(ctx, b.publisher, s.source); err != nil {
		return err
	}
	if err := t.pause(ctx); err != nil {
		return refusal(t.node, err)
	}
	if err := t.rehearse(ctx, s, m, exact); err != nil {
		return refusal(t.node, err)
	}
	for _, below := range t.below {
		if err := b.stop(ctx, below, s, m, exact); err != nil {
			return err
		}
	}
	return nil
}

func refusal(n *node, err error) error {
	return fmt.Errorf("subscriber %s could not follow this migration, so it was not committed: %w", n.name, err)
}

// after never fails a migration that has committed. What it cannot mend stays
// owed, and refuses the next migration that concerns the subscriber.
func (b *barrier) after(ctx context.Context, _ *pgx.Conn, _ []notify.Marker, failure error) error {
	b.reached("committed")
	if failure != nil {
		for _, top := range b.held {
			for _, t := range top.all() {
				t.inStep, t.unconstrained = nil, nil
			}
		}
	}
	for _, t := range b.mend(ctx, slices.DeleteFunc(b.tops(ctx), func(n *node) bool { return b.idle[n] })) {
		if t.err != nil && failure == nil {
			notify.Progress(ctx, fmt.Sprintf("%s: not repaired: %v", t.name, t.err))
		}
	}
	return nil
}
