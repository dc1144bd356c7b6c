// Package commands is shapedrop's command line. Each command has a file that
// reads flags, calls a library and prints. up.go shows the whole path.
//
//	app.go, flags.go, help.go  the commands and their flags
//	env.go                     loading .env
//	settings.go                what the config file adds to a command line, and what beats it
//	config_keys.go             the flags as that file's keys
//	inputs.go                  refusing values that an error would leak a secret from
//	session.go                 opening the database, with package run
//	databases.go, fleet.go     which databases of a fleet a run is for, and running on them
//	conninfo.go, password.go   connection strings, and what to do when one fails
//	targets.go                 the kinds of target, each of which has a file of its name
//	repair.go                  the flags that let shapedrop act on them
//	report.go, exit.go         how a run ended, and the exit code
//	next_command.go            printing a command that can be pasted
//
// A file such as check_output.go or exec_env.go holds one part of its command.
package commands

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/argv"
	"github.com/shapedrop/shapedrop/commands/internal/render"
)

// Run runs a command line, program name first, and returns its exit code. An
// empty version is taken from the build.
func Run(ctx context.Context, version string, args []string) int {
	app := newApp(version)
	arranged, err := readLine(app, args[1:], render.NewPrinter(app.Writer, app.ErrWriter, false).Progress)
	if err != nil {
		err = usage(err)
	} else {
		err = app.RunContext(ctx, append([]string{app.Name}, arranged...))
	}
	if err != nil && err.Error() != "" {
		fmt.Fprintln(render.InertWriter(os.Stderr), "shapedrop:", render.Lines(err.Error()))
	}
	return exitCode(err)
}

// readLine loads the file of variables and the config file, and returns args as app reads them.
func readLine(app *cli.App, args []string, warn func(string)) (_ []string, err error) {
	in := &invocation{warn: warn}
	app.Metadata = map[string]any{"invocation": in}
	if in.Line, err = argv.Arrange(app, args, os.Getenv); err != nil {
		return nil, err
	}
	name, err := in.path("env")
	if err != nil {
		return nil, err
	}
	if in.env, err = loadEnv(name, in.allowedFromBranch(), warn); err != nil {
		return nil, err
	}
	// The file may have set goose's variables, which decide how the line reads.
	if in.Line, err = argv.Arrange(app, args, os.Getenv); err != nil {
		return nil, err
	}
	if in.Command == nil || len(in.Values("help")) > 0 {
		prepareHelp(app)
	}
	if in.Command == nil {
		return in.Args, checkVariables(app.Command(append(in.Args, "")[0]))
	}
	line, err := in.configured(app)
	if err != nil {
		return nil, err
	}
	return line.Args, checkInputs(line, in.env)
}

func newApp(version string) *cli.App {
	if info, ok := debug.ReadBuildInfo(); ok {
		version = cmp.Or(version, info.Main.Version)
	}
	app := &cli.App{
		Name:      "shapedrop",
		Usage:     "migrate Postgres, and purge every replicated copy of what changed",
		UsageText: "shapedrop COMMAND [flags]\nshapedrop [flags] postgres DBSTRING COMMAND",
		Description: "Flags may stand anywhere, with one dash or two. --some-flag can also be set as SHAPEDROP_SOME_FLAG,\n" +
			"or as some-flag in shapedrop.yaml, which shapedrop init writes.\n" +
			"Exit codes: 0 done and confirmed, 1 failed, 2 bad usage,\n" +
			"3 migrated but a purge is unconfirmed, 4 check, doctor or verify found something.",
		Version: cmp.Or(version, "(devel)"),
		Commands: []*cli.Command{
			upCommand(),
			upByOneCommand(),
			upToCommand(),
			downCommand(),
			downToCommand(),
			redoCommand(),
			resetCommand(),
			execCommand(),

			statusCommand(),
			versionCommand(),
			createCommand(),
			fixCommand(),
			validateCommand(),

			confirmCommand(),
			tailCommand(),
			notifyCommand(),
			reconcileCommand(),
			markersCommand(),
			targetsCommand(),
			verifyCommand(),
			resyncCommand(),
			restreamCommand(),

			initCommand(),
			installCommand(),
			uninstallCommand(),
			checkCommand(),
			explainCommand(),
			doctorCommand(),
			demoCommand(),
			completionCommand(),
			configSchemaCommand(),
		},
		// -v is goose's "verbose", so the version has no short form.
		HideVersion: true,
		Flags:       []cli.Flag{&cli.BoolFlag{Name: "version", Usage: "print the version", DisableDefaultText: true}},
		Action: func(c *cli.Context) error {
			if c.Bool("version") {
				_, err := fmt.Fprintln(c.App.Writer, "shapedrop", c.App.Version)
				return err
			}
			c.App.Writer = c.App.ErrWriter
			_ = cli.ShowAppHelp(c)
			return exitWith(exitUsage)
		},
		// A comma is part of a URL, or of a list of columns.
		DisableSliceFlagSeparator: true,
		Writer:                    os.Stdout,
		ErrWriter:                 os.Stderr,
		ExitErrHandler:            func(*cli.Context, error) {},
	}
	addCommonFlags(app.Commands)
	for _, command := range app.Commands {
		command.HideHelpCommand = true
		command.OnUsageError = func(_ *cli.Context, err error, _ bool) error {
			return usagef("%v: see shapedrop %s --help", err, command.Name)
		}
	}
	return app
}

// The headings of the list of commands, which shows them in this order.
const (
	categoryMigrate = "1. Migrate, purge and confirm"
	categoryFiles   = "2. Migration files"
	categoryPurge   = "3. Markers and purges"
	categorySetUp   = "4. Set up and look ahead"
)
