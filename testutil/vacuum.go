package testutil

import (
	"context"
	"time"
)

// VacuumInPause creates the function pause(), which returns true, and has pg_class
// vacuumed while its first caller waits in it. That is what autovacuum can do to
// a long statement.
func (db *DB) VacuumInPause() {
	db.t.Helper()
	db.Exec(`CREATE FUNCTION public.pause() RETURNS boolean LANGUAGE sql AS 'SELECT pg_advisory_xact_lock_shared(7); SELECT true'`)
	// With no room on its old pages, new rows take the places that the vacuum frees.
	db.Admin.Exec("VACUUM FULL pg_class")
	conn := db.Admin.Conn()
	if _, err := conn.Exec(context.Background(), "SELECT pg_advisory_lock(7)"); err != nil {
		db.t.Fatal(err)
	}
	failure := make(chan error, 1)
	go func() {
		var err error
		for paused := false; err == nil && !paused; time.Sleep(10 * time.Millisecond) {
			err = conn.QueryRow(db.t.Context(), `SELECT EXISTS (SELECT FROM pg_locks
				WHERE locktype = 'advisory' AND NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))`).Scan(&paused)
		}
		if err == nil {
			_, err = conn.Exec(db.t.Context(), "VACUUM (INDEX_CLEANUP ON) pg_class")
		}
		_ = conn.Close(context.Background()) // which ends the pause
		failure <- err
	}()
	db.t.Cleanup(func() {
		if err := <-failure; err != nil {
			db.t.Errorf("vacuum during pause(): %v", err)
		}
	})
}
