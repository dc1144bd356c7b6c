package commands

import (
	"context"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/migrate"
)

func upCommand() *cli.Command {
	return verbCommand("up", "apply every pending migration", (*migrate.Migrator).Up)
}

// verb is one of goose's ways to migrate.
type verb func(*migrate.Migrator, context.Context) ([]migrate.Result, error)

// migrate is the whole path. The migrator captures what each migration changes
// as markers; the slot gives them their place in the stream; each target purges,
// and the exit code says whether there is evidence of that.
func (s *session) migrate(ctx context.Context, verb verb) error {
	run := s.newRun()
	defer run.close()

	migrator, err := s.openMigrator(ctx, run)
	if err != nil {
		return run.abandon(err)
	}
	defer migrator.Close()
	if err := s.ensureInstalled(ctx); err != nil {
		return run.abandon(err)
	}

	migrating, cancel := withTimeout(ctx, s.flags.Duration("timeout"))
	defer cancel()
	results, err := verb(migrator, migrating)
	if err == nil && len(results) == 0 {
		s.out.Line("no migrations to run")
	}
	// Even a migration that failed may have committed something. If a signal
	// stopped it, that is still purged, and the next signal stops us.
	if ctx.Err() != nil && len(results) > 0 {
		ctx = context.WithoutCancel(ctx)
		notify.Progress(ctx, "interrupted: purging what has committed; interrupt again to leave that to shapedrop confirm")
	}
	return run.confirm(ctx, err)
}
