// Package pg is the plumbing that every package needs in order to talk to Postgres.
//
//	names.go       qualified names, and quoting for SQL
//	errors.go      SQLSTATEs
//	connect.go     connections and pools for shapedrop's own work
//	settings.go    the settings under which values and names read alike on every server
//	lock.go        an advisory lock that works behind a pooler
//	dump.go        resetting what a dump has set for its session
//	stall.go       the one deadline for a connection that has silently stalled
//	start_over.go  running a transaction again, where it must not commit as it is
//	standbys.go    reading synchronous_standby_names
//	wait.go        sleeping, polling and timeouts
package pg

import "github.com/jackc/pglogrepl"

// LSN is a position in the WAL. It scans from a pg_lsn that is cast to text.
type LSN = pglogrepl.LSN
