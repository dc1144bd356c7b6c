package commands

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/shapedrop/shapedrop/commands/internal/render"
	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/run"
	"github.com/shapedrop/shapedrop/notify/stream"
	"github.com/shapedrop/shapedrop/sql"
)

// session is what a command that uses the database works with.
type session struct {
	*run.Database
	flags *cli.Context
	out   *render.Printer
	// config is --db, with the role's settings. direct bypasses any pooler.
	config, direct *pgx.ConnConfig
	sessionOptions
	// summary is how the work ended, in a few words, for a fleet's closing table.
	summary string
	// patience ends when a fleet gives up on the database. A signal does not end it.
	patience context.Context
}

// sessionOptions is where a database stands in its fleet. It is zero outside one.
type sessionOptions struct {
	name string
	// inFleet says that others are being worked on at the same time.
	inFleet, fleetHasTargets, noSlot bool
}

// action is a command's work. Progress reported on ctx goes to stderr.
type action func(ctx context.Context, s *session) error

// withDB makes an action of work that takes between least and most arguments, and needs
// the database. In a fleet, it is done on each.
func withDB(least, most int, work action) cli.ActionFunc {
	return func(c *cli.Context) error {
		if err := wantArgs(c, least, most); err != nil {
			return err
		}
		var options sessionOptions
		switch all, isFleet, err := members(c); {
		case err != nil:
			return err
		case !isFleet:
		case slices.Contains(fleetCommands, c.Command.Name):
			return runFleet(c, all, work)
		case len(all) != 1 || !c.IsSet("database"):
			return usagef("%s works on one database of a fleet at a time: choose it with --database NAME", c.Command.Name)
		default:
			c, options.name = all[0].flags(c, c.App.Writer, c.App.ErrWriter), all[0].name
		}
		s, err := newSession(c, options)
		if err != nil {
			return err
		}
		defer s.Close()
		return s.run(c.Context, work)
	}
}

func (s *session) run(ctx context.Context, work action) error {
	return explainConnection(work(notify.WithProgress(ctx, s.out.Progress), s))
}

// newSession reads the flags. It connects to nothing yet, so that bad usage is
// reported as such whatever state the database is in.
func newSession(c *cli.Context, place sessionOptions) (*session, error) {
	s := &session{flags: c, out: newPrinter(c), sessionOptions: place, patience: context.Background()}
	if c.String("db") == "" && !slices.ContainsFunc([]string{"PGHOST", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE"},
		func(name string) bool { return os.Getenv(name) != "" }) {
		if in := invocationOf(c); in.environment == "" && len(in.environments) > 0 {
			return nil, usagef("no database is named: pass --db URL, or choose an --environment, of %s", strings.Join(in.environments, ", "))
		}
		return nil, usagef("no database is named: pass --db URL, or set DATABASE_URL")
	}
	config, err := parseDB("--db", c.String("db"))
	if err != nil {
		return nil, err
	}
	s.config, s.direct = config.ConnConfig, config.ConnConfig
	withPasswordCommand(c, s.config)
	if address := c.String("slot-db"); address != "" {
		direct, err := parseDB("--slot-db", address)
		if err != nil {
			return nil, err
		}
		s.direct = direct.ConnConfig
		withPasswordCommand(c, s.direct)
	}
	options := run.Options{
		Name: s.name, Targets: s.openTargets, FromNow: c.Bool("from-now"), ConfirmTimeout: c.Duration("confirm-timeout"),
		Strict: c.Bool("strict"), Preflight: c.Bool("strict") && !c.Bool("no-preflight"),
		SlotConfig: s.direct, Slot: s.slotOptions(),
		Install: sql.InstallOptions{AllTables: c.Bool("allow-all-tables"), Owner: c.String("owner"), EventTriggers: c.Bool("event-triggers")},
	}
	if options.Ignore, err = ignoreRules(c); err != nil {
		return nil, err
	}
	if options.Publish, err = publishOptions(s.flags, s.out); err != nil {
		return nil, err
	}
	if s.Database, err = run.Open(s.config, options); err != nil {
		return nil, usage(err)
	}
	return s, nil
}

func (s *session) slotOptions() stream.Options {
	return stream.Options{OpenTimeout: s.flags.Duration("slot-timeout"), NoSlot: s.noSlot}
}

// commandLine returns another command, as it has to be typed for this session's database.
func (s *session) commandLine(name string, more ...string) string {
	return invocationOf(s.flags).commandLine(s.flags.App, name, slices.DeleteFunc([]string{s.name}, func(name string) bool { return name == "" }), more...)
}

func newPrinter(c *cli.Context) *render.Printer {
	return render.NewPrinter(c.App.Writer, c.App.ErrWriter, c.Bool("json")).Colored(wantsColor(c))
}

// wantsColor reports whether stdout is a terminal whose user has not turned colour off.
func wantsColor(c *cli.Context) bool {
	return term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("TERM") != "dumb" && os.Getenv("NO_COLOR") == "" && !c.Bool("no-color")
}
