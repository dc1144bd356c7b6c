package commands

import (
	"context"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify/display"
)

func statusCommand() *cli.Command {
	return &cli.Command{
		Name:     "status",
		Usage:    "show which migrations are applied",
		Category: categoryFiles,
		Flags: []cli.Flag{
			dbFlag(), dirFlag(), tableFlag(), noVersioningFlag(), jsonFlag(),
			boolFlag("fail-on-pending", "exit 1 if a migration is pending"),
		},
		Action: withDB(0, 0, runStatus),
	}
}

func runStatus(ctx context.Context, s *session) error {
	migrator, err := s.openMigrator(ctx)
	if err != nil {
		return err
	}
	defer migrator.Close()
	statuses, err := migrator.Status(ctx)
	if err != nil {
		return err
	}

	type migration struct {
		Version   int64      `json:"version"`
		File      string     `json:"file"`
		State     string     `json:"state"`
		AppliedAt *time.Time `json:"applied_at"`
	}
	var (
		migrations []migration
		pending    int64
	)
	s.out.Line("%-24s    %s", "Applied At", "Migration")
	for _, status := range statuses {
		state, when := "pending", "Pending"
		switch {
		case status.AppliedAt != nil:
			state, when = "applied", status.AppliedAt.Format(time.ANSIC)
		case s.flags.Bool("no-versioning"):
			state, when = "unversioned", "no versioning"
		default:
			pending++
		}
		s.out.Line("%-24s -- %s", when, status.Name)
		migrations = append(migrations, migration{status.Version, status.Name, state, status.AppliedAt})
	}
	if err := s.out.JSON(map[string]any{"migrations": migrations, "pending": pending}); err != nil {
		return err
	}
	if pending > 0 && s.flags.Bool("fail-on-pending") {
		return fmt.Errorf("%s pending: run shapedrop up", display.Count(pending, "migration"))
	}
	return nil
}
