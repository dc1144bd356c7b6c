package commands

import (
	"context"

	"github.com/urfave/cli/v2"
)

func notifyCommand() *cli.Command {
	return &cli.Command{
		Name:      "notify",
		Usage:     "mark tables by hand, then confirm",
		ArgsUsage: "TABLE...",
		Category:  categoryPurge,
		Flags:     append([]cli.Flag{stringFlag("reason", "`TEXT` to keep with the markers")}, targetFlags()...),
		Action: withDB(1, -1, func(ctx context.Context, s *session) error {
			r := s.NewRun()
			report, err := r.Confirm(ctx, r.Mark(ctx, s.flags.String("reason"), s.flags.Args().Slice()...))
			return s.report(ctx, report, err)
		}),
	}
}
