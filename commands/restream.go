package commands

import (
	"context"

	"github.com/urfave/cli/v2"
)

func restreamCommand() *cli.Command {
	return &cli.Command{
		Name:      "restream",
		Usage:     "send each row of some tables through the stream again",
		ArgsUsage: "TABLE…",
		Category:  categoryPurge,
		Flags:     []cli.Flag{dbFlag(), maxLagFlag(), dryRunFlag(), jsonFlag()},
		Action:    withDB(1, -1, func(context.Context, *session) error { return usagef("restream is not built yet") }),
	}
}
