package commands

import (
	"fmt"
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/argv"
	"github.com/shapedrop/shapedrop/commands/internal/conninfo"
)

// secretFlags may be given a secret, and never repeat their value. Any other
// flag's value, and any argument, may be quoted in an error or stored in a marker.
var secretFlags = []string{
	"db", "slot-db", "scratch-db", "subscriber", "electric", "zero", "zero-change-db", "powersync",
	"webhook", "webhook-secret", "webhook-header", "password-command", "shape", "var",
}

// checkVariables refuses a variable that does not parse. The parser reads them also for
// --help, and also where their flags are typed, and its own error would quote the value.
func checkVariables(command *cli.Command) error {
	if command == nil {
		return nil
	}
	for _, flag := range command.Flags {
		for _, variable := range flag.(cli.DocGenerationFlag).GetEnvVars() {
			if value := os.Getenv(variable); value != "" && !kindOf(flag).Parses(value) {
				return errUnparsed(variable, command)
			}
		}
	}
	return nil
}

// checkInputs refuses, before anything has parsed them, the values that would leak
// a secret or have lost their content.
func checkInputs(line argv.Line, file envFile) error {
	command, arguments := line.Command, line.Arguments
	if err := checkVariables(command); err != nil {
		return err
	}
	if command.Name == "exec" || command.Name == "check" {
		// The rest are the other tool's.
		arguments = arguments[:min(len(arguments), 1)]
	}
	if slices.ContainsFunc(arguments, conninfo.HoldsCredentials) {
		return fmt.Errorf("%s takes no arguments that are connection strings: pass one as --db", command.Name)
	}
	for _, given := range line.Flags {
		switch flag := flagNamed(command, given.Name); {
		case flag == nil:
		case misplacesSecret(given.Name, given.Value):
			return errMisplacedSecret("--" + given.Name)
		// It may be a secret that was meant for the flag before.
		case !given.Bare && !kindOf(flag).Parses(given.Value):
			return errUnparsed("--"+given.Name, command)
		}
	}

	for _, flag := range command.Flags {
		name := nameOf(flag)
		typed := len(line.Values(name)) > 0
		for _, variable := range flag.(cli.DocGenerationFlag).GetEnvVars() {
			value, set := os.LookupEnv(variable)
			switch missing := file.set[variable]; {
			case misplacesSecret(name, value):
				return errMisplacedSecret(variable)
			case missing == "" || typed || !takes(command, name):
			case file.allowed != nil:
				return fmt.Errorf("%s: %s refers to a variable, and check gives none to a file that may come from anyone's branch: "+
					"if the file is yours, pass --env %[1]s", file.name, variable)
			// Taken for unset, it could leave a target out of a run that then exits 0.
			default:
				return fmt.Errorf("%s: %s refers to %s that is unset or empty: set it, or put a $ that is meant as it is in single quotes",
					file.name, variable, describeReference(missing, value))
			}
			typed = typed || set
		}
	}
	return nil
}

func errUnparsed(source string, command *cli.Command) error {
	return fmt.Errorf("%s has a value that does not parse (a number is whole, a switch is true or false, "+
		"and a duration has a unit, as in 90s or 720h): see shapedrop %s --help", source, command.Name)
}

// describeReference names a missing variable only if it was the whole value.
// Inside a longer one it may be the part of a password that follows a $.
func describeReference(missing, rest string) string {
	if rest != "" {
		return "a variable"
	}
	return "$" + missing + ", a variable"
}

func misplacesSecret(flag, value string) bool {
	return value != "" && !slices.Contains(secretFlags, flag) && conninfo.HoldsCredentials(value)
}

func errMisplacedSecret(source string) error {
	return fmt.Errorf("%s was given what looks like a connection string or a secret, which it would show: "+
		"leave that out, or check that no value is missing before it", source)
}
