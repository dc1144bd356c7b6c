package electric

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/electric/internal/api"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// canaryWait is how long a purge is put off for want of a canary. After that,
// purging matters more than witnessing it.
const canaryWait = 30 * time.Second

// state is what is known of a shape.
type state string

const (
	unknown state = ""
	alive   state = "alive"
	dead    state = "dead"
	// deleted is a death by our own DELETE, which says nothing of other shapes.
	deleted state = "deleted"
	// unserved means that its definition no longer leads to it, though it may exist.
	unserved state = "unserved"
)

// shape is one whose death is awaited: a canary, or one that the user named.
type shape struct {
	Definition string    `json:"query"`
	Handle     string    `json:"handle"`
	RelID      uint32    `json:"relid"`
	Taken      time.Time `json:"taken"`
	// Membership is the OID of the table's row in pg_publication_rel while the
	// shape lived. Electric removes that row when the table's last shape goes.
	Membership uint32 `json:"membership,omitempty"`
	State      state  `json:"fate,omitempty"`
}

// A nil shape is in no state.
func (s *shape) is(states ...state) bool { return s != nil && slices.Contains(states, s.State) }
func (s *shape) gone() bool              { return s.is(dead, deleted) }
func (s *shape) inDoubt() bool           { return s.is(unknown, unserved) }

// watchedShapes is the shapes on one table whose death is awaited.
type watchedShapes struct {
	Canary *shape   `json:"canary,omitempty"`
	Named  []*shape `json:"named,omitempty"`
}

func (w watchedShapes) shapes() []*shape {
	if w.Canary == nil {
		return w.Named
	}
	return append([]*shape{w.Canary}, w.Named...)
}

// watchCanary watches a shape that holds no rows and logs nothing. It selects only
// the key, which every shape has to, so a change of columns that removes it removes
// them all. In a table with no key, Electric takes every column as the key.
func (t *Target) watchCanary(ctx context.Context, table member, key []string) (*shape, error) {
	definition := url.Values{"table": {table.String()}, "where": {"false"}, "log": {"changes_only"}}
	if len(key) > 0 {
		quoted := make([]string, len(key))
		for i, column := range key {
			quoted[i] = pg.Ident(column)
		}
		// Not pg.Idents, which puts a space after each comma.
		definition.Set("columns", strings.Join(quoted, ","))
	}
	return t.watch(ctx, table, definition.Encode(), false)
}

// watch finds or creates a shape on a table that acceptsShapes, and holds a poll on it.
func (t *Target) watch(ctx context.Context, table member, definition string, skipRows bool) (*shape, error) {
	if t.pollsHeld() >= 2*t.options.Canaries+len(t.shapes) {
		return nil, errors.New("as many canaries are being watched as are allowed")
	}
	at, err := t.api.Subscribe(ctx, definition, skipRows)
	if err != nil {
		return nil, err
	}
	s := &shape{Definition: definition, Handle: at.Handle, RelID: table.OID, Taken: time.Now(), Membership: table.membership, State: alive}
	t.startPoll(ctx, table.Name, *s, at)
	return s, nil
}

// chooseShapes chooses the shapes whose death will be each purge's evidence. What
// Prepare stored is only a candidate: a canary can die before the change, of a
// TRUNCATE or of expiry, and its death then says nothing of the shapes made since.
func (t *Target) chooseShapes(ctx context.Context, purges []*tablePurge) {
	// A decoy's witness has to be alive now, even if an earlier call chose it.
	purges = filter(purges, func(p *tablePurge) bool { return !p.Chosen || p.refused == nil })
	t.askAbout(ctx, purges, func(ctx context.Context, p *tablePurge, canDelete func() bool) error {
		err := t.chooseCanary(ctx, p, canDelete)
		if err == nil {
			err = t.chooseNamed(ctx, p)
		} else if time.Since(p.Started) > canaryWait {
			p.Canary = nil
		}
		if p.Chosen = err == nil || time.Since(p.Started) > canaryWait; p.Chosen {
			p.SeenAlive, err = time.Now(), nil
		}
		return err
	})
}

func (t *Target) chooseCanary(ctx context.Context, p *tablePurge, canDelete func() bool) (err error) {
	canary := p.Canary
	var polled poll
	if canary != nil {
		polled = t.applyPoll(canary)
	}
	switch diedAfterChange := polled.state == dead && polled.lastSeq >= p.LastSeq; {
	case diedAfterChange && (p.refused != nil || !p.current.acceptsShapes()):
		// It stays the witness. A new canary is better only if a decoy is to come:
		// without one, it would wait for a purge that is over.
		return nil //nolint:nilerr // p.refused is a state here, not a failure.
	case canary.is(alive):
		// Its poll is still held.
	case p.current.acceptsShapes():
		canary, err = t.watchCanary(ctx, p.current, p.current.Key)
		if key := keyBefore(p.markers[0]); errors.Is(err, api.ErrInvalid) && !slices.Equal(key, p.current.Key) {
			// Electric's cache may still have the table as it was.
			canary, err = t.watchCanary(ctx, p.current, key)
		}
	case canary.inDoubt():
		err = t.askState(ctx, p, canary, canDelete)
	}
	if canary != nil && canary.State != unknown {
		p.Lost = false
	} else if polled.lost {
		p.Lost = true
	}
	if err != nil && !errors.Is(err, api.ErrInvalid) {
		return err
	}
	if p.Canary = nil; canary.is(alive) {
		// If the migration unpublished the table this is 0, and its absence will prove nothing.
		p.Canary, canary.Membership = canary, p.marked.membership
	}
	return nil
}

func keyBefore(m notify.Marker) []string {
	if change, err := m.Change(); err == nil && change.Before != nil {
		return change.Before.PrimaryKey
	}
	return nil
}

// chooseNamed finds the handles of the named shapes that no poll accounts for.
func (t *Target) chooseNamed(ctx context.Context, p *tablePurge) error {
	if !p.current.acceptsShapes() {
		return nil
	}
	for _, named := range t.shapesOn(p.name) {
		same := func(s *shape) bool { return s.Definition == named.definition }
		if i := slices.IndexFunc(p.Named, same); i >= 0 {
			if polled := t.applyPoll(p.Named[i]); polled.state == alive || polled.state == dead {
				continue
			}
		}
		// The change may be what made a definition invalid, so that is no failure.
		if s, err := t.watch(ctx, p.current, named.definition, true); err == nil {
			p.Named = append(slices.DeleteFunc(p.Named, same), s)
		} else if !errors.Is(err, api.ErrInvalid) {
			return err
		}
	}
	return nil
}
