package commands

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// flagGroups are the headings of a command's flags. A flag is under the first whose
// pattern it matches, and one that matches none is the command's own, and comes first.
var flagGroups = []struct{ heading, pattern string }{
	{"Database", `db|slot-.*|password-command|allow-all-tables`},
	{"Migrations", `dir|table|allow-missing|no-versioning|timeout|lock-.*`},
	{"Targets", `electric|webhook|subscriber|reader|zero|powersync|confirm-timeout|from-now|strict|no-preflight`},
	{"Electric", `electric-.*|shape|require`},
	{"Webhooks", `webhook-.*`},
	{"Zero and other readers", `zero-.*|reader-.*`},
	{"Repairs", `repair|allow-drop|allow-reload|accept-limits|max-pause|max-lag`},
	{"Publications", `publish.*`},
	{"Ignored tables", `ignore-.*`},
	{"Scratch database", `scratch-db|setup|baseline|var`},
	{"Fleets", `databases-from|database.*|shard|parallel|canary|max-failures`},
	{"Settings and output", `config|environment|env|json|format|report|verbose|no-color|log-format`},
}

// examples come before a command's flags. A test has each of them read.
var examples = map[string][]string{
	"up": {
		"up --environment production",
		"up --environment production --dry-run",
		`up --db "$DATABASE_URL" --dir migrations --webhook cache=https://cache.internal/purge`,
		"up --databases-from tenants.txt --canary 2 --parallel 16",
	},
	"up-to":     {"up-to 42 --environment production"},
	"down":      {"down --environment staging --dry-run"},
	"exec":      {"exec --environment production -- npx prisma migrate deploy"},
	"status":    {"status --environment production --fail-on-pending"},
	"create":    {"create add_orders sql"},
	"confirm":   {"confirm --environment production", "confirm --environment production --repair --confirm-timeout 30m"},
	"tail":      {"tail --environment production --listen :9187 --log-format json"},
	"notify":    {`notify orders --environment production --reason "restored from a backup"`},
	"markers":   {"markers --environment production --owed", "markers orders --last 20", "markers --prune 720h"},
	"targets":   {"targets --environment production"},
	"verify":    {"verify orders --environment production"},
	"resync":    {`resync orders --subscriber "$REPLICA_URL" --dry-run`},
	"restream":  {"restream orders --dry-run", "restream orders customers --max-lag 256MB"},
	"check":     {"check --git-base origin/main", "check -- npx knex migrate:latest"},
	"doctor":    {"doctor --environment production --fail-on warning"},
	"reconcile": {"reconcile --environment production"},
}

// prepareHelp gives each command its page. It is left undone where no help is asked for.
func prepareHelp(app *cli.App) {
	patterns := make([]*regexp.Regexp, len(flagGroups))
	for i, group := range flagGroups {
		patterns[i] = regexp.MustCompile(`^(` + group.pattern + `)$`)
	}
	for _, command := range app.Commands {
		sections := make([][]string, 1+len(flagGroups))
		for _, flag := range command.VisibleFlags() {
			i := 1 + slices.IndexFunc(patterns, func(pattern *regexp.Regexp) bool { return pattern.MatchString(nameOf(flag)) })
			sections[i] = append(sections[i], flagHelp(flag))
		}
		var page strings.Builder
		section := func(heading string, lines []string) {
			if len(lines) > 0 && lines[0] != "" {
				fmt.Fprintf(&page, "\n%s:\n   %s\n", strings.ToUpper(heading), strings.Join(lines, "\n   "))
			}
		}
		section("Name", []string{"shapedrop " + command.Name + " - " + command.Usage})
		section("Usage", []string{strings.TrimSpace("shapedrop " + command.Name + " [flags] " + command.ArgsUsage)})
		section("Description", strings.Split(command.Description, "\n"))
		var lines []string
		for _, example := range examples[command.Name] {
			lines = append(lines, "shapedrop "+example)
		}
		section("Examples", lines)
		section("Options", sections[0])
		for i, group := range flagGroups {
			section(group.heading, sections[1+i])
		}
		// The library takes a template, and aligns what it prints at the tabs.
		command.CustomHelpTemplate = fmt.Sprintf("{{%q}}", page.String()[1:])
	}
}

var placeholder = regexp.MustCompile("`([^`]*)`")

// flagHelp is a flag's entry in --help. urfave/cli's own spells a repeatable
// flag twice, which pushes every description off the screen.
func flagHelp(flag cli.Flag) string {
	documented := flag.(cli.DocGenerationFlag)
	var (
		value string
		notes []string
	)
	switch flag.(type) {
	case *cli.DurationFlag:
		value = " DURATION"
	case *cli.IntFlag:
		value = " N"
	case *cli.StringSliceFlag:
		notes = append(notes, "repeatable")
	}
	usage := documented.GetUsage()
	if named := placeholder.FindStringSubmatch(usage); named != nil {
		value, usage = " "+named[1], strings.Replace(usage, named[0], named[1], 1)
	}
	if text := documented.GetDefaultText(); documented.TakesValue() && text != "" {
		notes = append(notes, "default: "+text)
	}
	// Its own variable goes without saying.
	if variables := documented.GetEnvVars(); len(variables) > 1 {
		notes = append(notes, "or $"+strings.Join(variables[1:], ", $"))
	}
	if len(notes) > 0 {
		usage += " (" + strings.Join(notes, "; ") + ")"
	}

	names := slices.Clone(flag.Names())
	for i, name := range names {
		names[i] = strings.Repeat("-", min(len(name), 2)) + name
	}
	return fmt.Sprintf("%s%s\t%s", strings.Join(names, ", "), value, usage)
}
