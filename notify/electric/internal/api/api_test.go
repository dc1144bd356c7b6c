package api

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/notify"
)

func TestWhichVersionsSurviveTheDecoy(t *testing.T) {
	for version, want := range map[string]bool{
		"1.7.3": true, "1.7.12": true, "1.10.0": true, "2.0.0-beta.1": true, "1.7.3+build": true,
		"1.7.2": false, "1.7.3-rc.1": false, "0.9.9": false, "1.7": false, "": false, "v1.8.0": false, "1.8.0 ": false,
	} {
		require.Equal(t, want, parseVersion(serverPrefix+version).SurvivesDecoy(), version)
	}
}

func FuzzReply(f *testing.F) {
	f.Add(400, "ElectricSQL/1.7.12", "5", `{"message":"hush+hush","errors":{"table":["does not exist"]}}`)
	f.Add(503, "ElectricSQL/1.0.0-beta.2", "Wed, 21 Oct 2026 07:28:00 GMT", `{"message":"\u001b hush hush"}`)
	f.Add(409, "nginx", "-1", `[{"headers":{"control":"must-refetch"}}]`)
	f.Fuzz(func(t *testing.T, status int, server, wait, body string) {
		c, _, err := New("http://electric.invalid", "", "hush hush")
		require.NoError(t, err)
		r, err := c.read(&http.Response{
			StatusCode: status, Body: io.NopCloser(strings.NewReader(body)),
			Header: http.Header{"Electric-Server": {server}, "Retry-After": {wait}},
		}, "shape")
		if err == nil {
			require.True(t, strings.HasPrefix(server, serverPrefix))
			err = c.unexpected(r)
		}
		for _, forbidden := range []string{"hush hush", "hush+hush", "\x1b", "\n"} {
			require.NotContains(t, err.Error(), forbidden)
		}
		if retry, ok := errors.AsType[*notify.RetryError](err); ok {
			require.True(t, retry.After >= 0 && retry.After <= maxRetryAfter)
		}
	})
}

func TestOnlyTheControlMessageMeansRefetch(t *testing.T) {
	for body, want := range map[string]bool{
		`[{"headers":{"control":"must-refetch"}}]`: true,
		`{"headers":{"control":"must-refetch"}}`:   true,
		`{"message":"must-refetch"}`:               false,
		`conflict`:                                 false,
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Electric-Server", "ElectricSQL/1.7.12")
			http.Error(w, body, http.StatusConflict)
		}))
		c, _, err := New(server.URL, "", "")
		require.NoError(t, err)
		_, err = c.Resume(t.Context(), "table=items", "1-1")
		server.Close()
		require.Error(t, err)
		require.Equal(t, want, errors.Is(err, ErrRefetch), body)
	}
}
