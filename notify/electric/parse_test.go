package electric

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestParseShape(t *testing.T) {
	for text, want := range map[string]string{
		"Items":                           `table="public"."items"`,
		`app."It""s?.x"?columns=id,title`: `columns=id,title&table="app"."It""s?.x"`,
		"t?where=a = $1&params[1]=5%25":   `params[1]=5%&table="public"."t"&where=a = $1`,
	} {
		shape, err := parseShape(text)
		require.NoError(t, err, text)
		got, err := url.QueryUnescape(shape.query)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for _, text := range []string{
		"", "a.b.c", `"open`, "t where x", "t?secret=hush", "t?offset=-1", "t?where=a&where=b", "t?where=5%", strings.Repeat("n", 64),
	} {
		_, err := parseShapes([]string{text})
		require.Error(t, err, text)
		require.NotContains(t, err.Error(), "hush")
	}
}

func FuzzParseShape(f *testing.F) {
	for _, seed := range []string{"t", `a."B""c"?where=x%3D1&columns=id`, "é$?params[1]=", `""`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		shape, err := parseShape(text)
		if err != nil {
			return
		}
		query, err := url.ParseQuery(shape.query)
		require.NoError(t, err)
		query.Del("table")
		again, err := parseShape(shape.table.String() + "?" + query.Encode())
		require.NoError(t, err)
		require.Equal(t, shape, again)
	})
}

func TestWhichReleasesSurviveTheDecoy(t *testing.T) {
	for version, want := range map[string]bool{
		"1.7.3": true, "1.7.12": true, "1.10.0": true, "2.0.0-beta.1": true, "1.7.3+build": true,
		"1.7.2": false, "1.7.3-rc.1": false, "0.9.9": false, "1.7": false, "": false, "v1.8.0": false, "1.8.0 ": false,
	} {
		require.Equal(t, want, parseRelease(serverPrefix+version).atLeast(survivesDecoy), version)
	}
}

func FuzzReply(f *testing.F) {
	f.Add(400, "ElectricSQL/1.7.12", "5", `{"message":"hush+hush","errors":{"table":["does not exist"]}}`)
	f.Add(503, "ElectricSQL/1.0.0-beta.2", "Wed, 21 Oct 2026 07:28:00 GMT", `{"message":"\u001b hush hush"}`)
	f.Add(409, "nginx", "-1", `[{"headers":{"control":"must-refetch"}}]`)
	f.Fuzz(func(t *testing.T, status int, server, wait, body string) {
		a, err := newAPI("http://electric.invalid", "hush hush")
		require.NoError(t, err)
		r, err := a.read(&http.Response{
			StatusCode: status, Body: io.NopCloser(strings.NewReader(body)),
			Header: http.Header{"Electric-Server": {server}, "Retry-After": {wait}},
		}, "shape")
		if err == nil {
			require.True(t, strings.HasPrefix(server, serverPrefix))
			err = a.unexpected(r)
		}
		for _, forbidden := range []string{"hush hush", "hush+hush", "\x1b", "\n"} {
			require.NotContains(t, err.Error(), forbidden)
		}
		delay := retryAfter(wait, time.Now())
		require.True(t, delay >= 0 && delay <= maxRetryAfter)
	})
}

func TestNew(t *testing.T) {
	targets, err := New(nil, []Instance{{URL: "https://me:pw@sync.invalid/a/v1/shape/?secret=hush"}}, Options{})
	require.NoError(t, err)
	require.Equal(t, "https://sync.invalid/a", targets[0].Name())

	for want, instances := range map[string][]Instance{
		"must be like":         {{URL: "localhost:3000?secret=hush"}},
		"@ after the host":     {{URL: "http://me:1/hush@a.invalid"}},
		"start the query with": {{URL: "http://a.invalid/v1/shape&secret=hush"}},
		"a name of its own":    {{URL: "http://a.invalid"}, {URL: "http://a.invalid/?secret=hush"}},
		"carries the markers":  {{URL: "http://a.invalid", Publication: "shapedrop"}},
	} {
		_, err := New(nil, instances, Options{})
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hush")
	}
}
