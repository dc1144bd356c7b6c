package goosefile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mfridman/interpolate"
)

// maxLine is the size of goose's buffer for one line.
const maxLine = 4 << 20

// SyntaxError says why goose would refuse a file. It may quote a value from ENVSUB.
type SyntaxError struct {
	// Line is 0 where the fault is in no one line.
	Line    int
	Message string
}

func (e *SyntaxError) Error() string { return e.Message }

const (
	noUp = "it has no Up annotation before any SQL or other annotation\n" +
		"A file starts with -- +goose Up, and each statement ends with a semicolon. shapedrop validate checks that."
	noSemicolon = "the statement has no end: add a semicolon"
)

// Statements returns the first line of code of each statement that goose would run
// from a [File.Half], in order. lookup gives ENVSUB its values, since one may end
// a statement. The error is a [*SyntaxError].
func (f File) Statements(lookup func(name string) (string, bool)) ([]int, error) {
	s := splitter{lookup: lookup}
	for i, line := range f {
		if err := s.read(i+1, line); err != nil {
			return nil, err
		}
	}
	switch {
	case s.half == "":
		return nil, &SyntaxError{0, noUp}
	case s.block == StatementBegin:
		return nil, &SyntaxError{s.blockLine, "the block has no end: add -- +goose StatementEnd"}
	case s.unfinished:
		return nil, &SyntaxError{s.lastCode, noSemicolon}
	}
	return s.starts, nil
}

// splitter is the state of goose's parser.
type splitter struct {
	lookup func(string) (string, bool)
	starts []int
	// half is Up or Down. block is StatementBegin from blockLine on, and then
	// StatementEnd until the block has become a statement.
	half, block Annotation
	blockLine   int
	envsub      bool
	// begun says that the next statement has a line, and unfinished that it has
	// more than white space. firstCode is where its code starts, or 0.
	begun, unfinished   bool
	firstCode, lastCode int
}

func (s *splitter) read(number int, line string) (err error) {
	if len(line) >= maxLine {
		return &SyntaxError{number, "the line is longer than the 4 MiB that goose can read: break it up"}
	}
	if annotation := Annotated(line); annotation != "" {
		if err := s.annotate(number, annotation); err != nil || annotation != StatementEnd {
			return err
		}
	}
	code := isCode(line)
	// This passes over the StatementEnd of an empty block too. goose then takes the
	// next line of SQL for that end, and does not run it.
	if !code && (s.half == "" || !s.begun && (line == "" || isComment(line))) {
		return nil
	}
	if s.envsub && s.block != StatementEnd {
		if line, err = interpolate.Expand(line, interpolate.LookupFunc(s.lookup)); err != nil {
			return &SyntaxError{number, fmt.Sprintf("variable substitution failed: %v", err)}
		}
	}
	switch {
	case s.block != StatementEnd && strings.Contains(line, "\x00"):
		// The protocol cannot carry one. The usual cause is UTF-16 with no byte order mark.
		return &SyntaxError{number, "it holds a NUL byte: save it as UTF-8"}
	case s.half == "":
		return &SyntaxError{number, noUp}
	case code:
		s.firstCode, s.lastCode = cmp.Or(s.firstCode, number), number
	}
	s.begun, s.unfinished = true, s.unfinished || strings.TrimSpace(line) != ""
	if s.block == StatementEnd || s.block == "" && endsStatement(line) {
		s.starts = append(s.starts, cmp.Or(s.firstCode, number))
		s.block, s.begun, s.unfinished, s.firstCode = "", false, false, 0
	}
	return nil
}

func (s *splitter) annotate(number int, annotation Annotation) error {
	switch annotation {
	case Invalid:
		return &SyntaxError{number, "goose does not know this annotation. Start the line with -- +goose and one of " +
			"Up, Down, StatementBegin, StatementEnd, NO TRANSACTION, ENVSUB ON and ENVSUB OFF"}
	case EnvsubOn, EnvsubOff:
		s.envsub = annotation == EnvsubOn
		return nil
	case NoTransaction:
		return nil
	}
	switch {
	case s.half == "" && annotation != Up:
		return &SyntaxError{number, noUp}
	case s.half != "" && annotation == Up, s.half == Down && annotation == Down:
		return &SyntaxError{number, fmt.Sprintf("the file has a -- +goose %s already: take this one out", annotation)}
	case s.block == StatementBegin && annotation != StatementEnd:
		return &SyntaxError{s.blockLine, "the block has no end: add -- +goose StatementEnd"}
	case s.block != StatementBegin && annotation == StatementEnd:
		return &SyntaxError{number, "no block has begun: add -- +goose StatementBegin above it"}
	case s.unfinished && annotation == Down:
		return &SyntaxError{s.lastCode, noSemicolon}
	case annotation == Up || annotation == Down:
		s.half, s.block, s.begun, s.firstCode = annotation, "", false, 0
	default:
		s.block, s.blockLine = annotation, number
	}
	return nil
}

// endsStatement reports whether the last word ahead of any comment ends in a semicolon.
func endsStatement(line string) (ends bool) {
	if !strings.Contains(line, "--") {
		return strings.HasSuffix(strings.TrimSpace(line), ";")
	}
	for word := range strings.FieldsSeq(line) {
		if strings.HasPrefix(word, "--") {
			break
		}
		ends = strings.HasSuffix(word, ";")
	}
	return ends
}

// Lines returns the number in f of each line of a statement, as goose ran it. That
// may begin with comments, and lacks the annotations that the file has within it.
// start is its first line of code.
func (f File) Lines(start int, sql string) []int {
	var numbers []int
	line, begun := start, false
	for text := range strings.SplitSeq(sql, "\n") {
		if begun && line < len(f) {
			for line++; line < len(f) && Annotated(f[line-1]) != ""; {
				line++
			}
		}
		numbers, begun = append(numbers, line), begun || isCode(text)
	}
	return numbers
}

// LineAt returns the line on which a prefix of such a statement ends.
func (f File) LineAt(start int, prefix string) int { return slices.Max(f.Lines(start, prefix)) }
