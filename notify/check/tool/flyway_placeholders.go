package tool

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
)

// Flyway replaces these wherever they are, in strings and comments too.
var flywayPlaceholder = regexp.MustCompile(`\$\{([^{}\n]+)\}`)

// given returns the name in Vars of a placeholder. Flyway ignores case.
func (f flyway) given(name string) (string, bool) {
	for _, given := range slices.Sorted(maps.Keys(f.Vars)) {
		if strings.EqualFold(given, name) {
			return given, true
		}
	}
	return "", false
}

// lookup returns a placeholder's value in a file. One that has none stays as it is
// written, which does no harm in a project that has turned placeholders off.
func (f flyway) lookup(name, file string) string {
	if given, ok := f.given(name); ok {
		return f.Vars[given]
	}
	schema, table := f.table().parts()
	switch strings.ToLower(name) {
	case "flyway:defaultschema":
		return cmp.Or(schema, "public")
	case "flyway:table":
		return table
	case "flyway:filename":
		return path.Base(file)
	case "flyway:timestamp":
		return time.Now().Format(time.DateTime)
	case "flyway:user", "flyway:database":
		// The names on the throwaway server.
		return "postgres"
	case "flyway:environment":
		return "default"
	case "flyway:workingdirectory":
		return "."
	}
	return "${" + name + "}"
}

func (f flyway) expand(text, file string) string {
	return replacePlaceholders(text, func(name string) string { return f.lookup(name, file) })
}

func replacePlaceholders(text string, value func(name string) string) string {
	return flywayPlaceholder.ReplaceAllStringFunc(text, func(written string) string { return value(written[2 : len(written)-1]) })
}

// substitute works on each batch, so that a value of several lines moves no other batch.
func (f flyway) substitute(s *Script) {
	for i, batch := range s.Batches {
		s.Batches[i].SQL, s.Batches[i].Rows = f.expand(batch.SQL, s.Name), f.expand(batch.Rows, s.Name)
	}
	s.Unset = map[int][]string{}
	for i, line := range strings.Split(s.SQL, "\n") {
		for _, parts := range flywayPlaceholder.FindAllStringSubmatch(line, -1) {
			if f.lookup(parts[1], s.Name) == parts[0] {
				s.Unset[i+1] = append(s.Unset[i+1], parts[1])
			}
		}
	}
}

// Redact implements Redactor with the one for goose's variables. A placeholder's name
// may have characters that a variable's cannot, so each goes by a number meanwhile.
func (f flyway) Redact(message string, migrations []Migration) string {
	values := map[string]string{}
	var names []string
	numbered := func(name string) string {
		given, ok := f.given(name)
		if !ok {
			return ""
		}
		number := "_" + strconv.Itoa(len(values))
		values[number], names = f.Vars[given], append(names, "${"+number+"}", "${"+name+"}")
		return "${" + number + "}"
	}
	lines := goosefile.File{"-- +goose " + string(goosefile.EnvsubOn)}
	for _, m := range migrations {
		lines = append(lines, goosefile.Split(replacePlaceholders(m.Up.Text, numbered))...)
	}
	// Callbacks and undo files read placeholders too.
	for _, name := range slices.Sorted(maps.Keys(f.Vars)) {
		if !strings.HasPrefix(name, "flyway:") {
			lines = append(lines, numbered(name))
		}
	}
	var redactor goosefile.Redactor
	redactor.Add(lines)
	return strings.NewReplacer(names...).Replace(redactor.Redact(message, func(number string) string { return values[number] }))
}
