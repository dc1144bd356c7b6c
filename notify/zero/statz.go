package zero

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/shapedrop/shapedrop/notify/internal/httptarget"
	"github.com/shapedrop/shapedrop/notify/internal/mend"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

const (
	requestTimeout = 10 * time.Second
	// statisticsDelay is how long a backend that has just ended is given to report its scans.
	statisticsDelay = 5 * time.Second
)

var errOddReply = errors.New("its /statz gave a reply that is not Zero's: check that the URL is that of a zero-cache")

// statz asks for one group of statistics, and returns the field of it that is wanted.
func (t *Target) statz(ctx context.Context, group, field string) (json.RawMessage, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	address := t.address.JoinPath("statz")
	query := address.Query()
	query.Set("group", group)
	query.Set("format", "json")
	address.RawQuery = query.Encode()
	reply, err := t.client.Do(ctx, http.MethodGet, address, http.Header{}, nil)
	if err != nil {
		return nil, fmt.Errorf("ask Zero for /statz: %w", err)
	}
	defer reply.Body.Close()
	switch status := "its /statz answered " + httptarget.Status(reply.StatusCode); reply.StatusCode {
	case http.StatusOK:
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, mend.Unfit(status, "set ZERO_ADMIN_PASSWORD to Zero's")
	default:
		return nil, errors.New(status)
	}
	body, err := io.ReadAll(io.LimitReader(reply.Body, 1<<16))
	if err != nil {
		return nil, fmt.Errorf("read Zero's /statz: %w", t.client.Cause(err))
	}
	var groups map[string]map[string]json.RawMessage
	switch {
	case json.Unmarshal(body, &groups) != nil:
		return nil, errOddReply
	case groups[group]["error"] != nil:
		// Its words are left out, since they may hold a URL of Zero's own.
		return nil, fmt.Errorf("its /statz has no %s figures: Zero is starting, or its log says why", group)
	case groups[group][field] == nil:
		return nil, errOddReply
	}
	return groups[group][field], nil
}

// replicaPosition returns the position of the last transaction that the replica has applied.
func (t *Target) replicaPosition(ctx context.Context) (pg.LSN, error) {
	field, err := t.statz(ctx, "replication", "lsn")
	if err != nil {
		return 0, err
	}
	var text string
	if json.Unmarshal(field, &text) != nil {
		return 0, errOddReply
	}
	position, err := pglogrepl.ParseLSN(text)
	if err != nil {
		return 0, errOddReply
	}
	return position, nil
}

// identify checks that the URL leads to this app's Zero, on this database. No reply says
// so, and another Zero's position could pass for evidence. But to answer for the group
// "upstream" Zero reads its table of clients, and Postgres counts that scan.
func (t *Target) identify(ctx context.Context) error {
	count := func() (scans int64, counted bool, err error) {
		err = t.mender.Pool.QueryRow(ctx, `SELECT pg_catalog.pg_stat_get_numscans($1::text::regclass), pg_catalog.current_setting('track_counts')::boolean`,
			t.own("clients")).Scan(&scans, &counted)
		return scans, counted, err
	}
	before, counted, err := count()
	if err != nil {
		return err
	}
	if _, err := t.statz(ctx, "upstream", "numMutationsProcessed"); err != nil || !counted {
		return err
	}
	start := time.Now()
	return pg.Poll(ctx, longestPoll, func() (bool, error) {
		scans, _, err := count()
		if err == nil && scans == before && time.Since(start) > statisticsDelay {
			err = mend.Unfit("the Zero at that URL did not read schema "+t.shard+" of this database",
				"check that --db is its ZERO_UPSTREAM_DB, and --zero-app-id its ZERO_APP_ID")
		}
		return scans != before, err
	})
}
