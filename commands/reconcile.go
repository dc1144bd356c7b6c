package commands

import (
	"context"

	"github.com/urfave/cli/v2"
)

func reconcileCommand() *cli.Command {
	return &cli.Command{
		Name:     "reconcile",
		Usage:    "mark what changed behind shapedrop's back, then confirm",
		Category: categoryPurge,
		Flags:    targetFlags(),
		Action: withDB(0, 0, func(ctx context.Context, s *session) error {
			r := s.NewRun()
			markers, err := r.Reconcile(ctx)
			if err == nil && len(markers) == 0 {
				s.out.Line("no table has changed unannounced")
			}
			report, err := r.Confirm(ctx, err)
			return s.report(ctx, report, err)
		}),
	}
}
