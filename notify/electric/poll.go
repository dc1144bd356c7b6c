package electric

import (
	"context"
	"net/http/httptrace"
	"sync"
	"time"
)

// pollTimeout ends a poll whose connection has silently died. Electric answers
// within 20 s unless told otherwise.
const pollTimeout = 2 * time.Minute

// poll is a live request held on a shape. It is the one way to see the shape
// die that does not also ask for a replacement.
type poll struct {
	fate fate
	// outlived is the newest marker on the table that had committed by the time
	// the shape died. Its death says nothing about later changes.
	outlived int64
	// lost says that it ended with no answer from Electric about the shape.
	lost bool
}

// hold keeps a poll on a shape that has just answered, and returns once the
// request is on its way.
func (t *Target) hold(ctx context.Context, table name, p probe, offset string) {
	t.mu.Lock()
	if held := t.polls[p.Handle]; held != nil && held.fate == alive {
		t.mu.Unlock()
		return
	}
	held := &poll{fate: alive}
	t.polls[p.Handle] = held
	t.mu.Unlock()

	sent := make(chan struct{})
	markSent := sync.OnceFunc(func() { close(sent) })
	traced := httptrace.WithClientTrace(t.life, &httptrace.ClientTrace{
		WroteRequest: func(httptrace.WroteRequestInfo) { markSent() },
	})
	t.background.Go(func() {
		defer markSent()
		ended := t.await(traced, table, p, offset)
		t.mu.Lock()
		defer t.mu.Unlock()
		*held = ended
	})
	select {
	case <-sent:
	case <-ctx.Done():
	}
}

// await polls until the shape is dead or out of sight.
func (t *Target) await(ctx context.Context, table name, p probe, offset string) poll {
	for quick := 0; ; {
		began := time.Now()
		bounded, cancel := context.WithTimeout(ctx, pollTimeout)
		r, err := t.api.shape(bounded, p.Query, "handle", p.Handle, "offset", offset, "live", "true")
		cancel()
		if err != nil {
			return poll{lost: true}
		}
		switch ended := fateOf(r, p.Handle, true); ended {
		case alive:
		case dead:
			return t.autopsy(ctx, table, p, r)
		default:
			return poll{fate: ended, lost: ended == unknown}
		}
		// The next poll follows at once, to leave no gap for the shape to die in,
		// unless answers keep coming as fast as they are asked for.
		if quick++; time.Since(began) > 50*time.Millisecond {
			quick = 0
		}
		if offset = r.offset; quick > 3 {
			pause(ctx, 50*time.Millisecond)
		}
	}
}

// autopsy dates a death among the table's markers.
func (t *Target) autopsy(ctx context.Context, table name, p probe, last reply) poll {
	ended := poll{fate: dead}
	// Hundreds of canaries can die at once, and must not each take a connection.
	t.autopsies <- struct{}{}
	defer func() { <-t.autopsies }()
	var replaced bool
	err := t.db.QueryRow(ctx, `
		SELECT (SELECT coalesce(max(seq), 0) FROM shapedrop.markers
		        WHERE schema_name = $1 AND table_name = $2 AND seq > (SELECT max(seq) - 10000 FROM shapedrop.markers)),
		       EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		               WHERE n.nspname = $1::name AND c.relname = $2::name AND c.oid <> $3::oid)`,
		table.schema, table.table, p.RelID).Scan(&ended.outlived, &replaced)
	// A 409 that names a replacement was not held, so it may be about a new table.
	if last.handle != "" && (replaced || err != nil) {
		return poll{fate: unserved}
	}
	return ended
}

// refresh copies to p what its poll has seen, and returns that. With no poll, a
// shape that was once alive is no longer known to be.
func (t *Target) refresh(p *probe) poll {
	t.mu.Lock()
	defer t.mu.Unlock()
	var seen poll
	if held := t.polls[p.Handle]; held != nil {
		seen = *held
	}
	if !p.gone() && (seen.fate != unknown || p.Fate == alive) {
		p.Fate = seen.fate
	}
	return seen
}

func (t *Target) pollsHeld() (count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, held := range t.polls {
		if held.fate == alive {
			count++
		}
	}
	return count
}

// forget drops the record of polls that have ended.
func (t *Target) forget(probes []*probe) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range probes {
		if held := t.polls[p.Handle]; held != nil && held.fate != alive {
			delete(t.polls, p.Handle)
		}
	}
}
