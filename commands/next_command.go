package commands

import (
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/argv"
	"github.com/shapedrop/shapedrop/commands/internal/fleet"
	"github.com/shapedrop/shapedrop/notify/display"
)

// maxNamed is how many databases a printed command names. For more, it covers all of this run's.
const maxNamed = 5

// standInPrefix starts the name of a variable that stands for a secret which was typed out.
const standInPrefix = "SAME_"

// commandLine returns another command as it has to be typed to reach the same database and
// targets, with no secret in it. databases are those of the fleet that it is for.
func (in *invocation) commandLine(app *cli.App, name string, databases []string, more ...string) string {
	line := []string{app.Name, name}
	flags := slices.Concat(in.Flags, in.overriding)
	// It may be pasted in another terminal, which has the same secrets but not these.
	for _, flag := range []string{"config", "environment", "env", "databases-from", "shard"} {
		if value, source := in.value(flag); source != "" && len(in.Values(flag)) == 0 {
			flags = append(flags, argv.Flag{Name: flag, Value: value})
		}
	}
	if len(databases) > 0 && len(databases) <= maxNamed {
		flags = slices.DeleteFunc(flags, func(flag argv.Flag) bool { return flag.Name == "database" || flag.Name == "shard" })
		for _, database := range databases {
			flags = append(flags, argv.Flag{Name: "database", Value: database})
		}
	}
	hidden := map[string]int{}
	for _, flag := range flags {
		if flag.Name == "json" || !takes(app.Command(name), flag.Name) {
			continue
		}
		if shard, err := fleet.ParseShard(flag.Value, os.Getenv("JOB_COMPLETION_INDEX")); flag.Name == "shard" && err == nil {
			flag.Value = shard.String()
		}
		switch _, isSwitch := flagNamed(app.Command(name), flag.Name).(*cli.BoolFlag); {
		case isSwitch:
			line = append(line, flag.String())
		case flag.Value != "" && slices.Contains(secretFlags, flag.Name):
			line = append(line, "--"+flag.Name, in.withoutSecret(flag, hidden))
		default:
			line = append(line, "--"+flag.Name, display.Shell(flag.Value))
		}
	}
	for _, word := range more {
		line = append(line, display.Shell(word))
	}
	return strings.Join(line, " ")
}

// thenRun ends a message with a command line, so that it can be copied to the line's end.
func thenRun(line string) string {
	if strings.Contains(line, "${"+standInPrefix) {
		return "set each " + standInPrefix + " variable to what this run was given, then run " + line
	}
	return "then run " + line
}

var (
	shellVariable = regexp.MustCompile(`^[A-Za-z]\w*$`)
	itemName      = regexp.MustCompile(`^[\w.-]+=`)
)

// withoutSecret spells a flag's value for a shell: as the variable that holds it, as it is if
// it can hold no secret, or else as a variable that the shell will ask for.
func (in *invocation) withoutSecret(flag argv.Flag, hidden map[string]int) string {
	name := ""
	if slices.Contains(targetFlagNames(), "--"+flag.Name) && namedAddress.MatchString(flag.Value) {
		name = itemName.FindString(flag.Value)
	}
	value := flag.Value[len(name):]
	// Sorted, so that the same one is chosen each time.
	for _, pair := range slices.Sorted(slices.Values(os.Environ())) {
		variable, held, _ := strings.Cut(pair, "=")
		if _, inFile := in.env.set[variable]; held == value && !inFile && shellVariable.MatchString(variable) {
			return fmt.Sprintf(`%s"${%s:?}"`, name, variable)
		}
	}
	if isPlainURL(flag.Name, value, name != "") {
		return display.Shell(flag.Value)
	}
	variable := standInPrefix + strings.TrimPrefix(variables(flag.Name)[0], "SHAPEDROP_")
	if hidden[flag.Name]++; hidden[flag.Name] > 1 {
		variable += fmt.Sprint("_", hidden[flag.Name])
	}
	return fmt.Sprintf(`%s"${%s:?}"`, name, variable)
}

// isPlainURL reports whether a URL has only parts that shapedrop shows anyway.
func isPlainURL(flag, address string, named bool) bool {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" || parsed.Fragment != "" || len(splitAddresses(address)) > 1 {
		return false
	}
	if _, hasPassword := parsed.User.Password(); strings.HasPrefix(parsed.Scheme, "postgres") && flag != "password-command" {
		return !hasPassword && plainParameters.MatchString(parsed.RawQuery)
	}
	// A target is given a name where its path is a secret.
	return slices.Contains(targetFlagNames(), "--"+flag) && flag != "subscriber" && parsed.User == nil && parsed.RawQuery == "" && (!named || len(parsed.Path) <= 1)
}

var plainParameters = regexp.MustCompile(`^((sslmode|sslrootcert|connect_timeout|target_session_attrs|search_path|schema|host|port|user)=[\w./,%-]*(&|$))*$`)
