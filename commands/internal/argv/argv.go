// Package argv puts a command line in the one order that urfave/cli reads:
// command, flags, arguments. It takes flags anywhere, and goose's
// "DRIVER DBSTRING COMMAND".
package argv

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"
)

// Line is a command line, arranged.
type Line struct {
	Args []string
	// EnvFile is the value of --env, which is needed before any flag is parsed.
	EnvFile string
}

var (
	postgresDrivers = []string{"postgres", "pgx"}
	otherDrivers    = []string{
		"mysql", "sqlite3", "sqlite", "mssql", "azuresql", "redshift", "tidb", "clickhouse",
		"vertica", "ydb", "turso", "starrocks", "spanner", "dsql",
	}
	// plainWord is safe to repeat in an error: it is no connection string.
	plainWord = regexp.MustCompile(`^[\w-]{1,40}$`)
)

// Arrange reorders args, which lack the program's name. After the command
// "exec", its first argument and all that follows are left as they are.
func Arrange(app *cli.App, args []string, getenv func(string) string) (Line, error) {
	line := Line{EnvFile: getenv("SHAPEDROP_ENV")}
	var flags, words []string
	for len(args) > 0 {
		arg := args[0]
		args = args[1:]
		if arg == "--" {
			words, args = append(words, args...), nil
			break
		}
		if len(arg) < 2 || arg[0] != '-' {
			command := slices.IndexFunc(words, func(word string) bool { return app.Command(word) != nil })
			if command >= 0 && words[command] == "exec" {
				words, args = slices.Concat(words, []string{arg}, args), nil
			} else if command >= 0 && words[command] == "check" {
				// A stray word could be a program's name.
				return line, errors.New("check takes no arguments: pass a folder as --dir, or a command after --")
			} else {
				words = append(words, arg)
			}
			continue
		}
		name, value, inline := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		takesValue, known := lookUp(app, name)
		switch {
		case !known && plainWord.MatchString(name):
			return line, fmt.Errorf("there is no flag --%s: see shapedrop COMMAND --help", name)
		case !known:
			return line, errors.New("one of the flags is not known: see shapedrop COMMAND --help")
		// The flag package would quote the value, which may be a secret.
		case isBuiltIn(name) && inline && !isBool(value):
			return line, fmt.Errorf("--%s takes no value", name)
		case takesValue && !inline && len(args) == 0:
			return line, fmt.Errorf("--%s needs a value", name)
		case takesValue && !inline:
			value, args = args[0], args[1:]
		}
		// The flag package would quote one with three dashes, value and all.
		if arg = "--" + name; takesValue || inline {
			arg += "=" + value
		}
		if flags = append(flags, arg); name == "env" {
			line.EnvFile = value
		}
	}

	if slices.Contains(flags, "--version") {
		line.Args = []string{"--version"}
		return line, nil
	}
	if len(words) > 0 && words[0] == "help" {
		words, flags = words[1:], []string{"--help"}
	}
	if len(words) == 0 {
		line.Args = slices.DeleteFunc(flags, func(flag string) bool { return !isHelp(flag) })
		return line, nil
	}
	db, words, err := splitGoose(app, words, getenv)
	if err != nil {
		return line, err
	}
	if slices.ContainsFunc(flags, isHelp) {
		line.Args = []string{words[0], "--help"}
		return line, nil
	}
	line.Args = slices.Concat(words[:1], flags, db, []string{"--"}, words[1:])
	return line, nil
}

func isBuiltIn(name string) bool { return name == "h" || name == "help" || name == "version" }

func isBool(value string) bool {
	_, err := strconv.ParseBool(value)
	return err == nil
}

func isHelp(flag string) bool {
	return flag == "--h" || flag == "--help"
}

// splitGoose takes goose's driver and connection string off the front of words,
// and returns the string as a flag, and the rest, which starts with a command.
func splitGoose(app *cli.App, words []string, getenv func(string) string) (db, rest []string, err error) {
	isCommand := func(i int) bool { return i < len(words) && app.Command(words[i]) != nil }
	driver := getenv("GOOSE_DRIVER")
	if slices.Contains(postgresDrivers, words[0]) || slices.Contains(otherDrivers, words[0]) {
		driver, words = words[0], words[1:]
	}
	switch {
	case driver != "" && !slices.Contains(postgresDrivers, driver):
		return nil, nil, errors.New("shapedrop works on Postgres only: the driver, also in GOOSE_DRIVER, must be postgres or pgx")
	case isCommand(0):
		return nil, words, nil
	case isCommand(1) && (driver != "" || !plainWord.MatchString(words[0])):
		// Also if it is empty: to goose that means PG*, and never DATABASE_URL.
		return []string{"--db=" + words[0]}, words[1:], nil
	}
	if i := slices.IndexFunc(words, func(word string) bool { return app.Command(word) != nil }); i > 1 && strings.Contains(words[0], "=") {
		return nil, nil, errors.New("the connection string has spaces: put it in quotes")
	}
	if i := slices.IndexFunc(words, plainWord.MatchString); i >= 0 {
		return nil, nil, fmt.Errorf("there is no command %q: see shapedrop --help", words[i])
	}
	return nil, nil, errors.New("the command is missing: see shapedrop --help")
}

// lookUp says whether any command has a flag of that name, and whether it takes a value.
func lookUp(app *cli.App, name string) (takesValue, known bool) {
	if isBuiltIn(name) {
		return false, true
	}
	for _, command := range app.Commands {
		for _, flag := range command.Flags {
			if slices.Contains(flag.Names(), name) {
				_, isSwitch := flag.(*cli.BoolFlag)
				return !isSwitch, true
			}
		}
	}
	return false, false
}
