package powersync

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/httptarget"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
)

const (
	diagnosticsPath = "/api/admin/v1/diagnostics"
	rulesPath       = "/api/sync-rules/v1/current"
	reprocessPath   = "/api/sync-rules/v1/reprocess"

	// requestTimeout allows for a reply that reads a row of every table in the sync rules.
	requestTimeout = 20 * time.Second
	largestReply   = 32 << 20
)

var (
	errBusy     = errors.New("it is deploying sync rules, or reprocessing")
	errUnlisted = errors.New("it does not list its sync rules")
)

type api struct {
	*httptarget.Client
	address *url.URL
	token   string
}

// call decodes a reply's data into data. What asking again cannot mend is a mend.Unfit.
func (a api) call(ctx context.Context, method, path string, data any) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	header, request := http.Header{"Authorization": {"Bearer " + a.token}}, []byte(nil)
	if method == http.MethodPost {
		header.Set("Content-Type", "application/json")
		request = []byte("{}")
	}
	reply, err := a.Do(ctx, method, a.address.JoinPath(path), header, request)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, largestReply))
	if err != nil {
		return fmt.Errorf("%s: %w", path, a.Cause(err))
	}
	var envelope struct {
		Data  json.RawMessage
		Error struct{ Description string }
	}
	// A reply that is no JSON has no data, and is refused for that.
	_ = json.Unmarshal(body, &envelope)
	answered := path + " answered " + httptarget.Status(reply.StatusCode)
	if envelope.Error.Description != "" {
		answered += " (" + a.Redact(envelope.Error.Description) + ")"
	}
	switch status := reply.StatusCode; {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return mend.Unfit("it refuses the token", "set POWERSYNC_API_TOKEN to one of those under api.tokens in its configuration")
	case status == http.StatusConflict && path == reprocessPath:
		return errBusy
	case status == http.StatusNotFound && path == rulesPath:
		return errUnlisted
	case status == http.StatusTooManyRequests, status >= http.StatusInternalServerError:
		return errors.New(answered)
	case status != http.StatusOK:
		return unknown(answered)
	case json.Unmarshal(envelope.Data, data) != nil:
		return odd(path)
	}
	return nil
}

// odd is the error for a reply of another shape. The API does not give the service's
// version, so that is all that tells of one which shapedrop does not know.
func odd(path string) error { return unknown("the reply to " + path + " is not as expected") }

func unknown(what string) error {
	return mend.Unfit(what, "check that the URL is the PowerSync service's own, and that its version has the admin API of 1.25")
}

type diagnostics struct {
	// Connections are those to the source database. There is one.
	Connections []struct {
		Connected bool
		Errors    []report
	}
	Active    *streamStatus `json:"active_sync_rules"`
	Deploying *streamStatus `json:"deploying_sync_rules"`
}

type streamStatus struct {
	// Connections is empty if the sync rules do not parse.
	Connections []struct {
		Slot    string `json:"slot_name"`
		Done    *bool  `json:"initial_replication_done"`
		LastLSN string `json:"last_lsn"`
		Tables  []struct{ Errors []report }
	}
	// Errors repeats those of the tables.
	Errors []report
}

// anyTable stands in for the sync rules of a service that does not list them.
func (s *streamStatus) anyTable() *syncRules {
	if s == nil {
		return nil
	} else if len(s.Connections) == 0 {
		return &syncRules{}
	}
	return &syncRules{Slot: s.Connections[0].Slot}
}

type report struct{ Level, Message string }

func (r report) fatal() bool { return r.Level != "warning" }

// syncRules lists the tables that one stream's rules select from. Diagnostics does too, but
// leaves out a wildcard that matches no table now, as after a drop.
type syncRules struct {
	Slot   string    `json:"slot_name"`
	Tables []pattern `json:"source_tables"`
}

// A pattern's parts may each end in %, which stands for any ending.
type pattern struct {
	Schema string
	Table  string `json:"pattern"`
}
