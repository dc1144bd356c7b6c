package migrate

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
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
	// earlier holds the ENVSUB lines of the files that ran before it, since an error
	// can quote a value that one of those stored.
	earlier string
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
		return nil, errors.New("it holds a NUL byte: save it as UTF-8")
	}
	s := &source{name: name, lines: strings.Split(strings.ReplaceAll(string(data), "\r\n", "\n"), "\n")}
	wanted := true
	for i, line := range s.lines {
		switch word, ok := annotation(line); {
		case word == "up" || word == "down":
			wanted = down == (word == "down")
		case !wanted && !ok:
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

// lastCode returns the last line that holds SQL.
func (s *source) lastCode() int {
	for i, line := range slices.Backward(s.lines) {
		if isCode(line) {
			return i + 1
		}
	}
	return 0
}

func isCode(line string) bool {
	line = strings.TrimSpace(line)
	return line != "" && !strings.HasPrefix(line, "--")
}
