package electric

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/shapedrop/shapedrop/notify/electric/internal/api"
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
)

// observe brings the state of each watched shape up to date. It reads the polls every
// time. What they cannot tell it asks of Postgres and Electric, once in a call to Purge.
func (t *Target) observe(ctx context.Context, purges []*tablePurge) error {
	var unclear []*tablePurge
	for _, p := range purges {
		for _, s := range p.shapes() {
			wasAlive := s.is(alive)
			if polled := t.applyPoll(s); wasAlive && s.inDoubt() {
				p.asked, p.Lost = false, p.Lost || polled.lost && s == p.Canary
			}
		}
		if !p.asked && (!p.sent() || slices.ContainsFunc(p.shapes(), (*shape).inDoubt)) {
			unclear = append(unclear, p)
		}
		p.asked = true
	}
	if unclear == nil {
		return nil
	}
	// The purge itself unpublishes a table, after which asking is not safe.
	if _, err := t.readTables(ctx, unclear); err != nil {
		return err
	}
	t.askAbout(ctx, unclear, func(ctx context.Context, p *tablePurge, canDelete func() bool) error {
		return cmp.Or(t.askStates(ctx, p, canDelete), p.failure)
	})
	return nil
}

// askAbout is askEach for purges. What ask returns becomes the purge's failure.
// canDelete asks Electric at most once.
func (t *Target) askAbout(ctx context.Context, purges []*tablePurge, ask func(context.Context, *tablePurge, func() bool) error) {
	var once sync.Once
	var canDelete bool
	askEach(ctx, purges, func(ctx context.Context, _ int, p *tablePurge) {
		p.failure = ask(ctx, p, func() bool {
			once.Do(func() { canDelete = t.api.CanDelete(ctx) })
			return canDelete
		})
	})
}

func (t *Target) askStates(ctx context.Context, p *tablePurge, canDelete func() bool) error {
	for _, s := range filter(p.shapes(), (*shape).inDoubt) {
		if err := t.askState(ctx, p, s, canDelete); err != nil {
			return err
		}
		// DELETE found it, so the purge had left it alive.
		p.Survived = p.Survived || p.sent() && s.is(deleted)
	}
	return nil
}

var errRemoving = errors.New("giving Electric time to remove the shapes")

// askState finds out the state of a shape that has no poll. A request with a dead
// handle creates a replacement, so where that would make Electric publish a table that
// it is not meant to keep, the request is not sent, and the state may stay in doubt.
func (t *Target) askState(ctx context.Context, p *tablePurge, s *shape, canDelete func() bool) error {
	if holder := p.current.Table; holder == nil || p.current.acceptsShapes() || p.sent() && p.keeps() && electricdb.Inspectable(holder) {
		at, err := t.api.Resume(ctx, s.Definition, s.Handle)
		switch s.State = stateAfter(err, holder == nil || holder.OID == s.RelID); s.State {
		case unknown:
			return err
		case alive:
			t.startPoll(ctx, p.name, *s, at)
		}
	}
	switch {
	case !s.inDoubt() || !p.due() || !canDelete():
		return nil
	case p.sent() && !p.overdue():
		return errRemoving
	}
	return t.deleteShape(ctx, s)
}

// stateAfter reads the outcome of a request that carried a shape's handle. Once another
// table has the name, a 409 may mean only that the definition now leads to that one.
func stateAfter(err error, sameTable bool) state {
	switch refetch := errors.Is(err, api.ErrRefetch); {
	case err == nil:
		return alive
	case refetch && sameTable:
		return dead
	case refetch, errors.Is(err, api.ErrInvalid):
		return unserved
	}
	return unknown
}

func (t *Target) deleteShape(ctx context.Context, s *shape) error {
	existed, err := t.api.Delete(ctx, s.Handle)
	if existed {
		s.State = deleted
	} else if err == nil {
		s.State = dead
	}
	return err
}
