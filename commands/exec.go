package commands

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/child"
)

func execCommand() *cli.Command {
	return &cli.Command{
		Name:      "exec",
		Usage:     "run another migration tool, then mark, purge and confirm",
		ArgsUsage: "-- COMMAND [ARGUMENT...]",
		Description: "The command gets this process's streams, variables and signals. If it fails, what it\n" +
			"committed is still purged, and its exit code is shapedrop's. With --json its output goes to stderr.",
		Category: categoryMigrate,
		Flags:    targetFlags(),
		Action:   withDB(1, -1, runExec),
	}
}

func runExec(ctx context.Context, s *session) error {
	run := s.newRun()
	defer run.close()
	command := exec.Command(s.flags.Args().First(), s.flags.Args().Tail()...) //nolint:noctx // it is stopped by signals alone
	if _, err := exec.LookPath(command.Path); err != nil {
		return run.abandon(usagef("%v: check the command that follows --", err))
	}
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	if s.flags.Bool("json") {
		command.Stdout = os.Stderr
	}

	err := s.ensureInstalled(ctx)
	if err == nil {
		err = run.capture(ctx, "reconcile")
	}
	if err == nil {
		err = errors.Join(run.start(ctx), ctx.Err())
	}
	if err != nil {
		return run.abandon(err)
	}

	code, failure := child.Run(command)
	if failure == nil && code != 0 {
		failure = &exitError{code, fmt.Errorf("%s exited with code %d", command.Args[0], code)}
	}
	// A signal that stopped the command was meant for it. The next one stops us.
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx)
	}
	return run.confirm(ctx, errors.Join(failure, run.capture(ctx, "exec")))
}
