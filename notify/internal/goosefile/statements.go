package goosefile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mfridman/interpolate"

	"github.com/shapedrop/shapedrop/notify/internal/sqltext"
)

// maxLine is the size of goose's buffer for one line.
const maxLine = 4 << 20

// SyntaxError says why goose would refuse a file. It may quote a value from ENVSUB.
type SyntaxError struct {
	// Line is 0 where the fault is in no one line.
	Line int
	// Message names the fault, and Fix the next step.
	Message, Fix string
}

func (e *SyntaxError) Error() string { return e.Message + ": " + e.Fix }

func noUp(line int) error {
	return &SyntaxError{line, "it has no Up annotation before any SQL or other annotation", "start the file with -- +goose Up"}
}

func noSemicolon(line int) error {
	return &SyntaxError{line, "the statement has no end", "add a semicolon"}
}

func noBlockEnd(line int) error {
	return &SyntaxError{line, "the block has no end", "add -- +goose StatementEnd"}
}

// Statement is what goose sends in one message: the lines from First, where its code
// starts, to Last.
type Statement struct{ First, Last int }

// Statements returns what goose would run from a [File.Half], in order. lookup gives
// ENVSUB its values, since one may end a statement. The error is a [*SyntaxError].
func (f File) Statements(lookup func(name string) (string, bool)) ([]Statement, error) {
	s := splitter{lookup: lookup}
	for i, line := range f {
		if err := s.read(i+1, line); err != nil {
			return nil, err
		}
	}
	switch {
	case s.half == "":
		return nil, noUp(0)
	case s.block == StatementBegin:
		return nil, noBlockEnd(s.blockLine)
	case s.unfinished:
		return nil, noSemicolon(s.lastCode)
	}
	return s.statements, nil
}

// splitter is the state of goose's parser.
type splitter struct {
	lookup     func(string) (string, bool)
	statements []Statement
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
		return &SyntaxError{number, "the line is longer than the 4 MiB that goose can read", "break it up"}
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
			return &SyntaxError{number, fmt.Sprintf("variable substitution failed: %v", err), "set the variable, or mend the line"}
		}
	}
	switch {
	case s.block != StatementEnd && strings.Contains(line, "\x00"):
		// The protocol cannot carry one. The usual cause is UTF-16 with no byte order mark.
		return &SyntaxError{number, "it holds a NUL byte", "save it as UTF-8"}
	case s.half == "":
		return noUp(number)
	case code:
		s.firstCode, s.lastCode = cmp.Or(s.firstCode, number), number
	}
	s.begun, s.unfinished = true, s.unfinished || strings.TrimSpace(line) != ""
	if s.block == StatementEnd || s.block == "" && endsStatement(line) {
		statement := Statement{First: cmp.Or(s.firstCode, number), Last: number}
		if s.block == StatementEnd {
			statement.Last--
		}
		s.statements = append(s.statements, statement)
		s.block, s.begun, s.unfinished, s.firstCode = "", false, false, 0
	}
	return nil
}

func (s *splitter) annotate(number int, annotation Annotation) error {
	switch annotation {
	case Invalid:
		return &SyntaxError{number, "goose does not know this annotation", "start the line with -- +goose and one of " +
			"Up, Down, StatementBegin, StatementEnd, NO TRANSACTION, ENVSUB ON and ENVSUB OFF"}
	case EnvsubOn, EnvsubOff:
		s.envsub = annotation == EnvsubOn
		return nil
	case NoTransaction:
		return nil
	}
	switch {
	case s.half == "" && annotation != Up:
		return noUp(number)
	case s.half != "" && annotation == Up, s.half == Down && annotation == Down:
		return &SyntaxError{number, fmt.Sprintf("the file has a -- +goose %s already", annotation), "take this one out"}
	case s.block == StatementBegin && annotation != StatementEnd:
		return noBlockEnd(s.blockLine)
	case s.block != StatementBegin && annotation == StatementEnd:
		return &SyntaxError{number, "no block has begun", "add -- +goose StatementBegin above it"}
	case s.unfinished && annotation == Down:
		return noSemicolon(s.lastCode)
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

// SQL returns a statement's text, with an empty line for each annotation within it.
func (f File) SQL(s Statement) string {
	lines := slices.Clone(f[s.First-1 : s.Last])
	for i, line := range lines {
		if Annotated(line) != "" {
			lines[i] = ""
		}
	}
	return lines.String()
}

// CutBody returns the fault of the first statement that goose ends inside a body, such
// as a function's, or nil. goose accepts such a file, and Postgres then refuses a piece.
func (f File) CutBody(statements []Statement) *SyntaxError {
	for _, s := range statements {
		// What does not end even with the rest of the file has some other fault.
		if !sqltext.Complete(f.SQL(s)) {
			if !sqltext.Complete(f.SQL(Statement{s.First, len(f)})) {
				return nil
			}
			return &SyntaxError{s.First, fmt.Sprintf("goose ends this statement at the semicolon on line %d, which is inside it", s.Last),
				"put -- +goose StatementBegin above the statement, and -- +goose StatementEnd below it"}
		}
	}
	return nil
}

// LineAt returns the line on which a prefix of a statement ends, as goose ran it. That
// may begin with comments, and lacks the annotations that the file has within it.
// start is its first line of code.
func (f File) LineAt(start int, prefix string) int {
	line, begun := start, false
	for text := range strings.SplitSeq(prefix, "\n") {
		if begun && line < len(f) {
			for line++; line < len(f) && Annotated(f[line-1]) != ""; {
				line++
			}
		}
		begun = begun || isCode(text)
	}
	return line
}
