// Package goosefile reads goose's migration files and its version table, for both
// migrate and check. goose keeps its parser to itself and reports no line numbers,
// so this package follows its rules, and a fuzz test holds the two together.
//
//	file.go        a file's name, encoding, annotations and halves
//	statements.go  where goose splits a file, and why it would refuse one
//	envsub.go      ENVSUB from given values, in place of the environment
//	redact.go      keeping ENVSUB's values out of messages
//	history.go     the rows of the version table
package goosefile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pressly/goose/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Version returns the version in a file's name, or false if goose would not take
// the file for a migration.
func Version(name string) (int64, bool) {
	version, err := goose.NumericComponent(name)
	return version, err == nil && !strings.HasSuffix(name, "_test.go")
}

// Decode returns a file's text. Editors on Windows put a byte order mark first,
// and some write UTF-16.
func Decode(data []byte) (string, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", fmt.Errorf("decode it: %w: save it as UTF-8", err)
	}
	// A tool that prepends a mark does not always look for one first.
	return strings.TrimLeft(string(data), "\ufeff"), nil
}

// File holds the lines of a SQL migration, without their endings. Line 1 is at index 0.
type File []string

// Split divides text into lines.
func Split(text string) File {
	file := File(strings.Split(text, "\n"))
	for i, line := range file {
		file[i] = strings.TrimRight(line, "\r")
	}
	return file
}

func (f File) String() string { return strings.Join(f, "\n") }

// Annotation is what follows "-- +goose".
type Annotation string

// The annotations that goose knows, and Invalid for a line that it refuses.
const (
	Up             Annotation = "Up"
	Down           Annotation = "Down"
	StatementBegin Annotation = "StatementBegin"
	StatementEnd   Annotation = "StatementEnd"
	NoTransaction  Annotation = "NO TRANSACTION"
	EnvsubOn       Annotation = "ENVSUB ON"
	EnvsubOff      Annotation = "ENVSUB OFF"
	Invalid        Annotation = "invalid"
)

// Annotated returns the annotation on a line, or "". Like goose, it goes by the
// line alone, even within a string.
func Annotated(line string) Annotation {
	if !isComment(line) || !strings.Contains(line, "+goose") {
		return ""
	}
	word := strings.TrimSpace(strings.Replace(strings.ReplaceAll(line, "--", ""), "+goose", "", 1))
	for _, known := range []Annotation{Up, Down, StatementBegin, StatementEnd, NoTransaction, EnvsubOn, EnvsubOff} {
		if strings.EqualFold(word, string(known)) && line[0] != ' ' && line[0] != '\t' {
			return known
		}
	}
	return Invalid
}

// Line returns the first line that has the annotation, or 0.
func (f File) Line(annotation Annotation) int {
	return 1 + slices.IndexFunc(f, func(line string) bool { return Annotated(line) == annotation })
}

// Half returns the file with the SQL of the other direction blanked, so that
// every line keeps its number. goose's Provider would refuse a file for a mistake
// in the half that is not run, where its command line does not.
func (f File) Half(down bool) File {
	half, wanted := slices.Clone(f), true
	for i, line := range f {
		switch annotation := Annotated(line); {
		case annotation == Up || annotation == Down:
			wanted = down == (annotation == Down)
		case annotation == "" && !wanted:
			half[i] = ""
		}
	}
	return half
}

func isComment(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), "--") }
func isCode(line string) bool    { return strings.TrimSpace(line) != "" && !isComment(line) }
