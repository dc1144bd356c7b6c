package commands

import (
	"cmp"
	"context"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/shapedrop/shapedrop/notify/check"
)

// namesDatabase finds a connection string anywhere in an argument.
var namesDatabase = regexp.MustCompile(`(postgres(ql)?(\+\w+)?|ecto)://[^$]|\b(dbname|host)\s*=\s*[^$\s]`)

// checkedCommand returns the migration tool that follows --.
func checkedCommand(args []string) (*check.Command, error) {
	if _, err := exec.LookPath(args[0]); err != nil {
		return nil, usagef("%v: check the command that follows --, or pass a folder as --dir", err)
	}
	// The shell has put the real database there, most likely.
	if slices.ContainsFunc(args, namesDatabase.MatchString) {
		return nil, usagef(`the command names a database, which it would migrate: have it read the scratch database's URL ` +
			`when it runs, as in sh -c 'TOOL "$DATABASE_URL"'`)
	}
	return &check.Command{Name: filepath.Base(args[0]), Run: func(ctx context.Context, dir, address string, tls bool) error {
		command := exec.CommandContext(ctx, args[0], args[1:]...)
		command.Dir, command.WaitDelay = dir, time.Second
		// stdout is for the report.
		command.Stdout, command.Stderr = os.Stderr, os.Stderr
		command.Env = scratchEnv(command.Environ(), address, tls)
		return command.Run()
	}}, nil
}

// scratchEnv points every variable that could lead to a database at the scratch one. Were
// one unset instead, the tool might read it from .env for itself.
func scratchEnv(pairs []string, address string, tls bool) (env []string) {
	parsed, _ := url.Parse(address)
	password, _ := parsed.User.Password()
	for _, pair := range pairs {
		switch name, value, _ := strings.Cut(pair, "="); {
		case strings.HasPrefix(name, "PG"), strings.HasPrefix(name, "SHAPEDROP_"):
		case name == "SHADOW_DATABASE_URL":
			env = append(env, name+"=")
		case postgresURL.MatchString(value) || slices.Contains(urlVariables, name):
			// The scheme may choose the tool's driver.
			scheme := cmp.Or(anyScheme.FindString(postgresURL.FindString(value)), anyScheme.FindString(address))
			env = append(env, name+"="+scheme+anyScheme.ReplaceAllString(address, ""))
		default:
			env = append(env, pair)
		}
	}
	defaults := []string{
		"PGHOST=" + parsed.Hostname(), "PGPORT=" + parsed.Port(), "PGDATABASE=" + strings.TrimPrefix(parsed.Path, "/"),
		"PGUSER=" + parsed.User.Username(), "PGPASSWORD=" + password, "PGSSLMODE=" + map[bool]string{false: "disable", true: "require"}[tls],
	}
	for _, name := range urlVariables {
		defaults = append(defaults, name+"="+address)
	}
	// Of two values, the last counts.
	return append(defaults, env...)
}
