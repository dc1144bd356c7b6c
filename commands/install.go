package commands

import (
	"cmp"
	"context"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/sql"
)

func installCommand() *cli.Command {
	return &cli.Command{
		Name:     "install",
		Usage:    "create or upgrade shapedrop's schema; up does so by itself",
		Category: categorySetUp,
		Flags: append([]cli.Flag{
			dbFlag(),
			jsonFlag(),
			boolFlag("print", "print the SQL of a first install, and touch no database"),
			boolFlag("event-triggers", "also mark DDL from any client as it happens; needs a superuser"),
			stringFlag("owner", "the `ROLE` that will run shapedrop (default: the one that lets this role create it, or for a superuser the database's owner)"),
			subscriberFlags()[0],
			powerSyncFlags()[0],
			readerFlags()[0],
			tableFlag(),
			allTablesFlag(),
		}, ignoreFlags()...),
		Action: func(c *cli.Context) error {
			if !c.Bool("print") {
				return withDB(0, 0, runInstall)(c)
			}
			rules, err := ignoreRules(c)
			if err = cmp.Or(wantArgs(c, 0, 0), err); err != nil {
				return err
			}
			script := sql.Script(c.Bool("event-triggers"))
			if len(rules) > 0 {
				script += "\n" + sql.IgnoreScript(rules...) + ";\n"
			}
			_, err = fmt.Fprint(c.App.Writer, script)
			return err
		},
	}
}

func runInstall(ctx context.Context, s *session) error {
	changed, err := s.Install(ctx)
	if err != nil {
		return err
	}
	status, err := sql.Inspect(ctx, s.Pool)
	if err != nil {
		return err
	}
	state, extra := "installed", ""
	if !changed {
		state = "already installed:"
	}
	if status.EventTriggers {
		extra = ", with event triggers"
	}
	s.out.Line("%s schema shapedrop, version %d, for role %s%s", state, status.Version, status.Owner, extra)
	return s.out.JSON(map[string]any{
		"changed": changed, "version": status.Version, "owner": status.Owner, "event_triggers": status.EventTriggers,
	})
}
