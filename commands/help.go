package commands

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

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
