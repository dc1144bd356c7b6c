// Package realzero runs a real zero-cache for a test, on Linux. It needs zero-cache on PATH,
// and Node.js 22 there as zero-node; .ci/run installs both.
//
//	isolate.go  a network namespace of the test's own, since Zero binds every interface
//	zero.go     starting and stopping Zero, and restarting it when it exits
//	replica.go  reading and locking its SQLite replica
package realzero
