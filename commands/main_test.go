package commands_test

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/shapedrop/shapedrop/commands"
	"github.com/shapedrop/shapedrop/testutil"
)

// TestMain puts this test binary on the PATH as "shapedrop", so that tests run
// the command line as a process of its own, under the race detector if it is on.
func TestMain(m *testing.M) {
	testscript.Main(withCluster{m}, map[string]func(){"shapedrop": func() {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		context.AfterFunc(ctx, stop)
		os.Exit(commands.Run(ctx, "v0.0.0-test", os.Args))
	}})
}

type withCluster struct{ *testing.M }

func (m withCluster) Run() int { return testutil.Run(m.M) }
