package api

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// In this file a definition is the URL-encoded query that defines a shape.

var (
	// ErrInvalid means that Electric refuses a definition, and will go on refusing it.
	ErrInvalid = errors.New("no such shape can exist")
	// ErrTable means that Electric could not make a shape on that table, most often
	// because it may not publish or read it. Other tables are not affected.
	ErrTable = errors.New("the table cannot be served")
	// ErrRefetch means that a handle is not, or no longer, that of its definition's shape.
	ErrRefetch = errors.New("must refetch")
)

const noSuchHandle = "0-0"

// Position is a place in one shape's log.
type Position struct{ Handle, Offset string }

// Subscribe finds or creates a shape, which makes Electric publish its table. The
// answer waits until the shape is established, unless skipRows is set. ErrRefetch means
// that Electric began to, and then found that the table was not what it had in its cache.
func (c *Client) Subscribe(ctx context.Context, definition string, skipRows bool) (Position, error) {
	offset := "-1"
	if skipRows && c.Version().atLeast(hasOffsetNow) {
		offset = "now"
	}
	r, err := c.shape(ctx, definition, "offset", offset)
	if err == nil && r.mustRefetch() {
		err = ErrRefetch
	} else if err == nil && r.status != http.StatusOK {
		err = c.refused(r)
	}
	return r.Position, err
}

// Resume asks for a shape by its handle, and returns no error only if that is still
// served. If not, asking creates a replacement, whose handle comes with ErrRefetch.
func (c *Client) Resume(ctx context.Context, definition, handle string) (Position, error) {
	return c.continueLog(ctx, definition, handle, "offset", "0_inf")
}

// Poll is Resume as a live request, which Electric holds until the shape changes.
// If it is removed meanwhile, ErrRefetch comes with no handle and nothing is created.
func (c *Client) Poll(ctx context.Context, definition string, from Position) (Position, error) {
	return c.continueLog(ctx, definition, from.Handle, "offset", from.Offset, "live", "true")
}

func (c *Client) continueLog(ctx context.Context, definition, handle string, pairs ...string) (Position, error) {
	r, err := c.shape(ctx, definition, append(pairs, "handle", handle)...)
	switch {
	case err != nil, r.status == http.StatusOK && r.Handle == handle:
		return r.Position, err
	case r.mustRefetch() && r.Handle != handle:
		return r.Position, ErrRefetch
	}
	return r.Position, c.refused(r)
}

func (r reply) mustRefetch() bool {
	return r.status == http.StatusConflict && r.body.Headers.Control == "must-refetch"
}

func (c *Client) refused(r reply) error {
	if r.status == http.StatusBadRequest {
		return fmt.Errorf("%w: %w", ErrInvalid, c.unexpected(r))
	}
	return c.unexpected(r)
}

// Introduce has Electric look a table up, and so keep it in its cache. The request
// names a column that no table has, so it creates nothing.
func (c *Client) Introduce(ctx context.Context, table pg.Name) error {
	_, err := c.invalidRequest(ctx, url.Values{"table": {table.String()}, "columns": {"shapedrop_no_such_column"}}.Encode())
	return err
}

// invalidRequest sends a definition that must fail validation.
func (c *Client) invalidRequest(ctx context.Context, definition string) (reply, error) {
	r, err := c.shape(ctx, definition, "offset", "-1")
	if err == nil && r.status != http.StatusBadRequest {
		err = c.unexpected(r)
	}
	return r, err
}

// CanDelete reports whether Electric has DELETE enabled. It deletes nothing.
func (c *Client) CanDelete(ctx context.Context) bool {
	existed, err := c.Delete(ctx, noSuchHandle)
	return err == nil && !existed
}

// Delete removes one shape, and reports whether it existed.
func (c *Client) Delete(ctx context.Context, handle string) (existed bool, err error) {
	r, err := c.request(ctx, http.MethodDelete, "", "handle", handle)
	// The 404 of an unknown route is not JSON, and so has no message.
	if err == nil && r.status != http.StatusAccepted && (r.status != http.StatusNotFound || r.body.Message == "") {
		err = c.unexpected(r)
	}
	return r.status == http.StatusAccepted, err
}

// shape requests a definition, with more parameters in pairs. It uses POST where
// it can, which no cache answers.
func (c *Client) shape(ctx context.Context, definition string, pairs ...string) (reply, error) {
	if !c.Version().atLeast(hasPost) {
		return c.request(ctx, http.MethodGet, definition, pairs...)
	}
	// The random handle defeats a cache that ignores cache-buster. One in pairs
	// replaces it, and otherwise the offset is a starting one and Electric discards it.
	return c.request(ctx, http.MethodPost, definition, append([]string{"handle", rand.Text()}, pairs...)...)
}

func (c *Client) request(ctx context.Context, method, definition string, pairs ...string) (reply, error) {
	query, err := url.ParseQuery(definition)
	if err != nil {
		return reply{}, fmt.Errorf("a stored shape is unreadable: %w", err)
	}
	for pair := range slices.Chunk(pairs, 2) {
		query.Set(pair[0], pair[1])
	}
	return c.send(ctx, method, "shape", query)
}
