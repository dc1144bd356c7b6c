package commands

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/completion"
)

func completionCommand() *cli.Command {
	shells := strings.Join(completion.Shells(), "|")
	return &cli.Command{
		Name:      "completion",
		Usage:     "print a shell's completion script",
		ArgsUsage: shells,
		Description: `bash: eval "$(shapedrop completion bash)"` + "\n" +
			`zsh:  eval "$(shapedrop completion zsh)", after compinit` + "\n" +
			`fish: shapedrop completion fish | source`,
		Category: categorySetUp,
		Action: func(c *cli.Context) error {
			if c.NArg() != 1 || !slices.Contains(completion.Shells(), c.Args().First()) {
				return usagef("name one shell: write shapedrop completion %s", shells)
			}
			return completion.Write(c.App.Writer, c.Args().First(), c.App)
		},
	}
}
