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

// publishOptions returns nil if no publication is named.
func publishOptions(c *cli.Context, out *render.Printer) (*publish.Options, error) {
	options := &publish.Options{
		Publication:    c.String("publish"),
		InsertOnly:     c.String("publish-insert-only"),
		Schemas:        c.StringSlice("publish-schema"),
		ExcludeSchemas: c.StringSlice("publish-exclude-schema"),
		Report:         func(change publish.Change) { out.Progress(render.Text(describeUpkeep(change))) },
	}
	switch {
	case options.Publication != "" || options.InsertOnly != "":
		return options, nil
	case len(options.Schemas)+len(options.ExcludeSchemas) > 0:
		return nil, usagef("--publish-schema and --publish-exclude-schema need --publish or --publish-insert-only")
	}
	return nil, nil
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
