package api

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/httptarget"
)

// maxMessage limits one message of a log, and with it the memory that reading takes.
const maxMessage = 64 << 20

var errNotALog = errors.New("the reply is not a shape's log: give the URL of Electric itself")

// Message is one entry of a shape's log.
type Message struct {
	// Key identifies a row to a client. Value is an object that holds text or null
	// for each column. That of an update may hold only the key and what has changed.
	Key     string
	Value   json.RawMessage
	Headers struct {
		// A message has one of these three. Events are the moves of a subquery.
		Operation, Control, Event string
		// TxIDs made the change, and committed at LSN. The shape's first rows have neither.
		TxIDs []uint64
		LSN   uint64 `json:"lsn,string"`
	}
}

// Log reads one shape's log from its start, a message at a time.
type Log struct {
	client     *Client
	definition url.Values
	at         Position
	// request sends the next request. silence ends it if Electric stops answering.
	request func(method string, query url.Values) (*http.Response, error)
	silence *time.Timer
	cancel  context.CancelFunc
	// body is nil between replies.
	body    io.ReadCloser
	limited io.LimitedReader
	decoder *json.Decoder
}

// OpenLog finds or creates a shape. When it returns, Electric has taken the snapshot
// that gives the shape's first rows. Close the Log when done.
func (c *Client) OpenLog(ctx context.Context, definition url.Values) (*Log, error) {
	ctx, cancel := context.WithCancel(ctx)
	// Electric discards the handle of a first request. A random one defeats a cache.
	l := &Log{client: c, definition: definition, at: Position{rand.Text(), "-1"}, cancel: cancel, silence: time.AfterFunc(pollTimeout, cancel)}
	defer l.silence.Stop()
	l.request = func(method string, query url.Values) (*http.Response, error) {
		return c.do(ctx, method, "shape", query)
	}
	if err := l.fetch(); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Close ends the request that is under way, if any.
func (l *Log) Close() {
	l.closeBody()
	l.cancel()
}

func (l *Log) closeBody() {
	if l.body != nil {
		l.body.Close()
		l.body, l.decoder = nil, nil
	}
}

// Next returns the next change or event. At the log's present end it returns io.EOF,
// and a later call asks Electric for more. ErrRefetch means that the shape was removed.
func (l *Log) Next() (Message, error) {
	defer l.silence.Stop()
	for {
		l.silence.Reset(pollTimeout)
		m, err := l.decode()
		switch {
		case err != nil && !l.silence.Stop():
			return m, unreachable(httptarget.ErrTimeout)
		case err != nil, m.Headers.Operation != "", m.Headers.Event != "":
			return m, err
		case m.Headers.Control == "must-refetch":
			return m, ErrRefetch
		case m.Headers.Control == "up-to-date":
			l.closeBody()
			return m, io.EOF
		}
	}
}

// decode returns the next message of any kind, from this reply or from a later one.
func (l *Log) decode() (m Message, _ error) {
	for l.limited.N = maxMessage; l.body == nil || !l.decoder.More(); {
		if l.body != nil {
			// A reply that was cut short must not pass for a whole one.
			if _, err := l.decoder.Token(); err != nil {
				return m, l.explain(err)
			}
			l.closeBody()
		}
		if err := l.fetch(); err != nil {
			return m, err
		}
	}
	return m, l.explain(l.decoder.Decode(&m))
}

// fetch asks for what follows l.at, and reads as far as the reply's first message.
func (l *Log) fetch() error {
	c, from, method := l.client, l.at, http.MethodGet
	if c.Version().atLeast(hasPost) {
		method = http.MethodPost
	}
	query := maps.Clone(l.definition)
	query.Set("handle", from.Handle)
	query.Set("offset", from.Offset)
	response, err := l.request(method, query) //nolint:bodyclose // closeBody does
	if err != nil {
		return err
	}
	l.body, l.limited = response.Body, io.LimitedReader{R: response.Body, N: maxMessage}
	r, err := c.read(response, "shape")
	switch {
	case err != nil:
		return err
	case r.status == http.StatusConflict, r.status == http.StatusOK && from.Offset != "-1" && r.Handle != from.Handle:
		return ErrRefetch
	case r.status != http.StatusOK:
		return c.unexpected(r)
	case r.Offset == from.Offset && response.Header.Values("Electric-Up-To-Date") == nil:
		// We would ask for the same offset for ever.
		return errNotALog
	}
	l.at, l.decoder = r.Position, json.NewDecoder(&l.limited)
	if token, err := l.decoder.Token(); err != nil || token == json.Delim('[') {
		return l.explain(err)
	}
	return errNotALog
}

// explain replaces the decoder's errors, which can quote the reply.
func (l *Log) explain(err error) error {
	_, cut := errors.AsType[net.Error](err)
	switch {
	case err == nil:
		return nil
	case l.limited.N <= 0:
		return fmt.Errorf("a row is longer than %d MiB, which is the limit: name a shape without its largest column", maxMessage>>20)
	case cut, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the reply from Electric was cut short")
	}
	return errNotALog
}

// Address returns Electric's URL without credentials or query, or "" if its path
// seems to hold some.
func (c *Client) Address() string {
	address, _ := httptarget.Name("", c.base)
	return address
}
