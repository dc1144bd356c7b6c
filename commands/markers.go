package commands

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/render"
	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/sql"
)

func markersCommand() *cli.Command {
	return &cli.Command{
		Name:      "markers",
		Usage:     "list markers with each target's evidence, or prune them",
		ArgsUsage: "[TABLE]",
		Category:  categoryPurge,
		Flags: []cli.Flag{
			dbFlag(),
			jsonFlag(),
			boolFlag("owed", "list only what some target still owes"),
			intFlag("last", 0, "list only the newest `N`; 0 is all"),
			durationFlag("prune", 0, "delete the markers older than `AGE`, such as 720h, that no target owes"),
			stringFlag("forget", "remove the `TARGET` of this name from the ledger, with all that it owes"),
		},
		Action: withDB(0, 1, runMarkers),
	}
}

func runMarkers(ctx context.Context, s *session) error {
	changing := s.flags.IsSet("prune") || s.flags.IsSet("forget")
	if changing && (s.flags.NArg() > 0 || s.flags.IsSet("prune") && s.flags.IsSet("forget")) {
		return usagef("--prune and --forget each stand alone, with no TABLE")
	}
	status, err := sql.Inspect(ctx, s.pool)
	if err != nil {
		return err
	} else if err := status.Err(); err != nil {
		return err
	}

	switch {
	case s.flags.IsSet("forget"):
		known, err := s.ledger.Forget(ctx, s.flags.String("forget"))
		if err != nil {
			return err
		} else if !known {
			return fmt.Errorf("no target has that name: see the names in shapedrop markers")
		}
		s.out.Line("forgot %s", s.flags.String("forget"))
		return s.out.JSON(map[string]string{"forgot": s.flags.String("forget")})

	case s.flags.IsSet("prune"):
		pruned, kept, err := s.ledger.Prune(ctx, s.flags.Duration("prune"))
		if err != nil {
			return err
		}
		s.out.Line("pruned %s; kept %d of that age that a target still owes", render.Count(pruned, "marker"), kept)
		return s.out.JSON(map[string]int64{"pruned": pruned, "kept": kept})
	}

	filter := notify.Filter{Owed: s.flags.Bool("owed"), Table: s.flags.Args().First(), Last: s.flags.Int("last")}
	return s.out.History(func(visit func(notify.Entry) error) error { return s.ledger.History(ctx, filter, visit) })
}
