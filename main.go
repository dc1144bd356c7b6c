// Shapedrop runs Postgres migrations, and has every replicated copy of a table
// that they drop or rewrite purged.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/shapedrop/shapedrop/commands"
)

// version is set by the linker in a release.
var version string

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for a clean end. A second one kills.
	context.AfterFunc(ctx, stop)
	os.Exit(commands.Run(ctx, version, os.Args))
}
