package electric

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// fate is what is known of a shape.
type fate string

const (
	unknown fate = ""
	alive   fate = "alive"
	dead    fate = "dead"
	// deleted is a death by our own DELETE, which says nothing of other shapes.
	deleted fate = "deleted"
	// unserved means that its definition no longer leads to it, though it may exist.
	unserved fate = "unserved"
)

// probe is a shape whose death is awaited: a canary, or one that the user named.
type probe struct {
	Query  string    `json:"query"`
	Handle string    `json:"handle"`
	RelID  uint32    `json:"relid"`
	Taken  time.Time `json:"taken"`
	// Membership is the OID of the table's row in pg_publication_rel while the
	// shape lived. Electric removes that row when the table's last shape goes.
	Membership uint32 `json:"membership,omitempty"`
	Fate       fate   `json:"fate,omitempty"`
}

func (p *probe) gone() bool { return p.Fate == dead || p.Fate == deleted }

// errInvalid marks a definition that Electric refuses, and will go on refusing.
var errInvalid = errors.New("no such shape can exist")

// take finds or creates a shape on a table that Electric publishes, and holds a
// poll on it.
func (t *Target) take(ctx context.Context, at place, query, offset string) (*probe, error) {
	if t.pollsHeld() >= 2*t.options.Canaries+len(t.shapes) {
		return nil, errors.New("as many canaries are being watched as are allowed")
	}
	r, err := t.api.shape(ctx, query, "offset", offset)
	switch {
	case err != nil:
		return nil, err
	case r.status == http.StatusBadRequest:
		return nil, fmt.Errorf("%w: %w", errInvalid, t.api.unexpected(r))
	case r.status != http.StatusOK:
		return nil, t.api.unexpected(r)
	}
	p := &probe{Query: query, Handle: r.handle, RelID: at.relID, Taken: time.Now(), Membership: at.membership, Fate: alive}
	t.hold(ctx, at.name, *p, r.offset)
	return p, nil
}

func (t *Target) takeCanary(ctx context.Context, at place, key []string) (*probe, error) {
	// At offset -1 the answer waits until the shape is established.
	return t.take(ctx, at, canaryQuery(at.name, key), "-1")
}

func (t *Target) takeNamed(ctx context.Context, at place, shape namedShape) (*probe, error) {
	if t.api.version().atLeast(hasOffsetNow) {
		return t.take(ctx, at, shape.query, "now")
	}
	return t.take(ctx, at, shape.query, "-1")
}

// ask finds out the fate of a shape that no poll is held on. It leaves it
// unknown rather than have Electric publish a table, as a request with a dead
// handle would.
func (t *Target) ask(ctx context.Context, at place, p *probe, deletable func() bool) error {
	safe := at.published() || !at.isTable()
	if !safe && deletable() && t.api.version().atLeast(findsByFilters) {
		// With a handle that is not the shape's, DELETE only says whether the definition has one.
		r, err := t.api.request(ctx, http.MethodDelete, p.Query, "handle", noSuchHandle)
		if err != nil {
			return err
		}
		safe = r.status == http.StatusBadRequest && r.body.Errors == nil
	}
	if safe {
		r, err := t.api.shape(ctx, p.Query, "handle", p.Handle, "offset", "0_inf")
		if err != nil {
			return err
		}
		if p.Fate = fateOf(r, p.Handle, !at.isTable() || at.relID == p.RelID); p.Fate == unknown {
			return t.api.unexpected(r)
		}
		if p.Fate == alive {
			t.hold(ctx, at.name, *p, r.offset)
		}
	}
	if p.Fate != alive && p.Fate != dead && deletable() {
		return t.delete(ctx, p)
	}
	return nil
}

// fateOf reads the answer to a request that carried handle. Once another table
// has the name, a 409 may mean only that the definition now leads to that one.
func fateOf(r reply, handle string, sameTable bool) fate {
	switch {
	case r.status == http.StatusOK && r.handle == handle:
		return alive
	case r.status == http.StatusConflict && r.handle == handle:
		return unknown
	case r.status == http.StatusConflict && sameTable:
		return dead
	case r.status == http.StatusConflict, r.status == http.StatusBadRequest:
		return unserved
	}
	return unknown
}

const noSuchHandle = "0-0"

// deletable reports whether Electric has DELETE enabled, and deletes nothing.
func (t *Target) deletable(ctx context.Context) bool {
	r, err := t.api.request(ctx, http.MethodDelete, "", "handle", noSuchHandle)
	return err == nil && r.noShape()
}

// noShape tells DELETE's 404 from that of an unknown route, which is not JSON.
func (r reply) noShape() bool { return r.status == http.StatusNotFound && r.body.Message != "" }

func (t *Target) delete(ctx context.Context, p *probe) error {
	r, err := t.api.request(ctx, http.MethodDelete, "", "handle", p.Handle)
	switch {
	case err == nil && r.noShape():
		p.Fate = dead
	case err == nil && r.status == http.StatusAccepted:
		p.Fate = deleted
	case err == nil:
		err = t.api.unexpected(r)
	}
	return err
}

// pause waits, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
