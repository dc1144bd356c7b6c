package standin

import (
	"context"
	"maps"
	"sync"

	"github.com/stretchr/testify/require"

	"github.com/shapedrop/shapedrop/testutil"
)

// Waiting starts a second instance on the same slot and storage, as a rolling
// deploy does, and returns once it is queued on the advisory lock. It accepts the
// handles that exist now for as long as it runs, even those that e has removed,
// which it then serves as up to date and empty.
func (e *Electric) Waiting() *Electric {
	e.t.Helper()
	second := newElectric(e.t, e.pool.Config().ConnString(), e.options)
	second.postgres, second.health = e.postgres, "waiting"
	second.disconnect = func() {} // so that no request wakes it
	second.inspector.restore(e.inspector)
	e.locked(func() { second.shapes, second.identities = maps.Clone(e.shapes), maps.Clone(e.identities) })

	conn, err := second.connect(second.life)
	require.NoError(e.t, err)
	pid := conn.PID()
	second.workers.Go(func() {
		defer conn.Close(context.Background())
		_ = second.lock(second.life, conn)
		<-second.life.Done()
	})
	await := func(what, query string) {
		testutil.Eventually(e.t, what, func() (done bool) {
			err := second.pool.QueryRow(context.Background(), query, pid).Scan(&done)
			return done || err != nil
		})
	}
	stop := second.stop
	second.stop = sync.OnceFunc(func() {
		stop()
		// A backend that waits for a lock does not notice that its client has gone.
		await("the second instance's backend to end",
			"SELECT count(pg_terminate_backend(pid)) = 0 FROM pg_locks WHERE pid = $1 AND locktype = 'advisory'")
	})
	await("the second instance to ask for the lock",
		"SELECT count(*) > 0 FROM pg_locks WHERE pid = $1 AND locktype = 'advisory'")
	return second
}
