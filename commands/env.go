package commands

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/joho/godotenv"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// envFile is what a file of variables added to the environment.
type envFile struct {
	name string
	// set holds the variables that came from it. The value is a variable that the
	// line refers to and that is unset or empty, if there is one.
	set map[string]string
}

// loadEnv reads a file of variables as goose does. Those already set win.
func loadEnv(name string, warn func(string)) (envFile, error) {
	file := envFile{name: cmp.Or(name, ".env"), set: map[string]string{}}
	// A pipeline passes a variable that it has no value for as an empty one,
	// which must not hide a default, the next variable in line, or --env's file.
	defer unsetEmpty()
	switch name {
	case "none":
	case "":
		// Nobody asked for this one, and it may be meant for another program.
		if data, err := os.ReadFile(file.name); err == nil && !file.load(data) {
			warn(".env is ignored: it is not a list of NAME=value lines")
		}
	default:
		unsetEmpty()
		data, err := os.ReadFile(name)
		if err != nil {
			return file, fmt.Errorf("--env: %w", err)
		} else if !file.load(data) {
			return file, fmt.Errorf("--env: %s is not a list of NAME=value lines: look for an unclosed quote", name)
		}
		// checkInputs sees to the variables that are read as flags.
		for variable, missing := range file.set {
			if missing != "" && strings.HasPrefix(variable, "PG") {
				warn(fmt.Sprintf("%s: %s refers to a variable that is unset or empty", name, variable))
			}
		}
	}
	return file, nil
}

func unsetEmpty() {
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		if value == "" && (strings.HasPrefix(name, "SHAPEDROP_") || strings.HasPrefix(name, "GOOSE_")) {
			_ = os.Unsetenv(name)
		}
	}
}

// godotenv expands only the names that the file has defined. So each name that
// the file mentions is first defined as a stand-in, which is replaced afterwards.
// godotenv leaves the :-default} of ${NAME:-default} behind the stand-in.
var (
	reference = regexp.MustCompile(`\$\{?([A-Z0-9_]+)`)
	standIn   = regexp.MustCompile(`\x00(\w+)\x00(:-([^}]*)\})?`)
)

// load returns no error, since the parser's quotes the file, secrets and all.
func (f envFile) load(data []byte) (ok bool) {
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return false
	}
	defined, err := godotenv.Unmarshal(text)
	if err != nil {
		return false
	}
	var standIns strings.Builder
	for _, match := range reference.FindAllStringSubmatch(text, -1) {
		fmt.Fprintf(&standIns, "%s='\x00%[1]s\x00'\n", match[1])
	}
	values, err := godotenv.Unmarshal(standIns.String() + text)
	if err != nil {
		return false
	}
	for name := range defined {
		if _, set := os.LookupEnv(name); !set {
			values[name], f.set[name] = expand(values[name])
		}
	}
	for name := range f.set {
		_ = os.Setenv(name, values[name])
	}
	return true
}

// expand replaces the stand-ins in a value, and names one that has nothing to give.
func expand(value string) (expanded, missing string) {
	expanded = standIn.ReplaceAllStringFunc(value, func(match string) string {
		parts := standIn.FindStringSubmatch(match)
		value, hasDefault := os.Getenv(parts[1]), parts[2] != ""
		if value == "" && !hasDefault {
			missing = parts[1]
		}
		return cmp.Or(value, parts[3])
	})
	return expanded, missing
}
