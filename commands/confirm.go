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
			report, err := s.NewRun().Confirm(ctx, nil)
			return s.report(ctx, report, err)
		}),
	}
}
