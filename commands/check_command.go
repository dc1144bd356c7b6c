package commands

import (
	"context"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/commands/internal/child"
	"github.com/shapedrop/shapedrop/notify/check"
)

// A tool that found the real database would migrate it. So whatever in its environment
// could lead there leads to the scratch database instead, and an argument that could is refused.

const postgresScheme = `(?:jdbc:)?(?:postgres(?:ql)?|postgis|timescale(?:gis)?|pgx?\d?|p(?:g)?sql|ecto)(?:\+\w+)?://`

var (
	// namesDatabase finds a server or a database in a command line, unless a variable stands for it.
	namesDatabase = regexp.MustCompile(`\b` + postgresScheme + `[^$]|\b(dbname|host)\s*=\s*[^$\s"']|\s(-h|--host|--port)[= ]\s*[^$\s"']`)
	// leadsToDatabase matches a variable's value. Its submatch is the scheme of a URL.
	leadsToDatabase = regexp.MustCompile(`^(` + postgresScheme + `)|(?i:\b(?:dbname|database)\s*=)`)
	// namesPart matches a variable such as DB_HOST. Its submatch says which part of a URL that is.
	namesPart = regexp.MustCompile(`(?:^|_)(?:DB|DATABASE|POSTGRES(?:QL)?|PG|SQL|RDS)_?(HOST|PORT|USER|PASS|NAME|DATABASE|DB)(?:NAME|WORD|_NAME)?$`)
	// libpqVariable matches the others that libpq reads.
	libpqVariable = regexp.MustCompile(`^PG[A-Z]+$`)
)

// checkedCommand returns the migration tool that follows --.
func checkedCommand(args []string) (*check.Command, error) {
	if _, err := exec.LookPath(args[0]); err != nil {
		return nil, usagef("%v: check the command that follows --", err)
	}
	if namesDatabase.MatchString(strings.Join(args, " ")) {
		return nil, usagef(`the command names a database, which it would migrate: have it read the scratch database's URL ` +
			`when it runs, as in sh -c 'TOOL "$DATABASE_URL"'`)
	}
	return &check.Command{Name: filepath.Base(args[0]), Run: func(ctx context.Context, dir, address string, tls bool) error {
		command := exec.CommandContext(ctx, args[0], args[1:]...)
		child.KillWhole(command)
		// stdout is for the report.
		command.Dir, command.Stdout, command.Stderr = dir, os.Stderr, os.Stderr
		command.Env = scratchEnv(command.Environ(), address, tls)
		return command.Run()
	}}, nil
}

// scratchEnv points the variables at the scratch database. Were one unset instead, the tool
// might read it from .env for itself.
func scratchEnv(pairs []string, address string, tls bool) []string {
	parsed, _ := url.Parse(address)
	password, _ := parsed.User.Password()
	database := strings.TrimPrefix(parsed.Path, "/")
	parts := map[string]string{
		"HOST": parsed.Hostname(), "PORT": parsed.Port(), "USER": parsed.User.Username(), "PASS": password,
		"NAME": database, "DATABASE": database, "DB": database,
	}
	// Of two values, the last counts.
	env := []string{"PGSSLMODE=" + map[bool]string{false: "disable", true: "require"}[tls]}
	for _, pair := range slices.Concat(urlVariables, []string{"PGHOST", "PGPORT", "PGUSER", "PGPASSWORD", "PGDATABASE"}, pairs) {
		name, value, _ := strings.Cut(pair, "=")
		link, part := leadsToDatabase.FindStringSubmatch(value), namesPart.FindStringSubmatch(name)
		switch {
		case name == "SHADOW_DATABASE_URL", name == "PGHOSTADDR":
			value = ""
		case link != nil && link[1] != "":
			// The scheme may choose the tool's driver.
			value = link[1] + anyScheme.ReplaceAllString(address, "")
		case link != nil, slices.Contains(urlVariables, name):
			value = address
		case part != nil:
			value = parts[part[1]]
		case libpqVariable.MatchString(name), strings.HasPrefix(name, "SHAPEDROP_"):
			continue
		}
		env = append(env, name+"="+value)
	}
	return env
}
