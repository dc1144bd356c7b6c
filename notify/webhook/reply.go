package webhook

import (
	"fmt"
	"net/http"
	"time"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/internal/httptarget"
)

// maxRetryAfter bounds how long a receiver can delay the next request.
const maxRetryAfter = 5 * time.Minute

// replyError returns nil for a reply that means "purged", and otherwise what it meant.
func replyError(reply *http.Response, now time.Time) error {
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
	err := fmt.Errorf("answered %s%s", httptarget.Status(reply.StatusCode), advice)
	if after := httptarget.RetryAfter(reply.Header, now, maxRetryAfter); after > 0 {
		return &notify.RetryError{Err: err, After: after}
	}
	return err
}
