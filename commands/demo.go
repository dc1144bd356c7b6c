package commands

import (
	"errors"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/demo"
)

func demoCommand() *cli.Command {
	return &cli.Command{
		Name:  "demo",
		Usage: "watch a copy go wrong, and be put right, on a throwaway Postgres",
		Description: "Touches no database or target of yours. Uses the installed Postgres, or the one in\n" +
			"SHAPEDROP_PG_BINDIR, and downloads one if there is none.",
		Category: categorySetUp,
		Action: func(c *cli.Context) error {
			if err := wantArgs(c, 0, 0); err != nil {
				return err
			}
			program, err := os.Executable()
			if err != nil {
				return err
			}
			err = demo.Run(c.Context, c.App.Writer, program, newPrinter(c).Progress)
			if err != nil && c.Err() != nil {
				return errors.New("the demo was interrupted")
			}
			return err
		},
	}
}
