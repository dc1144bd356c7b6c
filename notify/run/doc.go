// Package run takes one database from the start of a command to its report. It
// reads no flags and prints nothing, so the command line and a Go program call it
// alike. What it is waiting for goes to notify.Progress.
//
//	database.go   Open, and a database's connections
//	targets.go    what a target may offer besides purging
//	install.go    installing the schema, and registering the targets
//	ignore.go     storing and listing the tables that are never marked
//	slots.go      the slots that no target accounts for
//	preflight.go  examining the targets, and refusing a run that they could not confirm
//	run.go        a Run: the slot, the purges and the report
//	migrate.go    a Run that applies goose migrations
//	capture.go    the other Runs: another tool's migrations, marking by hand, reconciling
//	dry_run.go    what a Run would do
//	omitted.go    the targets that the ledger knows and a Run was not given
//	obstacles.go  the tables that a Run has left unable to take updates
package run
