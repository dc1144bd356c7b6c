package migrate

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// source is the half of a SQL file that is about to run, with every line still
// at its own number.
type source struct {
	name  string
	lines []string
	// next is the first line that no statement has been located on.
	next int
}

// readSource reads one direction of a file. goose's Provider would refuse a
// file for a mistake in the other, where its command line does not.
func readSource(fsys fs.FS, name string, down bool) (*source, error) {
	data, err := fs.ReadFile(fsys, name)
	if err != nil {
		return nil, err
	}
	// Editors on Windows put a byte order mark first, and some write UTF-16.
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, fmt.Errorf("decode it: %w: save it as UTF-8", err)
	}
	if bytes.IndexByte(data, 0) >= 0 {
		return nil, fmt.Errorf("it holds a NUL byte: save it as UTF-8")
	}
	s := &source{name: name, lines: strings.Split(strings.ReplaceAll(string(data), "\r\n", "\n"), "\n")}
	wanted := true
	for i, line := range s.lines {
		switch word, ok := annotation(line); {
		case word == "up" || word == "down":
			wanted = down == (word == "down")
		case !wanted && (!ok || strings.HasPrefix(word, "statement")):
			s.lines[i] = ""
		}
	}
	return s, nil
}

// annotation returns what follows "-- +goose", in lower case.
func annotation(line string) (string, bool) {
	if !strings.HasPrefix(strings.TrimSpace(line), "--") || !strings.Contains(line, "+goose") {
		return "", false
	}
	word := strings.Replace(strings.ReplaceAll(line, "--", ""), "+goose", "", 1)
	return strings.ToLower(strings.TrimSpace(word)), true
}

// locate returns the line that the file's next statement starts on. goose
// hands over a statement's lines as they are, less annotations.
func (s *source) locate(statement string) int {
	isCode := func(line string) bool {
		line = strings.TrimSpace(line)
		return line != "" && !strings.HasPrefix(line, "--")
	}
	first := slices.IndexFunc(s.lines[s.next:], isCode)
	if first < 0 {
		return 0
	}
	start := s.next + first
	s.next = start
	// Only lines of code are counted: a statement need not end on its last line.
	for line := range strings.Lines(statement) {
		if !isCode(line) {
			continue
		}
		if skip := slices.IndexFunc(s.lines[s.next:], isCode); skip >= 0 {
			s.next += skip + 1
		}
	}
	return start + 1
}

var variable = regexp.MustCompile(`\$\{?([A-Za-z_][A-Za-z0-9_]*)`)

// redact replaces, in a message, each value that ENVSUB may have put in the
// file with the name of its variable. Postgres and goose both quote SQL in errors.
func (s *source) redact(message string) string {
	var (
		pairs        [][2]string
		substituting bool
	)
	for _, line := range s.lines {
		if word, ok := annotation(line); ok && strings.HasPrefix(word, "envsub") {
			substituting = word == "envsub on"
		} else if substituting {
			for _, match := range variable.FindAllStringSubmatch(line, -1) {
				value := os.Getenv(match[1])
				// An error may quote just one token of the value, or fold its case.
				for _, part := range append(strings.FieldsFunc(value, isSeparator), value) {
					if len(part) >= 4 {
						pairs = append(pairs, [2]string{part, "${" + match[1] + "}"}, [2]string{strings.ToLower(part), "${" + match[1] + "}"})
					}
				}
			}
		}
	}
	slices.SortStableFunc(pairs, func(a, b [2]string) int { return len(b[0]) - len(a[0]) })
	var replacements []string
	for _, pair := range pairs {
		replacements = append(replacements, pair[:]...)
	}
	return strings.NewReplacer(replacements...).Replace(message)
}

func isSeparator(r rune) bool { return r < 128 && !strings.ContainsRune(wordRunes, r) }

const wordRunes = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
