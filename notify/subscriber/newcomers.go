package subscriber

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// followedNote holds the OIDs of the subscriber's copies that were there when the
// target was first looked at, or have been compared since. No marker announces a
// new table, and its initial copy can leave rows out without any error.
const followedNote = "followed tables"

// followed reads that note, and starts it if there is none.
func (n *node) followed(ctx context.Context, local *catalog.Catalog) (map[uint32]bool, error) {
	followed := map[uint32]bool{}
	if noted, err := n.notes().Get(ctx, followedNote, &followed); noted || err != nil {
		return followed, err
	}
	for _, t := range local.Tables {
		if t.Streamed {
			followed[t.OID] = true
		}
	}
	return followed, n.notes().Put(ctx, followedNote, followed)
}

// welcome has compare look at each copy that is new to the subscription, once its
// initial copy is over, and notes those that pass.
func (n *node) welcome(ctx context.Context, s *survey, local *catalog.Catalog, compare func(pg.Name) error) (failure error) {
	before, err := n.followed(ctx, local)
	if err != nil {
		return err
	}
	now := map[uint32]bool{}
	for _, t := range local.Tables {
		switch {
		case !t.Streamed:
		case before[t.OID] || t.Schema == ourSchema || n.group.options.AcceptLimits:
			now[t.OID] = true
		case t.Copying || !streamed(s.upstream, t.Name) || failure != nil:
		default:
			if failure = compare(t.Name); failure == nil {
				now[t.OID] = true
			} else {
				failure = fmt.Errorf("%s is new to the subscription, and %w (or, if that is meant, run shapedrop confirm --accept-limits)",
					t.Name, failure)
			}
		}
	}
	if maps.Equal(now, before) {
		return failure
	}
	return cmp.Or(failure, n.notes().Put(ctx, followedNote, now))
}
