package powersyncstandin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// Client is a test's way to a PowerSync, real or not. Its methods fail the test on error.
type Client struct {
	T testing.TB
	// DB is the database that it replicates.
	DB         *testutil.DB
	URL, Token string
	jwt        string
}

// Either returns a client of a stand-in on a new database, and makes the test parallel.
// If SHAPEDROP_TEST_POWERSYNC_URL is set, it is a client of that PowerSync instead:
//
//	POWERSYNC_API_TOKEN           one of its API tokens
//	SHAPEDROP_TEST_POWERSYNC_JWT  a token that it accepts from a client
//	SHAPEDROP_TEST_POWERSYNC_DB   the throwaway database that it replicates, FOR ALL TABLES
//
// Its sync rules are replaced, so they must not come from a file. Schema public is emptied.
func Either(t *testing.T) Client {
	t.Helper()
	url := os.Getenv("SHAPEDROP_TEST_POWERSYNC_URL")
	if url == "" {
		t.Parallel()
		return Start(t, testutil.NewDB(t)).Client
	}
	required := func(variable string) string {
		require.NotEmpty(t, os.Getenv(variable), "set %s too", variable)
		return os.Getenv(variable)
	}
	c := Client{T: t, URL: url, Token: required("POWERSYNC_API_TOKEN"), jwt: required("SHAPEDROP_TEST_POWERSYNC_JWT")}
	c.DB = testutil.Open(t, required("SHAPEDROP_TEST_POWERSYNC_DB"))
	c.DB.Exec("DROP SCHEMA IF EXISTS shapedrop, public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC")
	return c
}

func (c Client) send(method, path, token string, body any) *http.Response {
	c.T.Helper()
	var encoded []byte
	if body != nil {
		encoded, _ = json.Marshal(body)
	}
	request, err := http.NewRequestWithContext(c.T.Context(), method, c.URL+path, bytes.NewReader(encoded))
	require.NoError(c.T, err)
	request.Header = http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
	reply, err := http.DefaultClient.Do(request)
	require.NoError(c.T, err)
	return reply
}

// Call makes a request of the admin API: a POST of body, or a GET if that is nil. It decodes
// the reply's data into data, and returns its status.
func (c Client) Call(path string, body, data any) int {
	c.T.Helper()
	method := http.MethodPost
	if body == nil {
		method = http.MethodGet
	}
	reply := c.send(method, path, c.Token, body)
	defer reply.Body.Close()
	require.NoError(c.T, json.NewDecoder(reply.Body).Decode(&struct{ Data any }{data}))
	return reply.StatusCode
}

// Status is what diagnostics says of a stream.
type Status struct {
	Slot    string `json:"slot_name"`
	Done    bool   `json:"initial_replication_done"`
	LastLSN string `json:"last_lsn"`
	Tables  []struct{ Name string }
	// Fatal counts its fatal errors.
	Fatal int `json:"-"`
}

// Streams returns the active stream and the one that is being deployed. Either may be zero.
func (c Client) Streams() (active, deploying Status) {
	c.T.Helper()
	var data map[string]json.RawMessage
	require.Equal(c.T, http.StatusOK, c.Call("/api/admin/v1/diagnostics", object{}, &data))
	for key, status := range map[string]*Status{"active_sync_rules": &active, "deploying_sync_rules": &deploying} {
		var stream struct {
			Connections []Status
			Errors      []struct{ Level string }
		}
		if data[key] == nil {
			continue
		}
		require.NoError(c.T, json.Unmarshal(data[key], &stream))
		*status = stream.Connections[0]
		for _, e := range stream.Errors {
			if e.Level == "fatal" {
				status.Fatal++
			}
		}
	}
	return active, deploying
}

// Deploy sends sync rules that select all of each table, and returns their slot. A table is
// NAME or SCHEMA.NAME, either of which may end in %, and needs a column id.
func (c Client) Deploy(tables ...string) (slot string) {
	c.T.Helper()
	rules := "bucket_definitions:\n  all:\n    data:\n"
	for _, table := range tables {
		if !strings.Contains(table, ".") {
			table = "public." + table
		}
		rules += "      - SELECT * FROM " + pgx.Identifier(strings.Split(table, ".")).Sanitize() + "\n"
	}
	return c.begin("/api/sync-rules/v1/deploy", object{"content": rules})
}

// Reprocess begins a reprocess, and returns its slot.
func (c Client) Reprocess() (slot string) {
	c.T.Helper()
	return c.begin("/api/sync-rules/v1/reprocess", object{})
}

func (c Client) begin(path string, body object) (slot string) {
	c.T.Helper()
	var begun Status
	require.Equal(c.T, http.StatusOK, c.Call(path, body, &begun))
	return begun.Slot
}

// Sync is Deploy, and waits until those rules are the active ones.
func (c Client) Sync(tables ...string) {
	c.T.Helper()
	c.AwaitActive(c.Deploy(tables...))
}

// AwaitActive waits until clients are served from a slot.
func (c Client) AwaitActive(slot string) {
	c.T.Helper()
	testutil.Eventually(c.T, slot+" to be active", func() bool {
		active, _ := c.Streams()
		return active.Slot == slot && active.Done
	})
}

// CatchUp waits for a checkpoint that has all that has been committed.
func (c Client) CatchUp() {
	c.T.Helper()
	position := c.DB.Value(Ping + " FROM pg_current_xact_id()")
	testutil.Eventually(c.T, "a checkpoint at "+position, func() bool {
		active, _ := c.Streams()
		return c.DB.Value("SELECT $1::pg_lsn >= $2::pg_lsn", cmp.Or(active.LastLSN, "0/0"), position) == "t"
	})
}

// Rows returns what a new client would be sent of a table, sorted, as in "id=1 qty=10".
// A row that PowerSync holds twice is there twice.
func (c Client) Rows(table string) []string {
	c.T.Helper()
	reply := c.send(http.MethodPost, "/sync/stream", c.jwt, object{"raw_data": true})
	defer reply.Body.Close()
	require.Equal(c.T, http.StatusOK, reply.StatusCode)
	held := map[[2]string]string{}
	for lines := json.NewDecoder(reply.Body); ; {
		var line struct {
			Complete any `json:"checkpoint_complete"`
			Data     struct{ Data []map[string]any }
		}
		if require.NoError(c.T, lines.Decode(&line)); line.Complete != nil {
			return slices.Sorted(maps.Values(held))
		}
		for _, operation := range line.Data.Data {
			key := [2]string{fmt.Sprint(operation["object_id"]), fmt.Sprint(operation["subkey"])}
			if operation["object_type"] != table {
				continue
			} else if delete(held, key); operation["op"] == "PUT" {
				var values object
				data := json.NewDecoder(strings.NewReader(fmt.Sprint(operation["data"])))
				data.UseNumber()
				require.NoError(c.T, data.Decode(&values))
				held[key] = spellRow(values)
			}
		}
	}
}

// Wanted returns what Rows should: the table's rows in Postgres, or none if it is gone.
func (c Client) Wanted(table string) (wanted []string) {
	c.T.Helper()
	if c.DB.Value("SELECT to_regclass($1) IS NULL", table) == "t" {
		return nil
	}
	rows, err := selectAll(c.T.Context(), c.DB.Pool, table)
	require.NoError(c.T, err)
	for _, r := range rows {
		values := object{}
		for column, value := range r {
			values[column] = *value
		}
		wanted = append(wanted, spellRow(values))
	}
	slices.Sort(wanted)
	return wanted
}

// Right reports whether its copy of a table equals the table.
func (c Client) Right(table string) bool {
	c.T.Helper()
	return slices.Equal(c.Rows(table), c.Wanted(table))
}

// spellRow leaves out nulls, since a client reads a missing column as null.
func spellRow(values object) string {
	var words []string
	for _, column := range slices.Sorted(maps.Keys(values)) {
		if values[column] != nil {
			words = append(words, fmt.Sprint(column, "=", values[column]))
		}
	}
	return strings.Join(words, " ")
}

// selectAll reads a table's values as text.
func selectAll(ctx context.Context, pool *pgxpool.Pool, table string) ([]row, error) {
	rows, _ := pool.Query(ctx, "SELECT * FROM "+table, pgx.QueryExecModeSimpleProtocol)
	return pgx.CollectRows(rows, func(found pgx.CollectableRow) (row, error) {
		r := row{}
		for i, value := range found.RawValues() {
			if value != nil {
				r[found.FieldDescriptions()[i].Name] = new(string(value))
			}
		}
		return r, nil
	})
}
