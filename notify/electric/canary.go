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
	"github.com/shapedrop/shapedrop/notify/internal/electricdb"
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

// noRows defines a shape that holds no row.
func noRows(table pg.Name) url.Values {
	return url.Values{"table": {table.String()}, "where": {"false"}}
}

// withSnapshot defines a shape like a canary, but one for which Electric reads the table.
func withSnapshot(canary string) string {
	definition, _ := url.ParseQuery(canary)
	definition.Del("log")
	return definition.Encode()
}

// canaryOn defines a shape that holds no rows and logs nothing. It selects only the
// key, which every shape has to, so a change of columns that removes it removes them
// all. In a table with no key, Electric takes every column as the key.
func canaryOn(table pg.Name, key []string) string {
	definition := noRows(table)
	definition.Set("log", "changes_only")
	if len(key) > 0 {
		quoted := make([]string, len(key))
		for i, column := range key {
			quoted[i] = pg.Ident(column)
		}
		// Not pg.Idents, which puts a space after each comma.
		definition.Set("columns", strings.Join(quoted, ","))
	}
	return definition.Encode()
}

// hasNoShape reports whether Electric has answered that it makes no shape for a definition.
func hasNoShape(err error) bool {
	return errors.Is(err, api.ErrInvalid) || errors.Is(err, api.ErrRefetch) || errors.Is(err, api.ErrTable)
}

// watch finds or creates a shape on the table with relID, and holds a poll on it.
func (t *Target) watch(ctx context.Context, table pg.Name, relID uint32, definition string, skipRows bool) (*shape, error) {
	if t.pollsHeld() >= 2*t.options.Canaries+len(t.shapes) {
		return nil, errors.New("as many canaries are being watched as are allowed")
	}
	at, err := t.api.Subscribe(ctx, definition, skipRows)
	if err != nil {
		return nil, err
	}
	s := &shape{Definition: definition, Handle: at.Handle, RelID: relID, Taken: time.Now(), State: alive}
	t.startPoll(ctx, table, *s, at)
	return s, nil
}

// takeCanary takes a canary on whatever Electric has under the purge's name. Its cache may
// have the table as it is or as it was, and failing both keys, every column will do.
func (t *Target) takeCanary(ctx context.Context, p *tablePurge) (canary *shape, err error) {
	relID, keys := p.relID, [][]string{keyBefore(p.markers[0]), nil}
	if p.current.Table != nil {
		key := electricdb.Key(p.current.Table)
		// The first request may only clear the cache of an earlier table of that name.
		relID, keys = p.current.OID, append([][]string{key, key}, keys...)
	}
	for _, key := range keys {
		if canary, err = t.watch(ctx, p.name, relID, canaryOn(p.name, key), false); !errors.Is(err, api.ErrInvalid) && !errors.Is(err, api.ErrRefetch) {
			break
		}
	}
	return canary, err
}

// chooseShapes chooses the shapes whose death will be each purge's evidence. What
// Prepare stored is only a candidate: a canary can die before the change, of a
// TRUNCATE or of expiry, and its death then says nothing of the shapes made since.
func (t *Target) chooseShapes(ctx context.Context, purges []*tablePurge) {
	// The witness of a decoy or a nudge has to be alive now, even if an earlier call chose it.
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
	if canary != nil && !p.nudging && canary.RelID != p.current.OID {
		canary = nil // It is on an earlier table of that name, and a nudge would kill it.
	} else if canary != nil {
		polled = t.applyPoll(canary)
	}
	// Asking for a name that no table has can publish nothing. It finds a canary only while
	// Electric still has shapes on the table that is gone.
	takes := p.current.Table == nil || !p.nudging && (p.current.acceptsShapes() || p.doubted() && electricdb.Inspectable(p.current.Table))
	switch diedAfterChange := polled.state == dead && polled.lastSeq >= p.LastSeq; {
	case diedAfterChange && (p.refused != nil || p.nudging):
		// It stays the witness. A new canary is better only if a decoy is to come:
		// without one, it would wait for a purge that is over.
		return nil //nolint:nilerr // p.refused is a state here, not a failure.
	case canary.is(alive):
		// Its poll is still held.
	case takes:
		canary, err = t.takeCanary(ctx, p)
	case canary.inDoubt():
		err = t.askState(ctx, p, canary, canDelete)
	}
	if canary != nil && canary.State != unknown {
		p.Lost = false
	} else if polled.lost {
		p.Lost = true
	}
	// What keeps Electric from serving a published table may pass.
	if err != nil && (!hasNoShape(err) || !p.nudging && errors.Is(err, api.ErrTable)) {
		return err
	}
	if p.Canary = nil; canary.is(alive) {
		// If the migration unpublished the table this is 0, and its absence will prove nothing.
		p.Canary, canary.Membership = canary, p.current.membership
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
	if p.nudging || !p.current.acceptsShapes() {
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
		if s, err := t.watch(ctx, p.name, p.current.OID, named.definition, true); err == nil {
			p.Named = append(slices.DeleteFunc(p.Named, same), s)
		} else if !errors.Is(err, api.ErrInvalid) {
			return err
		}
	}
	return nil
}
