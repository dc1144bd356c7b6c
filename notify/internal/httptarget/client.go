package httptarget

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"
	"unicode"
)

// Parallelism is how many connections a Client keeps open for reuse.
const Parallelism = 8

// ErrTimeout means that no complete answer came before the context's deadline.
var ErrTimeout = errors.New("no answer in time")

// Client sends requests to one target.
type Client struct {
	http    http.Client
	secrets []string
}

// NewClient returns a client whose secrets are the credentials of address, every
// value in its query, and any others given, such as a token for a header.
func NewClient(address *url.URL, secrets ...string) *Client {
	if user := address.User; user != nil {
		password, _ := user.Password()
		// A user name that stands alone is a token. Both are sent in base64.
		secrets = append(secrets, cmp.Or(password, user.Username()), base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	for _, values := range address.Query() {
		secrets = append(secrets, values...)
	}
	return &Client{secrets: secrets, http: http.Client{
		Transport: &http.Transport{
			Proxy:                  http.ProxyFromEnvironment,
			OnProxyConnectResponse: checkTunnel,
			ForceAttemptHTTP2:      true,
			MaxIdleConnsPerHost:    Parallelism,
			IdleConnTimeout:        30 * time.Second,
			MaxResponseHeaderBytes: 1 << 20,
			// A handshake outlives the request that began it, so it needs a limit of its own.
			TLSHandshakeTimeout: 10 * time.Second,
		},
		// A redirect would hand the query to another host as the referrer, and may
		// lead to a login page that answers 200.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// checkTunnel gives a proxy's refusal a type. Otherwise net/http would return the
// proxy's own words.
func checkTunnel(_ context.Context, _ *url.URL, _ *http.Request, reply *http.Response) error {
	if reply.StatusCode == http.StatusOK {
		return nil
	}
	return &net.OpError{Op: "proxyconnect", Net: "tcp", Err: errors.New("the proxy answered " + Status(reply.StatusCode))}
}

// Status spells a status code in the standard's words, never in a server's.
func Status(code int) string { return strings.TrimSpace(fmt.Sprint(code, " ", http.StatusText(code))) }

// Do sends one request, and follows no redirect. Give ctx a deadline. The
// caller closes the body, and passes any error in reading it through Cause.
func (c *Client) Do(ctx context.Context, method string, address *url.URL, header http.Header, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(body))
	if err != nil {
		return nil, c.Cause(err)
	}
	request.Header = header.Clone()
	request.Header.Set("User-Agent", "shapedrop")
	reply, err := c.http.Do(request)
	if err != nil {
		return nil, c.Cause(cmp.Or(ctx.Err(), err))
	}
	return reply, nil
}

// Close closes the connections that are idle.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Cause makes an error from net/http safe to store and print. Those quote the URL,
// and any part of a reply that does not parse, which may be an echo of the request
// in any encoding. So only the types that are known to do neither get through.
func (c *Client) Cause(err error) error {
	if os.IsTimeout(err) {
		return ErrTimeout
	} else if network, ok := errors.AsType[*net.OpError](err); ok {
		return network
	} else if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New(c.Redact(certificate.Error()))
	}
	for _, known := range []error{context.Canceled, http.ErrSchemeMismatch, io.EOF, io.ErrUnexpectedEOF} {
		if errors.Is(err, known) {
			return known
		}
	}
	return errors.New("gave an answer that is not valid HTTP")
}

// Redact makes a message from the target fit to store and print: at most 300
// printable characters, with *** for each secret, however that is percent-encoded.
func (c *Client) Redact(text string) string {
	var patterns []string
	for _, secret := range c.secrets {
		var pattern string
		for character := range strings.SplitSeq(secret, "") {
			plain := strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(character, "\uFFFD")), " ", `[ +]|%2[bB]`)
			encoded := strings.ReplaceAll(fmt.Sprintf(" % x", character), " ", "%(?:25)*")
			pattern += "(?:" + plain + "|(?i:" + encoded + "))"
		}
		if pattern != "" {
			patterns = append(patterns, pattern)
		}
	}
	if patterns != nil {
		secrets := regexp.MustCompile(strings.Join(patterns, "|"))
		secrets.Longest() // One secret may begin with another.
		text = secrets.ReplaceAllLiteralString(text, "***")
	}
	printable := []rune(strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }), " "))
	if len(printable) > 300 {
		return string(printable[:300]) + "…"
	}
	return string(printable)
}
