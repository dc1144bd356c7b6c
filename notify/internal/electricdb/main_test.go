package electricdb_test

import (
	"testing"

	"github.com/shapedrop/shapedrop/testutil"
)

// needsTools is set by the build tag tools, under which a missing wal2json is a failure.
var needsTools bool

func TestMain(m *testing.M) { testutil.Main(m) }
