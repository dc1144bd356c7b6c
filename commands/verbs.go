package commands

import (
	"context"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/notify/run"
)

// goose's other verbs take the same path as up.

func upByOneCommand() *cli.Command {
	return verbCommand("up-by-one", "apply the next pending migration", (*migrate.Migrator).UpByOne)
}

func upToCommand() *cli.Command {
	return verbToCommand("up-to", "apply the pending migrations up to VERSION", (*migrate.Migrator).UpTo)
}

func downCommand() *cli.Command {
	return verbCommand("down", "roll back the last migration", (*migrate.Migrator).Down)
}

func downToCommand() *cli.Command {
	return verbToCommand("down-to", "roll back until VERSION is the last", (*migrate.Migrator).DownTo)
}

func redoCommand() *cli.Command {
	return verbCommand("redo", "roll back the last migration, and apply it again", (*migrate.Migrator).Redo)
}

func resetCommand() *cli.Command {
	return verbCommand("reset", "roll back every migration", (*migrate.Migrator).Reset)
}

func verbCommand(name, usage string, verb run.Verb) *cli.Command {
	return &cli.Command{
		Name: name, Usage: usage, Category: categoryMigrate, Flags: migrateFlags(),
		Action: withDB(0, 0, func(ctx context.Context, s *session) error { return s.migrate(ctx, verb) }),
	}
}

func verbToCommand(name, usage string, verb func(*migrate.Migrator, context.Context, int64) ([]migrate.Result, error)) *cli.Command {
	return &cli.Command{
		Name: name, Usage: usage, ArgsUsage: "VERSION", Category: categoryMigrate, Flags: migrateFlags(),
		Action: withDB(1, 1, func(ctx context.Context, s *session) error {
			version, err := strconv.ParseInt(s.flags.Args().First(), 10, 64)
			if err != nil {
				return usagef("VERSION must be a number: write shapedrop %s 20", name)
			}
			return s.migrate(ctx, func(m *migrate.Migrator, ctx context.Context) ([]migrate.Result, error) {
				return verb(m, ctx, version)
			})
		}),
	}
}

// withTimeout limits all of a verb's migrations together. 0 is no limit.
func withTimeout(verb run.Verb, timeout time.Duration) run.Verb {
	if timeout == 0 {
		return verb
	}
	return func(m *migrate.Migrator, ctx context.Context) ([]migrate.Result, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return verb(m, ctx)
	}
}
