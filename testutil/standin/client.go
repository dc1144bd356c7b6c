package standin

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Client asks what an application would. It knows only Electric's HTTP API, so
// it serves for a real Electric too.
type Client struct {
	T           testing.TB
	URL, Secret string
}

// Reply is an answer, read to its end.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Ask sends one request to /v1/shape, with the secret unless query has its own.
func (c Client) Ask(method string, query url.Values) Reply {
	c.T.Helper()
	full := url.Values{"secret": {c.Secret}}
	maps.Copy(full, query)
	request, err := http.NewRequestWithContext(context.Background(), method, c.URL+"/v1/shape?"+full.Encode(), nil)
	require.NoError(c.T, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(c.T, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(c.T, err)
	return Reply{response.StatusCode, response.Header, string(body)}
}

// Health returns "active", "starting" or "waiting", or "" if Electric does not say.
func (c Client) Health() string {
	response, err := http.Get(c.URL + "/v1/health")
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	var health struct{ Status string }
	_ = json.NewDecoder(response.Body).Decode(&health)
	return health.Status
}

// Shape is one client's subscription.
type Shape struct {
	Handle string

	client     Client
	definition url.Values
}

// Subscribe creates a shape. Parameters come in pairs, such as "where", "id > 1".
func (c Client) Subscribe(table string, parameters ...string) *Shape {
	c.T.Helper()
	s := &Shape{client: c, definition: url.Values{"table": {table}}}
	for pair := range slices.Chunk(parameters, 2) {
		s.definition.Set(pair[0], pair[1])
	}
	answer := s.Ask(http.MethodGet, "offset", "-1")
	require.Equal(c.T, http.StatusOK, answer.Status, answer.Body)
	s.Handle = answer.Header.Get("Electric-Handle")
	return s
}

// Ask sends the shape's definition and handle, and more parameters in pairs.
func (s *Shape) Ask(method string, parameters ...string) Reply {
	s.client.T.Helper()
	query := maps.Clone(s.definition)
	if s.Handle != "" {
		query.Set("handle", s.Handle)
	}
	for pair := range slices.Chunk(parameters, 2) {
		query.Set(pair[0], pair[1])
	}
	return s.client.Ask(method, query)
}

// Served reports whether the handle still answers. If not, asking may have
// created a replacement.
func (s *Shape) Served() bool {
	s.client.T.Helper()
	answer := s.Ask(http.MethodGet, "offset", "0_inf")
	require.Contains(s.client.T, []int{http.StatusOK, http.StatusConflict, http.StatusBadRequest}, answer.Status, answer.Body)
	return answer.Status == http.StatusOK
}

// Rows replays the log of the definition's current shape, and returns the given
// columns of each row, joined by "|" and sorted.
func (s *Shape) Rows(columns ...string) []string {
	t := s.client.T
	t.Helper()
	rows, refetches := replay{}, 0
	for offset, handle, upToDate := "-1", "", false; !upToDate; {
		answer := s.Ask(http.MethodGet, "offset", offset, "handle", handle)
		if refetches++; answer.Status == http.StatusConflict && refetches < 10 {
			rows, offset, handle = replay{}, "-1", ""
			continue
		}
		refetches = 0
		require.Equal(t, http.StatusOK, answer.Status, answer.Body)
		var messages []message
		require.NoError(t, json.Unmarshal([]byte(answer.Body), &messages))
		rows.apply(messages)
		offset, handle = answer.Header.Get("Electric-Offset"), answer.Header.Get("Electric-Handle")
		_, upToDate = answer.Header["Electric-Up-To-Date"]
	}
	var lines []string
	for _, r := range rows {
		fields := make([]string, len(columns))
		for i, column := range columns {
			if value := r.values[column]; value != nil {
				fields[i] = *value
			}
		}
		lines = append(lines, strings.Join(fields, "|"))
	}
	slices.Sort(lines)
	return lines
}
