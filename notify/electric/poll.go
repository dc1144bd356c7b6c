package electric

import (
	"context"
	"net/http/httptrace"
	"time"

	"github.com/shapedrop/shapedrop/notify/electric/internal/api"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

// poll is what a live request on a shape has seen. Such a request is the one way to
// see a shape die that does not also ask for a replacement.
type poll struct {
	state state
	// lastSeq is the table's newest marker that had committed when the shape died.
	// The death says nothing about later changes.
	lastSeq int64
	// lost says that it ended with no answer from Electric about the shape.
	lost bool
}

// polling is a poll whose request is still held.
var polling = poll{state: alive}

// startPoll polls a shape that has just answered, unless that is being done already.
// It returns once the request is on its way.
func (t *Target) startPoll(ctx context.Context, table pg.Name, s shape, from api.Position) {
	if before, _ := t.polls.Swap(s.Handle, polling); before == polling {
		return
	}
	sent, markSent := context.WithCancel(ctx)
	traced := httptrace.WithClientTrace(t.life, &httptrace.ClientTrace{
		WroteRequest: func(httptrace.WroteRequestInfo) { markSent() },
	})
	t.background.Go(func() {
		defer markSent()
		t.polls.Store(s.Handle, t.pollUntilEnd(traced, table, s, from))
	})
	<-sent.Done()
}

// pollUntilEnd repeats the live request for as long as the shape answers.
func (t *Target) pollUntilEnd(ctx context.Context, table pg.Name, s shape, at api.Position) poll {
	for quick := 0; ; {
		began := time.Now()
		var err error
		at, err = t.api.Poll(ctx, s.Definition, at)
		if ended := stateAfter(err, true); ended == dead {
			return t.dateDeath(ctx, table, s.RelID, at.Handle != "")
		} else if ended != alive {
			return poll{state: ended, lost: ended == unknown}
		}
		// The next request follows at once, to leave no gap for the shape to die in,
		// unless answers keep coming as fast as they are asked for.
		if quick++; time.Since(began) > 50*time.Millisecond {
			quick = 0
		} else if quick > 3 {
			_ = pg.Sleep(ctx, 50*time.Millisecond)
		}
	}
}

// dateDeath records which markers had committed when a poll was told to refetch. If
// the answer named a replacement, the request was never held, and it may mean only
// that another table has the name.
func (t *Target) dateDeath(ctx context.Context, table pg.Name, relID uint32, replaced bool) poll {
	t.pollQueries <- struct{}{}
	defer func() { <-t.pollQueries }()
	ended := poll{state: dead}
	var otherTable bool
	err := t.db.QueryRow(ctx, `
		SELECT (SELECT coalesce(max(seq), 0) FROM shapedrop.markers
		        WHERE schema_name = $1 AND table_name = $2 AND seq > (SELECT max(seq) - 10000 FROM shapedrop.markers)),
		       EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		               WHERE n.nspname = $1::name AND c.relname = $2::name AND c.oid <> $3::oid)`,
		table.Schema, table.Table, relID).Scan(&ended.lastSeq, &otherTable)
	if replaced && (otherTable || err != nil) {
		return poll{state: unserved}
	}
	return ended
}

// applyPoll copies to s what its poll has seen, and returns that. With no poll, a
// shape that was once alive is no longer known to be.
func (t *Target) applyPoll(s *shape) poll {
	stored, _ := t.polls.Load(s.Handle)
	polled, _ := stored.(poll)
	if !s.gone() && (polled.state != unknown || s.is(alive)) {
		s.State = polled.state
	}
	return polled
}

func (t *Target) pollsHeld() (count int) {
	for _, polled := range t.polls.Range {
		if polled == polling {
			count++
		}
	}
	return count
}

func (t *Target) forgetEndedPolls(shapes []*shape) {
	for _, s := range shapes {
		if polled, _ := t.polls.Load(s.Handle); polled != polling {
			t.polls.CompareAndDelete(s.Handle, polled)
		}
	}
}
