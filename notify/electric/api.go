package electric

import (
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
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/httptarget"
)

const (
	// requestTimeout outlasts the 5 s that Electric waits to be ready.
	requestTimeout = 8 * time.Second
	maxReply       = 64 << 10
	maxRetryAfter  = time.Minute
)

var errSecret = errors.New(secretProblem.What + ": " + secretProblem.Fix)

// api speaks HTTP to one Electric. No error from it holds a secret.
type api struct {
	base *url.URL
	// query goes with every request, and holds the secret.
	query   url.Values
	secrets []string
	client  *http.Client

	mu      sync.Mutex
	release release
	// busy is Electric's last 429 or 503. Only polls are sent until busyUntil.
	busy      error
	busyUntil time.Time
}

func newAPI(address, secret string) (*api, error) {
	base, err := httptarget.Parse(address)
	if err != nil {
		return nil, fmt.Errorf("an Electric URL %w", err)
	}
	base.Path = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/v1/shape")
	a := &api{base: base, query: base.Query()}
	if secret != "" && !a.query.Has("secret") && !a.query.Has("api_secret") {
		a.query.Set("secret", secret)
	}
	password, _ := base.User.Password()
	for _, secret := range slices.Concat([]string{password}, slices.Concat(slices.Collect(maps.Values(a.query))...)) {
		if secret != "" {
			a.secrets = append(a.secrets, url.QueryEscape(secret), url.PathEscape(secret), secret)
		}
	}
	// The longest first, in case one holds another.
	slices.SortFunc(a.secrets, func(x, y string) int { return len(y) - len(x) })
	a.client = &http.Client{
		Transport: &http.Transport{
			Proxy:                  http.ProxyFromEnvironment,
			ForceAttemptHTTP2:      true,
			MaxIdleConnsPerHost:    parallelism,
			IdleConnTimeout:        30 * time.Second,
			MaxResponseHeaderBytes: 1 << 20,
		},
		// A redirect would hand the secret to another host, as the referrer.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return a, nil
}

// reply is an answer that came from Electric itself, just now.
type reply struct {
	status         int
	release        release
	handle, offset string
	body           struct {
		Status, Message string
		Errors          map[string]json.RawMessage
	}
}

// tableMissing reports whether the reply is validation's "does not exist".
func (r reply) tableMissing() bool {
	return r.status == http.StatusBadRequest && strings.Contains(string(r.body.Errors["table"]), "does not exist")
}

// greet checks that Electric is up, in charge of its slot and willing to talk.
func (a *api) greet(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	health, err := a.send(ctx, http.MethodGet, "health", nil)
	switch {
	case err != nil:
		return err
	case health.status == http.StatusAccepted && health.body.Status == "waiting":
		return errors.New("this Electric is waiting for another instance to give up the slot: name the active one")
	case health.status == http.StatusAccepted:
		return errors.New("this Electric is still starting")
	case health.status != http.StatusOK || health.body.Status != "active":
		return a.unexpected(health)
	}
	a.setRelease(health.release)
	// A sleeping Electric says that it is active too. A request with no table
	// wakes it and tries the secret, and then fails validation.
	knock, err := a.shape(ctx, "", "offset", "-1")
	if err == nil && knock.status != http.StatusBadRequest {
		err = a.unexpected(knock)
	}
	if err == nil && knock.release != health.release {
		// Either might be the one that reads the slot.
		a.setRelease(release{})
	}
	return err
}

func (a *api) setRelease(r release) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.release = r
}

func (a *api) version() release {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.release
}

// shape requests a definition, with more parameters in pairs. It uses POST
// where it can, which no cache answers.
func (a *api) shape(ctx context.Context, definition string, pairs ...string) (reply, error) {
	if a.version().atLeast(hasPost) {
		// A cache that ignores cache-buster still has to tell handles apart, and
		// Electric discards one that comes with a starting offset.
		pairs = append([]string{"handle", rand.Text()}, pairs...)
		return a.request(ctx, http.MethodPost, definition, pairs...)
	}
	return a.request(ctx, http.MethodGet, definition, pairs...)
}

func (a *api) request(ctx context.Context, method, definition string, pairs ...string) (reply, error) {
	query, err := url.ParseQuery(definition)
	if err != nil {
		return reply{}, fmt.Errorf("a stored shape is unreadable: %w", err)
	}
	for pair := range slices.Chunk(pairs, 2) {
		query.Set(pair[0], pair[1])
	}
	if !query.Has("live") {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, requestTimeout)
		defer cancel()
	}
	return a.send(ctx, method, "shape", query)
}

func (a *api) send(ctx context.Context, method, route string, query url.Values) (reply, error) {
	// A poll only follows on from the last, and a gap would lose sight of its shape.
	if err := a.holdOff(); err != nil && !query.Has("live") {
		return reply{}, err
	}
	full := url.Values{}
	maps.Copy(full, a.query)
	maps.Copy(full, query)
	full.Set("cache-buster", rand.Text())
	address := a.base.JoinPath("v1", route)
	address.RawQuery = full.Encode()
	request, err := http.NewRequestWithContext(ctx, method, address.String(), nil)
	if err != nil {
		return reply{}, a.unreachable(err)
	}
	request.Header.Set("Cache-Control", "no-cache, no-store")
	request.Header.Set("User-Agent", "shapedrop")
	response, err := a.client.Do(request)
	if err != nil {
		return reply{}, a.unreachable(err)
	}
	defer response.Body.Close()
	return a.read(response, route)
}

func (a *api) read(response *http.Response, route string) (reply, error) {
	header := response.Header
	server := header.Get("Electric-Server")
	r := reply{
		status: response.StatusCode, release: parseRelease(server),
		handle: header.Get("Electric-Handle"), offset: header.Get("Electric-Offset"),
	}
	switch age := header.Get("Age"); {
	case r.status == http.StatusUnauthorized:
		return r, errSecret
	case r.status == http.StatusTooManyRequests, r.status == http.StatusServiceUnavailable:
		// These may come from a proxy, and are honoured all the same.
	case !strings.HasPrefix(server, serverPrefix):
		return r, fmt.Errorf("the reply (%d) is not Electric's, for it has no electric-server header: give the URL of Electric itself", r.status)
	case age != "" && age != "0":
		return r, errors.New("the reply came from a cache: give the URL of Electric itself")
	case len(r.handle) > 256 || len(r.offset) > 256:
		return r, errors.New("the reply's handle or offset is longer than 256 bytes")
	case r.status == http.StatusOK && route == "shape":
		// The headers say all that is needed, and the rows may be many.
		if r.handle == "" || r.offset == "" {
			return r, errors.New("the reply lacks electric-handle or electric-offset: give the URL of Electric itself")
		}
		return r, nil
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	// A body of another form just has no message.
	_ = json.Unmarshal(body, &r.body)
	switch {
	case r.status == http.StatusTooManyRequests, r.status == http.StatusServiceUnavailable:
		return r, a.backOff(a.unexpected(r), retryAfter(header.Get("Retry-After"), time.Now()))
	case err != nil:
		return r, a.unreachable(err)
	case len(body) > maxReply:
		return r, fmt.Errorf("the reply (%d) is longer than %d KiB, which Electric's never is", r.status, maxReply>>10)
	case r.status == http.StatusConflict && !strings.Contains(string(body), `"must-refetch"`):
		return r, a.unexpected(r)
	}
	return r, nil
}

func retryAfter(header string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if date, err := http.ParseTime(header); err == nil {
		return min(max(date.Sub(now), 0), maxRetryAfter)
	}
	return 0
}

func (a *api) backOff(cause error, wait time.Duration) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.busy, a.busyUntil = cause, time.Now().Add(wait)
	return &notify.RetryError{Err: cause, After: wait}
}

func (a *api) holdOff() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if wait := time.Until(a.busyUntil); wait > 0 {
		return &notify.RetryError{Err: a.busy, After: wait}
	}
	return nil
}

func (a *api) unexpected(r reply) error {
	said := r.body.Message
	for _, field := range slices.Sorted(maps.Keys(r.body.Errors)) {
		var messages []string
		_ = json.Unmarshal(r.body.Errors[field], &messages)
		said += "; " + field + ": " + strings.Join(messages, ", ")
	}
	if said == "" {
		said = http.StatusText(r.status)
	}
	return fmt.Errorf("answer %d from Electric: %s", r.status, a.scrub(said))
}

// unreachable rewords err without wrapping it, because a url.Error holds the URL.
func (a *api) unreachable(err error) error {
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return errors.New("no answer from Electric in time")
	}
	return errors.New("cannot reach Electric: " + a.scrub(err.Error()))
}

// scrub makes another's text fit to store and print.
func (a *api) scrub(text string) string {
	for _, secret := range a.secrets {
		text = strings.ReplaceAll(text, secret, "***")
	}
	letters := []rune(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text))
	if len(letters) > 300 {
		return string(letters[:300]) + "…"
	}
	return string(letters)
}
