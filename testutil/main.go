// Package testutil gives tests a real Postgres. It is never part of the binary.
//
//	main.go      TestMain's part, and what -short leaves out
//	cluster.go   a cluster, and creating and dropping its databases
//	pool.go      lending each running test a cluster of its own
//	template.go  the data directory that every cluster is copied from
//	db.go        running SQL, and waiting for a condition
//	topology.go  publishers and subscribers
//	variants.go  a standby, and a server that requires TLS
//	program.go   the built shapedrop, as a process
//	proxy.go     a connection that can be cut or stalled
//	receiver.go  a webhook's receiver
//	writers.go   a write load
//	vacuum.go    a vacuum of pg_class in the middle of a statement
//	cases.go     migrations, and the markers that each must leave
package testutil

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

// defaultParallel replaces the default of -parallel, which is the number of
// cores: these tests spend much of their time waiting for Postgres.
const defaultParallel = "6"

// Main runs a package's tests, then stops the clusters that they used. Call it
// from TestMain.
func Main(m *testing.M) {
	os.Exit(Run(m))
}

// Run is Main without the exit.
func Run(m interface{ Run() int }) int {
	// A developer's own PG* variables are meant for another server.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PG") {
			_ = os.Unsetenv(name)
		}
	}
	// m.Run parses the command line later, so an explicit -parallel still wins.
	if !flag.Parsed() {
		_ = flag.Set("test.parallel", defaultParallel)
	}
	code := m.Run()
	removeBinary()
	if err := stopPools(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

// Slow skips the test under -short.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("too slow for -short")
	}
}

// Sample returns cases, or under -short only the first and every nth after it.
func Sample[Case any](cases []Case, n int) []Case {
	if !testing.Short() {
		return cases
	}
	var sample []Case
	for i := 0; i < len(cases); i += n {
		sample = append(sample, cases[i])
	}
	return sample
}
