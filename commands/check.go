package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify/check"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/tool"
)

func checkCommand() *cli.Command {
	return &cli.Command{
		Name:      "check",
		Usage:     "run pending migrations on a throwaway Postgres, and say what they would break",
		ArgsUsage: "[-- COMMAND [ARGUMENT...]]",
		Description: "It reads the folder of any tool that --tool names. For a tool whose migrations are code, put its command\n" +
			"after --. That is run with DATABASE_URL and the PG* variables set to the throwaway database.",
		Category: categorySetUp,
		Flags: append([]cli.Flag{
			dirFlag(),
			stringFlag("tool", "read the folder as tool `NAME` would: "+strings.Join(tool.Names(), ", ")+" (default: the one that it looks like)"),
			stringFlag("table", "the tool's history `TABLE`, if it is not the usual one", "GOOSE_TABLE"),
			stringFlag("db", "the real database, as a `URL`: optional, and only read", "GOOSE_DBSTRING", "DATABASE_URL"),
			listFlag("subscriber", "the `URL` of a native subscriber, which is only read"),
			electricVouchFlag(),
			stringFlag("since", "the migrations newer than `VERSION` are pending"),
			stringFlag("git-base", "the migrations added since git `REF` are pending"),
			boolFlag("down", "check the down halves of the pending migrations too"),
			stringFlag("baseline", "start from the pg_dump in `FILE`, not from the history"),
			stringFlag("setup", "run the SQL in `FILE` first, for roles and extensions"),
			stringFlag("scratch-db", "use a temporary database on the server at `URL`"),
			listFlag("var", "let ENVSUB or a placeholder read `NAME[=VALUE]`; it reads no other variable"),
			stringFlag("fail-on", "exit 4 from this `LEVEL` up: note, warning, error (the default) or never"),
			listFlag("rule", "report `RULE=LEVEL`, which is note, warning, error or off"),
			listFlag("ignore-schema", "report nothing about the tables of `SCHEMA`"),
			listFlag("ignore-table", "report nothing about `TABLE` in any schema, or SCHEMA.TABLE"),
			stringFlag("format", "print as `FORMAT`: text, json, sarif, github, gitlab or markdown"),
			listFlag("report", "also write `FORMAT=FILE`"),
			jsonFlag(),
			verboseFlag("list every note"),
			durationFlag("timeout", 10*time.Minute, "how long the check may take"),
		}, publishFlags()...),
		Action: runCheck,
	}
}

func runCheck(c *cli.Context) error {
	threshold, err := finding.ParseSeverity(cmp.Or(c.String("fail-on"), "error"))
	if err != nil {
		return usagef("--fail-on: %w", err)
	}
	write, err := checkOutputs(c)
	if err != nil {
		return err
	}
	options, err := checkOptions(c)
	if err != nil {
		return err
	}
	ctx := c.Context
	if timeout := c.Duration("timeout"); timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}

	report, err := check.Run(ctx, options)
	switch {
	case errors.Is(err, check.ErrSameCluster), errors.Is(err, check.ErrNoSuchVersion):
		return usage(err)
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("the check did not finish in %s: raise --timeout, or skip the history with --baseline", c.Duration("timeout"))
	case err != nil && ctx.Err() != nil:
		return errors.New("interrupted")
	case err != nil:
		return explainConnection(err)
	}
	if err := write(report); err != nil {
		return err
	}
	if report.Fails(threshold) {
		return exitWith(exitFound)
	}
	return nil
}

func checkOptions(c *cli.Context) (options check.Options, err error) {
	out := newPrinter(c)
	given := func(flag string) bool { return len(words(c, flag)) > 0 }
	options = check.Options{
		Dir: c.String("dir"), Since: c.String("since"), GitBase: c.String("git-base"), Down: c.Bool("down"),
		Setup: c.String("setup"), Baseline: c.String("baseline"), Progress: out.Progress,
		ElectricVouched: words(c, "electric-vouch"),
		Zero:            given("zero"), PowerSync: given("powersync"), OtherReaders: given("reader"),
	}
	if options.Since != "" && options.GitBase != "" {
		return options, usagef("--since and --git-base both say what is pending: pass one")
	}
	if options.Policy, err = checkPolicy(c); err != nil {
		return options, err
	}
	if c.Args().Present() {
		for _, flag := range []string{"since", "down", "tool", "publish", "publish-insert-only"} {
			if c.IsSet(flag) {
				return options, usagef("--%s is for a folder of migrations, and a command decides that for itself: leave one of them out", flag)
			}
		}
		if options.Command, err = checkedCommand(c.Args().Slice()); err != nil {
			return options, err
		}
	}
	if options.Publish, err = publishOptions(c, out); err != nil {
		return options, err
	}

	connection := func(flag, address string) *pgx.ConnConfig {
		if address == "" {
			return nil
		}
		// The tool's own DATABASE_URL may name its driver in the scheme.
		if options.Command != nil {
			address = anyScheme.ReplaceAllString(address, "postgres://")
		}
		config, parseErr := parseDB(flag, address)
		if err = cmp.Or(err, parseErr); parseErr != nil {
			return nil
		}
		return config.ConnConfig
	}
	// PG* variables fill a URL in, but alone they name no database: in CI they
	// may well be meant for the test suite.
	options.DB, options.ScratchDB = connection("--db", c.String("db")), connection("--scratch-db", c.String("scratch-db"))
	withPasswordCommand(c, options.DB)
	for _, a := range addresses(c, "subscriber") {
		if config := connection("--subscriber", a.url); config != nil {
			where := net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))) + "/" + config.Database
			options.Subscribers = append(options.Subscribers, check.Subscriber{Name: cmp.Or(a.name, where), Config: config})
		}
	}
	if err == nil {
		options.Source, err = checkSource(c)
	}
	return options, err
}

func checkPolicy(c *cli.Context) (check.Policy, error) {
	rules, err := ignoreRules(c)
	if err != nil {
		return check.Policy{}, err
	}
	policy := check.Policy{Levels: map[finding.Rule]finding.Severity{}, Ignore: rules}
	for _, setting := range words(c, "rule") {
		name, text, _ := strings.Cut(setting, "=")
		rule := finding.Rule(name)
		level, err := finding.ParseSeverity(strings.Replace(text, "off", string(finding.Never), 1))
		switch _, exists := rule.About(); {
		case !exists:
			return policy, fmt.Errorf("--rule: %w", errNoSuchRule(name))
		case rule.Unchecked():
			return policy, usagef("--rule: %s has no other level, since it means that a migration was not checked", rule)
		case err != nil:
			return policy, usagef("--rule: write %s=LEVEL, with note, warning, error or off", rule)
		}
		policy.Levels[rule] = level
	}
	return policy, nil
}

var variableName = regexp.MustCompile(`^[A-Z][A-Z0-9_]*$`)

// checkSource returns the tool that --tool names, or else the one whose folder --dir is.
func checkSource(c *cli.Context) (tool.Source, error) {
	options := tool.Options{Table: c.String("table"), Vars: map[string]string{}}
	for i, pair := range c.StringSlice("var") {
		name, value, given := strings.Cut(pair, "=")
		if !given {
			value, given = os.LookupEnv(name)
		}
		if !given || strings.ContainsAny(value, "\r\n") {
			// A word that does not look like a name may be a secret given without NAME=, so it is not quoted.
			return nil, usagef("--var %s needs a value of one line: set the variable, or write NAME=VALUE",
				cmp.Or(variableName.FindString(name), fmt.Sprint("number ", i+1)))
		}
		options.Vars[name] = value
	}
	if c.Args().Present() {
		return tool.Program(options), nil
	}
	folder, err := migrationDir(c)
	if err != nil {
		return nil, err
	}
	folder = tool.Limited(folder)
	if name := c.String("tool"); name != "" {
		source, err := tool.Named(name, folder, options)
		if err != nil {
			return nil, usagef("--tool: %w", err)
		}
		return source, nil
	}
	source, err := tool.Detect(folder, c.String("dir"), options)
	if err != nil {
		return nil, fmt.Errorf("in %s: %w", c.String("dir"), err)
	}
	return source, nil
}
