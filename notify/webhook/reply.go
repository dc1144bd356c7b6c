package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/shapedrop/shapedrop/notify"
)

// maxRetryAfter bounds how long a receiver can put us off.
const maxRetryAfter = 5 * time.Minute

// judge returns nil for a reply that means "purged", and otherwise what it meant.
func judge(reply *http.Response, now time.Time) error {
	var advice string
	switch status := reply.StatusCode; {
	case status == http.StatusOK, status == http.StatusNoContent:
		return nil
	case status == http.StatusAccepted:
		advice = ", so it has not purged yet"
	case status < 300:
		advice = ", but only 200 and 204 mean purged"
	case status < 400:
		advice = ", and a redirect is not followed: give the URL that it leads to"
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		advice = ": check the webhook's secret and credentials"
	case status == http.StatusNotFound, status == http.StatusMethodNotAllowed:
		advice = ": check that the URL takes a POST"
	case status == http.StatusRequestEntityTooLarge:
		advice = " to a single marker: raise the receiver's limit on the size of a request"
	}
	err := fmt.Errorf("answered %s%s", strings.TrimSpace(fmt.Sprint(reply.StatusCode, " ", http.StatusText(reply.StatusCode))), advice)
	if after := parseRetryAfter(reply.Header.Get("Retry-After"), now); after > 0 {
		return &notify.RetryError{Err: err, After: after}
	}
	return err
}

// parseRetryAfter reads seconds or a date. What it cannot read is 0.
func parseRetryAfter(header string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if date, err := http.ParseTime(header); err == nil {
		return min(max(date.Sub(now), 0), maxRetryAfter)
	}
	return 0
}

// withoutURL strips the URL that net/http puts in its errors, query included.
func withoutURL(err error) error {
	urlErr, ok := errors.AsType[*url.Error](err)
	switch {
	case !ok:
		return err
	case urlErr.Timeout():
		return errors.New("gave no answer in time: check the receiver, or raise the webhook's timeout")
	case strings.Contains(urlErr.Err.Error(), `"`) && !errors.As(err, new(*tls.CertificateVerificationError)):
		// It quotes the reply, which may quote the request.
		return errors.New("gave an answer that is not valid HTTP")
	}
	return urlErr.Err
}

// Examine implements notify.Examiner. It only connects, since any request might
// make the receiver purge.
func (t *Target) Examine(ctx context.Context) []notify.Problem {
	var problems []notify.Problem
	if t.signer == nil {
		problems = append(problems, notify.Problem{
			What: "requests are not signed",
			Fix:  "set SHAPEDROP_WEBHOOK_SECRET, and have the receiver verify the signature",
		})
	}
	address := t.url
	if proxy, _ := http.ProxyFromEnvironment(&http.Request{URL: t.url}); proxy != nil {
		address = proxy
	}
	port := address.Port()
	if port == "" {
		port = address.Scheme
	}
	conn, err := (&net.Dialer{Timeout: t.client.Timeout}).DialContext(ctx, "tcp", net.JoinHostPort(address.Hostname(), port))
	if err != nil {
		return append(problems, notify.Problem{What: err.Error(), Fix: "check the URL, and that the receiver is running"})
	}
	_ = conn.Close()
	return problems
}
