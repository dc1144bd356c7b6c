package check

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mfridman/interpolate"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/goosefile"
	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
	"github.com/shapedrop/shapedrop/notify/migrate"
)

// migration is one goose file.
type migration struct {
	*source
	name    string
	version int64
}

func readMigrations(ctx context.Context, dir string) ([]*migration, error) {
	files, err := migrate.Files(ctx, os.DirFS(dir))
	if err != nil {
		return nil, err
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("there are no migrations in %s: pass their folder as --dir", dir)
	}
	migrations := make([]*migration, len(files))
	for i, file := range files {
		text, err := readSource(filepath.Join(dir, file.Name))
		if err != nil {
			return nil, err
		}
		if strings.Contains(text.text, "\x00") {
			return nil, fmt.Errorf("%s holds a NUL byte: save it as UTF-8", text.path)
		}
		migrations[i] = &migration{source: text, name: file.Name, version: file.Version}
	}
	return migrations, nil
}

func (m *migration) isGo() bool { return strings.HasSuffix(m.name, ".go") }

// annotation returns the goose annotation on a line, in lower case, or "". Like
// goose, it goes by the line alone, even within a string.
func annotation(line string) string {
	if !strings.HasPrefix(strings.TrimSpace(line), "--") || !strings.Contains(line, "+goose") {
		return ""
	}
	word := strings.TrimSpace(strings.Replace(strings.ReplaceAll(line, "--", ""), "+goose", "", 1))
	// goose folds case by Unicode's rules, under which a long s is an s.
	return strings.ToLower(strings.ToUpper(word))
}

// up returns the text before the Down annotation, line for line. A block's last
// statement needs no semicolon, so its end becomes one.
func (m *migration) up() string {
	var b strings.Builder
	for _, line := range m.lines {
		switch annotation(line) {
		case "down":
			return b.String()
		case "statementend":
			line = ";"
		}
		b.WriteString(strings.TrimSuffix(line, "\r") + "\n")
	}
	return b.String()
}

func (m *migration) statements() []sqltext.Statement { return sqltext.NewScanner(m.up()).All() }

// effect is equal for two texts of a migration that do the same going up.
func (m *migration) effect() []string {
	if m.isGo() {
		return strings.Fields(m.text)
	}
	var effect []string
	if slices.ContainsFunc(m.lines, func(line string) bool { return annotation(line) == "no transaction" }) {
		effect = append(effect, "no transaction")
	}
	for _, statement := range m.statements() {
		for _, token := range statement.Tokens {
			effect = append(effect, fmt.Sprint(token.Kind, token.Text))
		}
		effect = append(effect, ";")
	}
	return effect
}

// lineAfter returns the line that is n lines into a statement that starts at
// first. goose takes annotations out of a statement, so they do not count.
func (m *migration) lineAfter(first, n int) int {
	line := first
	for ; n > 0 && line < len(m.lines); line++ {
		if annotation(m.lines[line]) == "" {
			n--
		}
	}
	return line
}

// substitute does goose's ENVSUB from vars alone, and turns it off for goose,
// which would hand the file any credential in our environment. The findings are
// the variables that the file had to do without.
func (m *migration) substitute(vars map[string]string) (string, []finding.Finding) {
	var withheld []finding.Finding
	lines := slices.Clone(m.lines)
	on, down := false, false
	for i, line := range lines {
		switch annotation(line) {
		case "envsub on":
			on, lines[i] = true, "-- +goose ENVSUB OFF"
		case "envsub off":
			on = false
		case "down":
			down = true
		}
		if !on || down || strings.HasPrefix(strings.TrimSpace(line), "--") {
			continue
		}
		names, _ := interpolate.Variables(line)
		for _, name := range names {
			if _, given := vars[name]; !given {
				withheld = append(withheld, m.at(i+1, finding.New(finding.VariableWithheld, "%s is not passed to the migration", name)))
			}
		}
		// A line that cannot be expanded stays as it is, for the server to judge.
		// So does one that would expand to an annotation, such as ENVSUB ON.
		if expanded, err := interpolate.Expand(line, interpolate.NewMapEnv(vars)); err == nil && annotation(expanded) == "" {
			lines[i] = expanded
		}
	}
	return strings.Join(lines, "\n"), withheld
}

// conceal puts a variable's name where a message quotes its value.
func (a *analysis) conceal(message string) string {
	var redactor goosefile.Redactor
	for _, m := range a.migrations {
		redactor.Add(m.lines)
	}
	return redactor.Redact(message, func(name string) string { return a.Vars[name] })
}
