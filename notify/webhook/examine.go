package webhook

import (
	"context"
	"net"
	"net/http"

	"github.com/shapedrop/shapedrop/notify"
)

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
	conn, err := (&net.Dialer{Timeout: t.timeout}).DialContext(ctx, "tcp", net.JoinHostPort(address.Hostname(), port))
	if err != nil {
		return append(problems, notify.Problem{What: err.Error(), Fix: "check the URL, and that the receiver is running"})
	}
	_ = conn.Close()
	return problems
}
