package testutil

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

// Writers is a load on one database.
type Writers struct {
	db      *DB
	stop    context.CancelFunc
	running sync.WaitGroup
	writes  atomic.Int64

	mu      sync.Mutex
	longest time.Duration
}

// Write starts n connections that each run write over and over, with a seeded
// source of their own, until Stop or the end of the test. An error from write
// fails the test, so it should drop those that it expects.
func (db *DB) Write(n int, write func(ctx context.Context, conn *pgx.Conn, random *rand.Rand) error) *Writers {
	db.t.Helper()
	stopped, stop := context.WithCancel(context.Background())
	w := &Writers{db: db, stop: stop}
	for i := range n {
		conn := db.Conn()
		random := rand.New(rand.NewPCG(uint64(i), 0))
		w.running.Go(func() {
			defer conn.Close(context.Background())
			for stopped.Err() == nil {
				start := time.Now()
				if err := write(context.Background(), conn, random); err != nil {
					db.t.Errorf("writer %d: %v", i, err)
					return
				}
				w.mu.Lock()
				w.longest = max(w.longest, time.Since(start))
				w.mu.Unlock()
				w.writes.Add(1)
				// Leave the servers the time to replicate what is written.
				time.Sleep(2 * time.Millisecond)
			}
		})
	}
	db.t.Cleanup(w.Stop)
	return w
}

// Await waits for n more writes.
func (w *Writers) Await(n int64) {
	w.db.t.Helper()
	goal := w.writes.Load() + n
	Eventually(w.db.t, "the writers to write", func() bool { return w.writes.Load() >= goal })
}

// Stop ends the load once the writes under way are done.
func (w *Writers) Stop() {
	w.stop()
	w.running.Wait()
}

// Longest returns the time that the slowest write took.
func (w *Writers) Longest() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.longest
}
