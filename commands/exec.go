package commands

import (
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/child"
	"github.com/shapedrop/shapedrop/notify"
)

func execCommand() *cli.Command {
	return &cli.Command{
		Name:      "exec",
		Usage:     "run another migration tool, then mark, purge and confirm",
		ArgsUsage: "-- COMMAND [ARGUMENT...]",
		Description: "The command gets this process's streams and signals, and its variables except those that name\n" +
			"another database. If it fails, what it committed is still purged, and its exit code is shapedrop's.\n" +
			"With --json its output goes to stderr.",
		Category: categoryMigrate,
		Flags:    targetFlags(),
		Action:   withDB(1, -1, runExec),
	}
}

func runExec(ctx context.Context, s *session) error {
	r, name := s.NewRun(), s.flags.Args().First()
	_, err := exec.LookPath(name)
	if err != nil {
		err = usagef("%v: check the command that follows --", err)
	} else {
		err = r.Around(ctx, func() error {
			err := s.runCommand(ctx)
			// A signal that stopped the command was meant for it. The next one stops us.
			if ctx.Err() != nil {
				ctx = context.WithoutCancel(ctx)
			}
			return err
		})
	}
	report, err := r.Confirm(ctx, err)
	if report.CatalogUnchanged {
		notify.Progress(ctx, fmt.Sprintf("saw no change in the catalog of database %q: "+
			"if %s should have made one, check that it uses the same database as --db", s.config.Database, name))
	}
	return s.report(ctx, report, err)
}

func (s *session) runCommand(ctx context.Context) error {
	command := exec.Command(s.flags.Args().First(), s.flags.Args().Tail()...) //nolint:noctx // it is stopped by signals alone
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	if s.flags.Bool("json") {
		command.Stdout = os.Stderr
	}
	// Finding the variables can take seconds, in which a signal is still ours.
	if command.Env = s.commandEnv(ctx, s.flags.App.Metadata["env"].(envFile)); ctx.Err() != nil {
		return ctx.Err()
	}
	code, err := child.Run(command)
	if err == nil && code != 0 {
		err = &exitError{code, fmt.Errorf("%s exited with code %d", command.Args[0], code)}
	}
	return err
}
