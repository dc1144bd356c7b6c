package commands

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify/run"
)

// The exit codes, which scripts rely on.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitUnconfirmed = 3
	exitFound       = 4
)

// exitError is an error with an exit code other than exitFailed. If err is nil,
// all has been said already.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string {
	if e.err == nil {
		return ""
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

func exitWith(code int) error { return &exitError{code: code} }

func usage(err error) error { return &exitError{exitUsage, err} }

func usagef(format string, args ...any) error { return usage(fmt.Errorf(format, args...)) }

func exitCode(err error) int {
	if exit, ok := errors.AsType[*exitError](err); ok {
		return exit.code
	} else if errors.Is(err, run.ErrUnconfirmed) {
		return exitUnconfirmed
	} else if err != nil {
		return exitFailed
	}
	return 0
}

// wantArgs refuses a wrong number of arguments; most is -1 for any. It does not
// repeat them, since a stray one is often a connection string.
func wantArgs(c *cli.Context, least, most int) error {
	switch {
	case c.NArg() >= least && (most < 0 || c.NArg() <= most):
		return nil
	case most == 0:
		return usagef("%s takes no arguments: see shapedrop %[1]s --help", c.Command.Name)
	}
	return usagef("wrong number of arguments: write shapedrop %s %s", c.Command.Name, c.Command.ArgsUsage)
}
