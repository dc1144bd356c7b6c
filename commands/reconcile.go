package commands

import (
	"context"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/sql"
)

func reconcileCommand() *cli.Command {
	return &cli.Command{
		Name:     "reconcile",
		Usage:    "mark what changed behind shapedrop's back, then confirm",
		Category: categoryPurge,
		Flags:    targetFlags(),
		Action: withDB(0, 0, func(ctx context.Context, s *session) error {
			run := s.newRun()
			if err := s.requireInstalled(ctx); err != nil {
				return run.abandon(err)
			}
			err := run.capture(ctx, "reconcile")
			if err == nil && len(run.also) == 0 {
				s.out.Line("no table has changed unannounced")
			}
			return run.confirm(ctx, err)
		}),
	}
}

// capture marks all that differs from the baseline.
func (r *run) capture(ctx context.Context, source string) error {
	markers, err := notify.Capture(ctx, r.pool, sql.CaptureOptions{Source: source})
	r.marked(markers)
	return err
}
