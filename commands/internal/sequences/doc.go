// Package sequences holds no code, only a property test of the built program.
//
// A seed gives a publisher's schema, a subscriber that differs from it in settings
// and layout, and one to three migrations. Every third seed has one hostile change
// among the ordinary ones. The test runs "up --repair --allow-drop", and judges the
// result with plain SELECTs and none of shapedrop's code:
//
//	exit 0  Every migration committed, and the copy is right: each published table has
//	        the publisher's rows, and no stale table or column is left. It is right again
//	        after inserts, updates and deletes on every table, with every worker running.
//	exit 1  The refused migration did not commit. If it was the first, the copy is right
//	        as for exit 0, with no help. Otherwise exit 1 hides whether the earlier ones
//	        were confirmed, so the rule for exit 3 applies.
//	exit 3  The subscription is enabled, and a sentinel table that no migration touches
//	        still replicates: by itself, or after "confirm --repair", or after the last
//	        resort of docs/subscribers.md, which is to drop the copies first. No other table
//	        is written to, unless a confirm exits 0, and then the rule for exit 0 applies.
//
// SQL that Postgres itself rejects is the generator's fault, and is counted apart.
// A run of 20 or more fails if that is over 2% of it, or if under 75% of the sequences
// without a hostile change are repaired.
//
// In this folder:
//
//	go test                                     # the fixed seeds, as in CI
//	go test -run Sequences -timeout 0 -fresh 2000
//	go test -run Sequences -v -seeds 27         # one seed, with its SQL and output
//	SHAPEDROP_TEST_BINARY=/path/to/shapedrop go test -run Sequences -seeds 1-150
//
// A seed means the same sequence for as long as the generator and the major version
// of Postgres stay the same. To add a kind of migration, add an entry to
// ordinary_test.go or hostile_test.go, and try it on a publisher alone with
// "go test -run Harness/generator -fresh 500".
package sequences
