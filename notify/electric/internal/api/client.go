// Package api is the client of Electric's HTTP API. It accepts only answers that
// come fresh from Electric itself, and no error from it holds a secret.
//
//	client.go   sending a request, checking the reply, and Electric's health
//	shapes.go   the requests about shapes
//	log.go      reading a shape's log
//	version.go  Electric's versions, and what each has
package api

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/httptarget"
)

const (
	// requestTimeout outlasts the 5 s that Electric waits to be ready.
	requestTimeout = 8 * time.Second
	// pollTimeout ends a live request whose connection has silently died. By
	// default Electric answers within 20 s.
	pollTimeout   = 2 * time.Minute
	maxReply      = 64 << 10
	maxRetryAfter = time.Minute
)

// SecretProblem is what a 401 means, and ErrSecret is the same as an error.
var (
	SecretProblem = notify.Problem{What: "Electric refused the secret (401)", Fix: "set ELECTRIC_SECRET to the value that Electric has"}
	ErrSecret     = errors.New(SecretProblem.What + ": " + SecretProblem.Fix)
)

// Client speaks to one Electric. It is safe for concurrent use.
type Client struct {
	// base precedes /v1. Its query holds the secret, and goes with every request.
	base    url.URL
	http    *httptarget.Client
	delay   httptarget.Delay
	version atomic.Pointer[Version]
}

// New returns the client for a URL, and that Electric's name, which is name unless
// that is empty. A secret in the URL wins over the one given.
func New(address, name, secret string) (*Client, string, error) {
	base, err := httptarget.Parse(address)
	if err != nil {
		return nil, "", err
	}
	base.Path = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/v1/shape")
	if query := base.Query(); secret != "" && !query.Has("secret") && !query.Has("api_secret") {
		query.Set("secret", secret)
		base.RawQuery = query.Encode()
	}
	c := &Client{base: *base, http: httptarget.NewClient(base)}
	c.version.Store(&Version{})
	name, err = httptarget.Name(name, url.URL{Scheme: base.Scheme, Host: base.Host, Path: base.Path})
	return c, name, err
}

// Close closes the connections that are idle.
func (c *Client) Close() { c.http.Close() }

// Version returns the version that CheckActive last saw.
func (c *Client) Version() Version { return *c.version.Load() }

// CheckActive checks that Electric is up, is the instance in charge of its slot and
// accepts the secret. It wakes an Electric that has closed its idle connections.
func (c *Client) CheckActive(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	health, err := c.send(ctx, http.MethodGet, "health", nil)
	switch {
	case err != nil:
		return err
	case health.status == http.StatusAccepted && health.body.Status == "waiting":
		return errors.New("this Electric is waiting for another instance to give up the slot: name the active one")
	case health.status == http.StatusAccepted:
		return errors.New("this Electric is still starting")
	case health.status != http.StatusOK || health.body.Status != "active":
		return c.unexpected(health)
	}
	c.version.Store(&health.version)
	// A sleeping Electric says that it is active too. A request with no table
	// wakes it and tries the secret, and then fails validation.
	r, err := c.invalidRequest(ctx, "")
	if err == nil && r.version != health.version {
		// Two versions answered, so there are two instances behind this URL, and we
		// cannot tell which one reads the slot.
		c.version.Store(&Version{})
	}
	return err
}

// reply is an answer that came from Electric itself, just now.
type reply struct {
	Position
	status  int
	version Version
	body    struct {
		Status, Message string
		Code            string
		Errors          map[string]json.RawMessage
		Headers         struct{ Control string }
	}
}

func (c *Client) send(ctx context.Context, method, route string, query url.Values) (reply, error) {
	timeout := requestTimeout
	if query.Has("live") {
		// A poll ignores Retry-After: it only replaces the last one, and its shape
		// could be removed unseen in a gap.
		timeout = pollTimeout
	} else if err := c.delay.Err(); err != nil {
		return reply{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	response, err := c.do(ctx, method, route, query)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	return c.read(response, route)
}

// do sends one request that no cache should answer. The caller closes the body.
func (c *Client) do(ctx context.Context, method, route string, query url.Values) (*http.Response, error) {
	full := c.base.Query()
	maps.Copy(full, query)
	full.Set("cache-buster", rand.Text())
	address := c.base.JoinPath("v1", route)
	address.RawQuery = full.Encode()
	response, err := c.http.Do(ctx, method, address, http.Header{"Cache-Control": {"no-cache, no-store"}}, nil)
	if err != nil {
		return nil, unreachable(err)
	}
	return response, nil
}

func (c *Client) read(response *http.Response, route string) (reply, error) {
	header := response.Header
	server := header.Get("Electric-Server")
	r := reply{
		status: response.StatusCode, version: parseVersion(server),
		Position: Position{header.Get("Electric-Handle"), header.Get("Electric-Offset")},
	}
	overloaded := r.status == http.StatusTooManyRequests || r.status == http.StatusServiceUnavailable
	switch age := header.Get("Age"); {
	case r.status == http.StatusUnauthorized:
		return r, ErrSecret
	case overloaded:
		// These may come from a proxy, and are honoured all the same.
	case !strings.HasPrefix(server, serverPrefix):
		return r, fmt.Errorf("the reply (%d) is not Electric's, for it has no electric-server header: give the URL of Electric itself", r.status)
	case age != "" && age != "0":
		return r, errors.New("the reply came from a cache: give the URL of Electric itself")
	case len(r.Handle) > 256 || len(r.Offset) > 256:
		return r, errors.New("the reply's handle or offset is longer than 256 bytes")
	case r.status == http.StatusOK && route == "shape":
		// The headers say all that is needed, and the rows may be many.
		if r.Handle == "" || r.Offset == "" {
			return r, errors.New("the reply lacks electric-handle or electric-offset: give the URL of Electric itself")
		}
		return r, nil
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	// The body is one object, which a 409 puts in a list. Any other leaves r.body empty.
	_ = json.Unmarshal(bytes.Trim(body, "[] \r\n"), &r.body)
	switch {
	case overloaded && header.Get("Electric-Internal-Known-Error") == "true" && r.body.Code == "":
		return r, fmt.Errorf("%w: %w", ErrTable, c.unexpected(r))
	case overloaded:
		retry := &notify.RetryError{Err: c.unexpected(r), After: httptarget.RetryAfter(header, time.Now(), maxRetryAfter)}
		c.delay.Start(retry)
		return r, retry
	case err != nil:
		return r, unreachable(c.http.Cause(err))
	case len(body) > maxReply:
		return r, fmt.Errorf("the reply (%d) is longer than %d KiB, which Electric's never is", r.status, maxReply>>10)
	}
	return r, nil
}

// unexpected is the error for a reply that its request should not have had.
func (c *Client) unexpected(r reply) error {
	said := r.body.Message
	for _, field := range slices.Sorted(maps.Keys(r.body.Errors)) {
		var messages []string
		_ = json.Unmarshal(r.body.Errors[field], &messages)
		said += "; " + field + ": " + strings.Join(messages, ", ")
	}
	return fmt.Errorf("answer %d from Electric: %s", r.status, cmp.Or(c.http.Redact(said), http.StatusText(r.status)))
}

func unreachable(cause error) error {
	if errors.Is(cause, httptarget.ErrTimeout) {
		return errors.New("no answer from Electric in time")
	}
	return errors.New("cannot reach Electric: " + cause.Error())
}
