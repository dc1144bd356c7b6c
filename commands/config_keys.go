package commands

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/config"
	"github.com/shapedrop/shapedrop/commands/internal/render"
)

const configFile = "shapedrop.yaml"

// configFiles are looked for in the working folder, in this order.
var configFiles = []string{configFile, "shapedrop.yml"}

func configFlags() []cli.Flag {
	return []cli.Flag{
		stringFlag("config", "read settings from `FILE`, or from none (default: shapedrop.yaml, if it is there)"),
		stringFlag("environment", "use the config file's section `NAME`, and be strict"),
	}
}

// unconfigured are the commands that read no config file.
var unconfigured = []string{"init", "config-schema", "explain", "demo", "completion"}

// refusals say why no file may set a flag. Nor may it set one that has no variable.
var refusals = map[string]string{
	"config":      "pass --config",
	"environment": "pass --environment, or set SHAPEDROP_ENVIRONMENT",
	"env":         "pass --env",
	"database":    "write db for one database, or databases for a fleet",
	"shard":       "every run would leave the other shards out, so pass --shard",
	"dry-run":     "every deploy would exit 0 with nothing done",
	"print":       "every install would exit 0 with nothing done",
	"report":      "a branch could have check overwrite any file, so pass --report",
}

var pathFlags = []string{"dir", "setup", "baseline", "databases-from"}

// configKeys makes a key of every flag. Where commands word one differently, the first counts.
func configKeys(app *cli.App) config.Keys {
	ofDatabase := []string{"db", "slot-db", "password-command"}
	for _, flag := range slices.Concat(kindFlags(true), publishFlags(), ignoreFlags()) {
		ofDatabase = append(ofDatabase, nameOf(flag))
	}
	keys := config.Keys{}
	for _, command := range app.Commands {
		for _, flag := range command.VisibleFlags() {
			name, documented := nameOf(flag), flag.(cli.DocGenerationFlag)
			if _, seen := keys[name]; seen || name == "help" {
				continue
			}
			key := config.Key{
				Kind: kindOf(flag), Usage: strings.ReplaceAll(documented.GetUsage(), "`", ""),
				Refusal: refusals[name], OfDatabase: slices.Contains(ofDatabase, name),
			}
			if key.Refusal == "" && len(documented.GetEnvVars()) == 0 {
				key.Refusal = "it deletes or waives something, so --" + name + " has to be typed"
			}
			keys[name] = key
		}
	}
	return keys
}

func kindOf(flag cli.Flag) config.Kind {
	switch flag.(type) {
	case *cli.BoolFlag:
		return config.Switch
	case *cli.IntFlag:
		return config.Number
	case *cli.DurationFlag:
		return config.Duration
	case *cli.StringSliceFlag:
		return config.List
	}
	if slices.Contains(pathFlags, nameOf(flag)) {
		return config.Path
	}
	return config.Text
}

func configSchemaCommand() *cli.Command {
	return &cli.Command{
		Name:     "config-schema",
		Usage:    "print the JSON Schema of shapedrop.yaml, for an editor",
		Category: categorySetUp,
		Action: func(c *cli.Context) error {
			if err := wantArgs(c, 0, 0); err != nil {
				return err
			}
			return render.NewPrinter(c.App.Writer, c.App.ErrWriter, true).JSON(config.Schema(configKeys(c.App)))
		},
	}
}
