package httptarget

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// newClient returns a client for address, with credentials and a query added.
func newClient(t *testing.T, address string) (*Client, *url.URL) {
	t.Helper()
	parsed, err := Parse(strings.Replace(address, "://", "://me:hunter2@", 1) + "/purge?key=hunter2")
	require.NoError(t, err)
	client := NewClient(parsed)
	t.Cleanup(client.Close)
	return client, parsed
}

// rawServer answers with reply, in which ECHO stands for the request's secrets.
func rawServer(t *testing.T, reply string) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			credentials := r.Header.Get("Authorization") + r.Header.Get("Proxy-Authorization")
			fmt.Fprint(conn, strings.ReplaceAll(reply, "ECHO", strings.TrimPrefix(credentials, "Basic ")+r.URL.RawQuery))
			conn.Close()
		}
	}))
	t.Cleanup(server.Close)
	return server
}

func fetch(ctx context.Context, client *Client, address *url.URL) error {
	reply, err := client.Do(ctx, http.MethodPost, address, http.Header{}, nil)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if _, err := io.ReadAll(reply.Body); err != nil {
		return client.Cause(err)
	}
	return errors.New("answered " + Status(reply.StatusCode))
}

func TestErrorsQuoteNoReply(t *testing.T) {
	t.Parallel()
	const invalid = "gave an answer that is not valid HTTP"
	for reply, want := range map[string]string{
		"":             "EOF",
		"ECHO\r\n\r\n": invalid,
		"HTTP/1.1 200 OK\r\nContent-Length: ECHO\r\n\r\n":                        invalid,
		"HTTP/1.1 302 Found\r\nLocation: http://[ECHO\r\n\r\n":                   invalid,
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nECHO\r\n\r\n": invalid,
		"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\nECHO":                     "unexpected EOF",
		"HTTP/1.1 307 ECHO\r\nLocation: /login\r\n\r\n":                          "answered 307 Temporary Redirect",
	} {
		client, address := newClient(t, rawServer(t, reply).URL)
		require.EqualError(t, fetch(t.Context(), client, address), want, reply)
	}
}

func TestAProxysRefusalIsNotQuoted(t *testing.T) {
	t.Parallel()
	server := rawServer(t, "HTTP/1.1 407 ECHO\r\n\r\n")
	_, proxy := newClient(t, server.URL)
	client, address := newClient(t, strings.Replace(server.URL, "http:", "https:", 1))
	client.http.Transport.(*http.Transport).Proxy = http.ProxyURL(proxy)
	require.EqualError(t, fetch(t.Context(), client, address), "proxyconnect tcp: the proxy answered 407 Proxy Authentication Required")
}

func TestErrorsThatHelpAreKept(t *testing.T) {
	t.Parallel()
	secure := httptest.NewUnstartedServer(nil)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	plain := rawServer(t, "")
	for server, want := range map[string]string{
		secure.URL: "failed to verify certificate",
		strings.Replace(plain.URL, "http:", "https:", 1): "HTTP response to HTTPS client",
	} {
		client, address := newClient(t, server)
		err := fetch(t.Context(), client, address)
		require.ErrorContains(t, err, want)
		require.NotContains(t, fmt.Sprintf("%v %#v", err, err), "hunter2")
	}

	client, address := newClient(t, plain.URL)
	cancelled, cancel := context.WithCancelCause(t.Context())
	cancel(errors.New("interrupted"))
	require.Equal(t, context.Canceled, fetch(cancelled, client, address))
	expired, stop := context.WithTimeoutCause(t.Context(), 0, errors.New("too late"))
	defer stop()
	require.Equal(t, ErrTimeout, fetch(expired, client, address))

	plain.Close()
	err := fetch(t.Context(), client, address)
	require.ErrorContains(t, err, "dial tcp "+address.Host)
	require.NotContains(t, fmt.Sprintf("%v %#v", err, err), "hunter2")
}

func TestRedact(t *testing.T) {
	t.Parallel()
	address, err := Parse("http://me:pw@host?short=a/b&secret=a/b+c%2B%C3%A9&empty=&bytes=%FFz")
	require.NoError(t, err)
	client := NewClient(address, "token")
	for _, secret := range []string{
		"pw", "token", "a/b", "a/b c+é", "\xffz", "%FFz", base64.StdEncoding.EncodeToString([]byte("me:pw")),
		"a%2Fb+c%2B%C3%A9",   // as a query
		"a%2Fb%20c+%C3%A9",   // as a path
		"a%2Fb%20c%2B%C3%A9", // as JavaScript's encodeURIComponent has it
		"a%2fb%20c%2b%c3%a9",
		"a%252Fb%2Bc%252B%25C3%25A9", // as a query within a query
	} {
		require.Equal(t, "me <***>", client.Redact("me <"+secret+">"), secret)
	}
	require.Equal(t, "one [2J two", client.Redact("one\x1b[2J\ntwo"))
	require.Equal(t, strings.Repeat("x", 299)+"*…", client.Redact(strings.Repeat("x", 299)+"token"))

	require.Equal(t, "***", NewClient(&url.URL{User: url.User("alone")}).Redact("alone"))
	require.Equal(t, "text", NewClient(&url.URL{}).Redact("text"))
}

func TestRetryAfter(t *testing.T) {
	t.Parallel()
	now := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	for value, want := range map[string]time.Duration{
		"7": 7 * time.Second, "Wed, 02 Jan 2030 03:05:05 GMT": time.Minute, "4000000000": time.Hour, "soon": 0,
	} {
		require.Equal(t, want, RetryAfter(http.Header{"Retry-After": {value}}, now, time.Hour), value)
	}
}

func FuzzRetryAfter(f *testing.F) {
	for _, seed := range []string{"", "3", "-1", "99999999999999999999", "Wed, 02 Jan 1990 03:05:05 GMT", "soon"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		after := RetryAfter(http.Header{"Retry-After": {value}}, time.Now(), time.Minute)
		require.True(t, after >= 0 && after <= time.Minute, after)
	})
}

// net/http goes on connecting after its request has ended, so without a limit each
// retry to a silent server would leave a connection open for good.
func TestAHandshakeHasALimitOfItsOwn(t *testing.T) {
	require.Positive(t, NewClient(&url.URL{}).http.Transport.(*http.Transport).TLSHandshakeTimeout)
}
