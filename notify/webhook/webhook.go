// Package webhook is the target that posts markers to a URL, signed as the
// Standard Webhooks specification says.
package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/shapedrop/shapedrop/notify"
)

// Acknowledged is the evidence of a marker whose request got a 200 or a 204.
const Acknowledged = "acknowledged"

const (
	defaultTimeout = 10 * time.Second
	// maxBody is where a batch is split. A single larger marker goes alone.
	maxBody = 256 << 10
	// maxReply is read of a reply, and only so that the connection can be reused.
	maxReply = 64 << 10
)

// Config describes a webhook.
type Config struct {
	// URL may hold credentials and a query. Neither is ever shown or stored.
	URL string
	// Name is the target's name. It defaults to the URL without those.
	Name string
	// Secret signs the requests: base64, with or without "whsec_" in front.
	// With none they go unsigned.
	Secret string
	// Timeout bounds each request. It defaults to 10 seconds.
	Timeout time.Duration
}

// Target is a webhook.
type Target struct {
	name   string
	url    *url.URL
	signer *standardwebhooks.Webhook
	client *http.Client
	// putOff is a Retry-After that came part of the way through a Purge, which
	// could not pass it on without losing what was acknowledged.
	putOff struct {
		err   error
		until time.Time
	}
}

// New checks config and returns its target. It sends nothing.
func New(config Config) (*Target, error) {
	address, err := url.Parse(config.URL)
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Hostname() == "" {
		return nil, errors.New("the webhook's URL is not valid: write it as https://host/path")
	}
	// A password with a bare / or # can pass for a port or a host, and the rest
	// of it for the path, which is shown and stored.
	if (address.User != nil || strings.Contains(address.Host, ":")) &&
		strings.Contains(address.EscapedPath()+address.EscapedFragment(), "@") {
		return nil, errors.New("the webhook's URL has an @ after the host: " +
			"percent-encode the special characters of the password, or write that @ as %40")
	}
	t := &Target{name: config.Name, url: address}
	if t.name == "" {
		t.name = (&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path, RawPath: address.RawPath}).String()
	}
	if config.Secret != "" {
		if t.signer, err = standardwebhooks.NewWebhook(config.Secret); err != nil {
			return nil, errors.New(`the webhook's secret is not base64: make one with echo "whsec_$(openssl rand -base64 32)"`)
		}
	}
	if config.Timeout <= 0 {
		config.Timeout = defaultTimeout
	}
	t.client = &http.Client{
		Timeout: config.Timeout,
		// A login page answers 200 too.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return t, nil
}

// Name implements notify.Target.
func (t *Target) Name() string { return t.name }

// Purge implements notify.Target. It stops at the first request that is not
// acknowledged, so a receiver gets markers in order.
func (t *Target) Purge(ctx context.Context, markers []notify.Marker) ([]notify.Result, error) {
	if left := time.Until(t.putOff.until); left > 0 {
		return nil, &notify.RetryError{Err: t.putOff.err, After: left}
	}
	results := make([]notify.Result, len(markers))
	for done, limit := 0, maxBody; done < len(markers); {
		request, err := newMessage(markers[done:], limit)
		if err != nil {
			return nil, err
		}
		status, err := t.post(ctx, request)
		switch {
		case status == http.StatusRequestEntityTooLarge && request.markers > 1:
			limit = len(request.body) / 2
			continue
		case err != nil && done == 0:
			return nil, err
		case err != nil:
			// Keep what was acknowledged. The rest meets the error again.
			for i := done; i < len(results); i++ {
				results[i].Note = err.Error()
			}
			if retry, ok := errors.AsType[*notify.RetryError](err); ok {
				t.putOff.err, t.putOff.until = retry.Err, time.Now().Add(retry.After)
			}
			return results, nil
		}
		for range request.markers {
			results[done] = notify.Result{Evidence: Acknowledged, Note: "answered " + strconv.Itoa(status)}
			done++
		}
	}
	return results, nil
}

// message is the body of one request.
type message struct {
	// id depends on the markers alone, so a retry has the same.
	id      string
	body    []byte
	markers int
}

// newMessage takes as many markers as fit in limit bytes, and at least one.
func newMessage(markers []notify.Marker, limit int) (message, error) {
	m := message{body: []byte(`{"markers":[`)}
	var ids []byte
	for _, marker := range markers {
		encoded, err := json.Marshal(marker)
		if err != nil {
			return message{}, fmt.Errorf("encode marker %s: %w", marker.ID, err)
		}
		if m.markers > 0 {
			if len(m.body)+len(encoded)+len(",]}") > limit {
				break
			}
			m.body = append(m.body, ',')
		}
		m.body, ids = append(m.body, encoded...), append(ids, marker.ID...)
		m.markers++
	}
	m.body = append(m.body, "]}"...)
	m.id = uuid.NewSHA1(uuid.NameSpaceOID, ids).String()
	return m, nil
}

// post returns no error only for a reply that means "purged".
func (t *Target) post(ctx context.Context, m message) (status int, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, t.url.String(), bytes.NewReader(m.body))
	if err != nil {
		return 0, withoutURL(err)
	}
	now := time.Now()
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "shapedrop")
	request.Header.Set(standardwebhooks.HeaderWebhookID, m.id)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	if t.signer != nil {
		signature, err := t.signer.Sign(m.id, now, m.body)
		if err != nil {
			return 0, fmt.Errorf("sign the request: %w", err)
		}
		request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	}

	reply, err := t.client.Do(request)
	if err != nil {
		return 0, withoutURL(err)
	}
	defer func() { _ = reply.Body.Close() }()
	// The body is never shown: a server may echo the request, secrets and all.
	_, _ = io.CopyN(io.Discard, reply.Body, maxReply)
	return reply.StatusCode, judge(reply, now)
}
