// Package check finds out what pending migrations would break downstream, by running
// them on a scratch database through the same capture as up. It only ever reads the
// real database, and prints nothing. The report's types are in package finding.
//
// Two kinds of effect become findings. A marker is what up would write, and a purge
// repairs it. A hazard is a state of the catalog that no purge repairs, such as a
// published table with no replica identity.
//
// Reading the input:
//
//	check.go     Run, its options and its steps
//	dry_run.go   Replay, which runs given steps for their markers
//	input.go     reading the folder, the scripts and the real databases
//	file.go      a file and a migration, and pointing a finding at a line
//	git.go       what a branch has added or edited
//	checkout.go  a temporary checkout of the base, for a command to run in
//	plan.go      which migrations are pending
//
// Running it:
//
//	replay.go           the order of the steps on the scratch database
//	start_over.go       trying again with other roles or publications, or a larger server
//	prepare.go          the platform, the setup script, the baseline, and the real publications
//	roles.go            the real roles and their rights; whose fault an error about one is
//	apply.go            any tool's files, one statement at a time, with captures
//	one_transaction.go  a trial for a tool that runs all that is pending in one
//	command.go          a tool whose migrations are code
//	other_servers.go    keeping a dry run from reaching them
//	failure.go          whose fault an error is, and what to do about it
//
// Finding what it did:
//
//	trace.go             what happens before each statement and after each file
//	observe.go           reading the markers and hazards so far, between two statements
//	attribution.go       which statement caused each
//	markers.go           from a marker to findings
//	stream_readers.go    what a marker asks of Zero, PowerSync and other readers of the stream
//	explain.go           how the statement did it
//	needless_markers.go  markers for statements that leave every copy right
//	hazards.go           hazards in publications and replica identities, most from package reach
//	subscribers.go       what would stop a subscriber
//	reader_rights.go     which roles replicate, and what they cannot read
//	role_changes.go      roles that can no longer use their slots; row security on a borrowed server
//	shapes.go            judging Electric's tables whether they have a shape or not
//	rollbacks.go         DDL that follows a rollback to a savepoint
//	not_null.go          columns that only an empty table can take
//	statements.go        what a statement's keywords show
//	drift.go             statements on what only the real database has
//	electric.go          changes that could not be confirmed on Electric
//
// Deciding how much it matters:
//
//	consumers.go  who reads a finding's table, and so its severity and advice
//	allow.go      shapedrop:allow directives
//	policy.go     levels and ignored tables
package check
