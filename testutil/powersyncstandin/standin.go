// Package powersyncstandin is a stand-in for the PowerSync service, for tests. It is
// written from the source of version 1.25.0, unhelpful parts included: it reads a real
// slot and publication powersync, keeps rows by their replica identity, and notices a
// changed table only at its next write. The tests named TestContract state that, and can
// also run against a real PowerSync: see [Either].
//
// It leaves out:
//   - sync rules, but for the tables that they select from: every row goes in one bucket
//   - the types of values, which are all text, and the history of a bucket
//   - storage on disk, and deploying rules within the active stream
//   - starting again by itself after an error or a lost slot
//
// Its files:
//
//	standin.go  starting it, and what a test can set
//	http.go     its routes
//	stream.go   one stream: its slot, its first snapshot and its checkpoints
//	table.go    what a stream holds of one table
//	client.go   requests, to it or to a real PowerSync, and choosing between them
package powersyncstandin

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/shapedrop/shapedrop/testutil"
)

// Token is every stand-in's API token.
const Token = "stand-in/api+token"

// StandIn is a running stand-in. It has no sync rules until [Client.Sync] gives it some.
type StandIn struct {
	Client
	pool    *pgxpool.Pool
	server  *httptest.Server
	workers sync.WaitGroup

	// mu guards all below, and the streams.
	mu                sync.Mutex
	controls          Controls
	active, deploying *stream
	streams           int
	reprocesses       int
}

// Controls are the ways in which a test can have the stand-in go wrong.
type Controls struct {
	// Stopped stops the replication worker. The API goes on answering.
	Stopped bool
	// Lagging has it stay connected to its slots, and read nothing.
	Lagging bool
	// Holding has a new stream take its snapshot, and get no further.
	Holding bool
	// SharedStorage has it behave as when its storage is in the database that it replicates:
	// a commit that changes none of its rows makes no checkpoint.
	SharedStorage bool
	// SlotPrefix is slot_name_prefix, for streams still to come. It defaults to powersync_.
	SlotPrefix string
	// Intercept, if not nil, gets each request in place of next.
	Intercept func(w http.ResponseWriter, r *http.Request, next http.Handler)
}

// Start runs a stand-in on db until the test ends. Unless there is a publication
// powersync, it creates one FOR ALL TABLES, as PowerSync's guide says to.
func Start(t testing.TB, db *testutil.DB) *StandIn {
	t.Helper()
	if db.Value("SELECT count(*) FROM pg_publication WHERE pubname = 'powersync'") == "0" {
		db.Admin.Exec("CREATE PUBLICATION powersync FOR ALL TABLES")
	}
	s := &StandIn{pool: testutil.Open(t, db.URL).Pool}
	s.server = httptest.NewServer(s.routes())
	s.Client = Client{T: t, DB: db, URL: s.server.URL, Token: Token, jwt: Token}
	t.Cleanup(s.Stop)
	return s
}

// Stop ends the API and the worker, and leaves the slots.
func (s *StandIn) Stop() {
	s.server.Close()
	s.locked(func() { s.active.stop(); s.deploying.stop() })
	s.workers.Wait()
}

// Set replaces the controls.
func (s *StandIn) Set(controls Controls) {
	s.locked(func() {
		s.controls = controls
		for _, each := range []*stream{s.active, s.deploying} {
			if each != nil && controls.Stopped {
				each.disconnect()
			}
		}
	})
	if controls.Stopped {
		s.DB.Await("SELECT NOT EXISTS (SELECT FROM pg_replication_slots WHERE active AND slot_name = $1)", s.activeSlot())
	}
}

// Reprocesses counts the reprocesses that it has begun.
func (s *StandIn) Reprocesses() (n int) {
	s.locked(func() { n = s.reprocesses })
	return n
}

// Held waits until a new stream has taken its snapshot, under Controls.Holding.
func (s *StandIn) Held() {
	testutil.Eventually(s.T, "a stream to be held", func() (held bool) {
		s.locked(func() { held = s.deploying != nil && s.deploying.snapshotDone })
		return held
	})
}

func (s *StandIn) activeSlot() (slot string) {
	s.locked(func() {
		if s.active != nil {
			slot = s.active.slot
		}
	})
	return slot
}

func (s *StandIn) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// while waits as long as the controls say to.
func (s *StandIn) while(ctx context.Context, wait func(Controls) bool) error {
	for ctx.Err() == nil {
		var controls Controls
		if s.locked(func() { controls = s.controls }); !wait(controls) {
			break
		}
		time.Sleep(5 * time.Millisecond)
	}
	return ctx.Err()
}

// deploy begins a stream, in place of any that is not active yet. The caller holds mu.
func (s *StandIn) deploy(rules []pattern) (slot string) {
	prefix := cmp.Or(s.controls.SlotPrefix, "powersync_")
	var suffix [2]byte
	rand.Read(suffix[:])
	s.streams++
	ctx, cancel := context.WithCancel(context.Background())
	next := &stream{StandIn: s, slot: fmt.Sprintf("%s%d_%x", prefix, s.streams, suffix), rules: rules, cancel: cancel, disconnect: func() {}}
	s.deploying.retire()
	s.deploying = next
	s.workers.Go(func() { next.run(ctx) })
	return next.slot
}
