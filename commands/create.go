package commands

import (
	"cmp"
	"fmt"
	"log"

	"github.com/pressly/goose/v3"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/render"
	"github.com/shapedrop/shapedrop/notify/migrate"
)

// These two only write files, and are goose's own code.

func createCommand() *cli.Command {
	return &cli.Command{
		Name:      "create",
		Usage:     "write a new migration file; as in goose, a Go one unless told sql",
		ArgsUsage: "NAME [sql|go]",
		Category:  categoryFiles,
		Flags:     []cli.Flag{dirFlag(), sequentialFlag()},
		Action: func(c *cli.Context) error {
			if err := wantArgs(c, 1, 2); err != nil {
				return err
			}
			language := cmp.Or(c.Args().Get(1), "go")
			if language != "sql" && language != "go" {
				return usagef("a migration is sql or go: write shapedrop create NAME sql, and quote a name that has spaces")
			}
			if err := readyForGoose(c, c.Bool("sequential")); err != nil {
				return err
			}
			goose.SetSequential(c.Bool("sequential"))
			return goose.Create(nil, c.String("dir"), c.Args().First(), language)
		},
	}
}

func fixCommand() *cli.Command {
	return &cli.Command{
		Name:     "fix",
		Usage:    "renumber timestamped migrations in sequence",
		Category: categoryFiles,
		Flags:    []cli.Flag{dirFlag()},
		Action: func(c *cli.Context) error {
			if err := cmp.Or(wantArgs(c, 0, 0), readyForGoose(c, true)); err != nil {
				return err
			}
			if err := goose.Fix(c.String("dir")); err != nil {
				return fmt.Errorf("%s: %w", c.String("dir"), err)
			}
			return nil
		},
	}
}

func sequentialFlag() cli.Flag {
	flag := boolFlag("sequential", "number the file in sequence, not by the time")
	flag.Aliases = []string{"s"}
	return flag
}

// readyForGoose sends goose's messages to stdout and checks the folder. If goose
// is going to list it, so do we: goose panics on two files of one version.
func readyForGoose(c *cli.Context, lists bool) error {
	goose.SetLogger(log.New(render.InertWriter(c.App.Writer), "", 0))
	dir, err := migrationDir(c)
	if err == nil && lists {
		_, err = migrate.Files(c.Context, dir)
	}
	return err
}
