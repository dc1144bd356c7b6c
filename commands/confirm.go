package commands

import (
	"context"

	"github.com/urfave/cli/v2"
)

func confirmCommand() *cli.Command {
	return &cli.Command{
		Name:     "confirm",
		Usage:    "have the targets purge what they still owe",
		Category: categoryPurge,
		Flags:    targetFlags(),
		Action: withDB(0, 0, func(ctx context.Context, s *session) error {
			if err := s.requireTargets(); err != nil {
				return err
			}
			run := s.newRun()
			if err := s.requireInstalled(ctx); err != nil {
				return run.abandon(err)
			}
			// A run that was killed may have left a change unmarked.
			return run.confirm(ctx, run.capture(ctx, "reconcile"))
		}),
	}
}

func (s *session) requireTargets() error {
	if len(s.targets) == 0 {
		return usagef("%s needs a target: pass --electric, --webhook or --subscriber", s.flags.Command.Name)
	}
	return nil
}
