// Package completion writes shell completion scripts that list the commands and
// flags. urfave/cli's own scripts call the program on every Tab, and after a
// "--" that call runs the command being typed.
package completion

import (
	"embed"
	"fmt"
	"io"
	"strings"
	"text/template"

	"github.com/urfave/cli/v2"
)

//go:embed *.tmpl
var templates embed.FS

// Shells lists those that Write knows.
func Shells() []string { return []string{"bash", "zsh", "fish"} }

type command struct {
	Name, Usage string
	Flags       []flag
}

type flag struct {
	// Word is the flag as typed, with its dashes.
	Word, Usage string
	TakesValue  bool
}

// Write writes the script for one of Shells.
func Write(w io.Writer, shell string, app *cli.App) error {
	data := struct {
		Flags    []flag
		Commands []command
		// Valued holds the flags whose next word is no command.
		Valued string
	}{Flags: describe(app.VisibleFlags())}
	for _, c := range app.VisibleCommands() {
		data.Commands = append(data.Commands, command{Name: c.Name, Usage: c.Usage, Flags: describe(c.VisibleFlags())})
	}
	for _, c := range append([]command{{Flags: data.Flags}}, data.Commands...) {
		for _, f := range c.Flags {
			if f.TakesValue && !strings.Contains(data.Valued+" ", " "+f.Word+" ") {
				data.Valued += " " + f.Word
			}
		}
	}
	script, err := template.New(shell+".tmpl").Funcs(template.FuncMap{
		"sh":   func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" },
		"fish": func(text string) string { return "'" + strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(text) + "'" },
	}).ParseFS(templates, shell+".tmpl")
	if err != nil {
		return fmt.Errorf("completion for %s: %w", shell, err)
	}
	return script.Execute(w, data)
}

func describe(flags []cli.Flag) []flag {
	var described []flag
	for _, f := range flags {
		name := f.Names()[0]
		if name == "help" {
			continue // the scripts offer it everywhere
		}
		entry := flag{Word: "--" + name}
		if len(name) == 1 {
			entry.Word = "-" + name
		}
		if documented, ok := f.(cli.DocGenerationFlag); ok {
			entry.Usage, entry.TakesValue = strings.ReplaceAll(documented.GetUsage(), "`", ""), documented.TakesValue()
		}
		described = append(described, entry)
	}
	return described
}
