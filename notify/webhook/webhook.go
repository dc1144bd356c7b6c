// Package webhook is the target that posts markers to a URL, signed as the
// Standard Webhooks specification says.
//
//	webhook.go  the target, and its requests
//	reply.go    what each reply means
//	examine.go  checking the set-up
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
	"github.com/shapedrop/shapedrop/notify/internal/httptarget"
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
	name    string
	url     *url.URL
	signer  *standardwebhooks.Webhook
	client  *httptarget.Client
	timeout time.Duration
	// A request's id is a hash of idSalt and the body, so only a retry to this target
	// repeats one. The salt changes once a receiver has accepted a request without
	// purging, because one that remembers ids would answer 200 to a repeat.
	idSalt uuid.UUID
	// delay is a Retry-After that came part of the way through a Purge, which
	// could not return it without losing what was acknowledged.
	delay httptarget.Delay
}

// New checks config and returns its target. It sends nothing.
func New(config Config) (*Target, error) {
	t := &Target{idSalt: uuid.New(), timeout: config.Timeout}
	var err error
	if t.url, err = httptarget.Parse(config.URL); err == nil {
		t.name, err = httptarget.Name(config.Name, *t.url)
	}
	if err != nil {
		return nil, fmt.Errorf("the webhook's URL %w", err)
	}
	if config.Secret != "" {
		if t.signer, err = standardwebhooks.NewWebhook(config.Secret); err != nil {
			return nil, errors.New(`the webhook's secret is not base64: make one with echo "whsec_$(openssl rand -base64 32)"`)
		}
	}
	if t.timeout <= 0 {
		t.timeout = defaultTimeout
	}
	t.client = httptarget.NewClient(t.url)
	return t, nil
}

// Name implements notify.Target.
func (t *Target) Name() string { return t.name }

// Purge implements notify.Target. It stops at the first request that is not
// acknowledged, so a receiver gets markers in order.
func (t *Target) Purge(ctx context.Context, markers []notify.Marker) ([]notify.Result, error) {
	if err := t.delay.Err(); err != nil {
		return nil, err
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
			// Keep what was acknowledged. The rest is offered again.
			for i := done; i < len(results); i++ {
				results[i].Note = err.Error()
			}
			if retry, ok := errors.AsType[*notify.RetryError](err); ok {
				t.delay.Start(retry)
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
	id, now := uuid.NewSHA1(t.idSalt, m.body).String(), time.Now()
	header := http.Header{"Content-Type": {"application/json"}}
	header.Set(standardwebhooks.HeaderWebhookID, id)
	header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	if t.signer != nil {
		signature, err := t.signer.Sign(id, now, m.body)
		if err != nil {
			return 0, fmt.Errorf("sign the request: %w", err)
		}
		header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	}

	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	reply, err := t.client.Do(ctx, http.MethodPost, t.url, header, m.body)
	if errors.Is(err, httptarget.ErrTimeout) {
		return 0, errors.New("gave no answer in time: check the receiver, or raise the webhook's timeout")
	} else if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	// The body is never shown: a server may echo the request, secrets and all.
	_, _ = io.CopyN(io.Discard, reply.Body, maxReply)
	if err = replyError(reply, now); err != nil && reply.StatusCode < http.StatusBadRequest {
		t.idSalt = uuid.New()
	}
	return reply.StatusCode, err
}
