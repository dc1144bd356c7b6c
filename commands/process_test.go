package commands_test

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// finished is a program that has run. Its code is -1 if it could not.
type finished struct {
	code   int
	output string
}

// runIn runs a program from PATH in dir, with the given variables and none of
// the developer's that name a database.
func runIn(t *testing.T, dir string, variables []string, program string, args ...string) finished {
	command := exec.CommandContext(t.Context(), program, args...)
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "GOOSE_") && !strings.HasPrefix(variable, "SHAPEDROP_") && !strings.HasPrefix(variable, "DATABASE_URL=") {
			command.Env = append(command.Env, variable)
		}
	}
	command.Dir, command.Env = dir, append(command.Env, variables...)
	output, err := command.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited {
		return finished{-1, err.Error()}
	}
	return finished{command.ProcessState.ExitCode(), string(output)}
}
