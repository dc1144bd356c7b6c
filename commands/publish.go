package commands

import (
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/render"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/publish"
)

func publishFlags() []cli.Flag {
	return []cli.Flag{
		stringFlag("publish", "keep new tables that have a key in publication `NAME`"),
		stringFlag("publish-insert-only", "keep those that have none in publication `NAME`"),
		listFlag("publish-schema", "keep up only the tables of `SCHEMA`"),
		listFlag("publish-exclude-schema", "never keep up the tables of `SCHEMA`"),
	}
}

// addUpkeep has each migration keep the publications up, if any is named.
func addUpkeep(s *session) error {
	options := publish.Options{
		Publication:    s.flags.String("publish"),
		InsertOnly:     s.flags.String("publish-insert-only"),
		Schemas:        s.flags.StringSlice("publish-schema"),
		ExcludeSchemas: s.flags.StringSlice("publish-exclude-schema"),
		Report:         func(change publish.Change) { s.out.Progress(render.Text(describeUpkeep(change))) },
	}
	if options.Publication == "" && options.InsertOnly == "" {
		if len(options.Schemas)+len(options.ExcludeSchemas) > 0 {
			return usagef("--publish-schema and --publish-exclude-schema need --publish or --publish-insert-only")
		}
		return nil
	}
	hook, err := publish.Hook(options)
	if err != nil {
		return usage(err)
	}
	s.hooks = append(s.hooks, hook)
	return nil
}

func describeUpkeep(change publish.Change) string {
	from, to := display.Name(change.From), display.Name(change.To)
	done := "not published"
	switch {
	case change.From != "" && change.To != "":
		done = "moved from publication " + from + " to " + to
	case change.From != "":
		done = "taken out of publication " + from
	case change.To != "":
		done = "added to publication " + to
	}
	return fmt.Sprintf("%s %s: %s", change.Table, change.Reason, done)
}
