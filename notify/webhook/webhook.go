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
	"time"

	"github.com/google/uuid"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/httpurl"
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
	// round and the body make up a request's id, which is thus the same only for
	// a retry to this target. It changes once a receiver has taken a request
	// without purging: one that remembers ids would answer 200 to a repeat.
	round uuid.UUID
	// putOff is a Retry-After that came part of the way through a Purge, which
	// could not pass it on without losing what was acknowledged.
	putOff struct {
		err   error
		until time.Time
	}
}

// New checks config and returns its target. It sends nothing.
func New(config Config) (*Target, error) {
	t := &Target{round: uuid.New()}
	var err error
	if t.url, err = httpurl.Parse(config.URL); err == nil {
		t.name, err = httpurl.Name(config.Name, *t.url)
	}
	if err != nil {
		return nil, fmt.Errorf("the webhook's URL %w", err)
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
	body    []byte
	markers int
}

// newMessage takes as many markers as fit in limit bytes, and at least one.
func newMessage(markers []notify.Marker, limit int) (message, error) {
	m := message{body: []byte(`{"markers":[`)}
	for _, marker := range markers {
		encoded, err := json.Marshal(marker)
		if err != nil {
			return message{}, fmt.Errorf("encode marker %s: %w", marker.ID, err)
		}
		// A detail is passed on as it is, and a SQL_ASCII database may hold any bytes.
		encoded = bytes.ToValidUTF8(encoded, []byte("\uFFFD"))
		if m.markers > 0 {
			if len(m.body)+len(encoded)+len(",]}") > limit {
				break
			}
			m.body = append(m.body, ',')
		}
		m.body = append(m.body, encoded...)
		m.markers++
	}
	m.body = append(m.body, "]}"...)
	return m, nil
}

// post returns no error only for a reply that means "purged".
func (t *Target) post(ctx context.Context, m message) (status int, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, t.url.String(), bytes.NewReader(m.body))
	if err != nil {
		return 0, withoutURL(err)
	}
	id, now := uuid.NewSHA1(t.round, m.body).String(), time.Now()
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "shapedrop")
	request.Header.Set(standardwebhooks.HeaderWebhookID, id)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	if t.signer != nil {
		signature, err := t.signer.Sign(id, now, m.body)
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
	if err = judge(reply, now); err != nil && reply.StatusCode < http.StatusBadRequest {
		t.round = uuid.New()
	}
	return reply.StatusCode, err
}
