package sqltext

import (
	"math"
	"slices"
	"strings"
)

// Statement is one SQL statement, or one psql command.
type Statement struct {
	// SQL runs from the first token to the last, without the semicolon.
	SQL string
	// Tokens is never empty, and holds no comments.
	Tokens
}

// Line is where the statement starts.
func (s Statement) Line() int { return s.Tokens[0].Line }

// EndLine is where its last token ends.
func (s Statement) EndLine() int { return s.Tokens[len(s.Tokens)-1].EndLine }

// Statement returns the next statement, or false at the end. Empty ones are
// passed over.
func (s *Scanner) Statement() (Statement, bool) {
	tokens := s.statementTokens(math.MaxInt)
	if len(tokens) == 0 {
		return Statement{}, false
	}
	return Statement{SQL: s.text[tokens[0].Start:tokens[len(tokens)-1].End], Tokens: tokens}, true
}

// statementTokens moves past the next statement, and returns up to limit of its tokens.
func (s *Scanner) statementTokens(limit int) (tokens Tokens) {
	// Semicolons do not end a statement within the parentheses of CREATE RULE,
	// or within the BEGIN ATOMIC body of a function.
	parens, atomic := 0, false
	var previous Token
	for token := range s.code() {
		if token.is(";") && parens == 0 && !atomic {
			if len(tokens) == 0 {
				continue
			}
			break
		}
		if len(tokens) < limit {
			tokens = append(tokens, token)
		}
		switch {
		case tokens[0].Kind == Meta:
			return tokens
		case token.is("("):
			parens++
		case token.is(")"):
			parens = max(0, parens-1)
		case parens > 0:
		case token.is("atomic") && previous.is("begin") && tokens.createsRoutine():
			atomic = true
		case token.is("end") && previous.is(";|atomic"):
			// The END of a CASE never follows a semicolon.
			atomic = false
		}
		previous = token
	}
	return tokens
}

// All returns the statements that remain.
func (s *Scanner) All() []Statement {
	var statements []Statement
	for statement, ok := s.Statement(); ok; statement, ok = s.Statement() {
		statements = append(statements, statement)
	}
	return statements
}

// Tokens is a run of tokens that can be matched against patterns. A pattern is
// a list of lower-case keywords or symbols, parted by spaces, in which a|b is
// either one. It never matches a string or a quoted name.
type Tokens []Token

// Starts reports whether the tokens begin with any of the patterns.
func (t Tokens) Starts(patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		i := 0
		for choices := range strings.SplitSeq(pattern, " ") {
			if i == len(t) || !t[i].is(choices) {
				return false
			}
			i++
		}
		return true
	})
}

// Index finds the first of the patterns outside parentheses, or returns -1.
func (t Tokens) Index(patterns ...string) int {
	depth := 0
	for i, token := range t {
		if depth == 0 && t[i:].Starts(patterns...) {
			return i
		}
		if token.is("(|[") {
			depth++
		} else if token.is(")|]") {
			depth = max(0, depth-1)
		}
	}
	return -1
}

// Has reports whether any of the patterns occurs outside parentheses.
func (t Tokens) Has(patterns ...string) bool { return t.Index(patterns...) >= 0 }

// After returns what follows the pattern's first occurrence outside parentheses.
func (t Tokens) After(pattern string) Tokens {
	i := t.Index(pattern)
	if i < 0 {
		return nil
	}
	return t[i+1+strings.Count(pattern, " "):]
}

// Skip drops the pattern from the front, if it is there.
func (t Tokens) Skip(pattern string) Tokens {
	if t.Starts(pattern) {
		return t.After(pattern)
	}
	return t
}

// Clauses splits at the commas outside parentheses.
func (t Tokens) Clauses() []Tokens {
	var clauses []Tokens
	for i := t.Index(","); i >= 0; i = t.Index(",") {
		clauses, t = append(clauses, t[:i]), t[i+1:]
	}
	return append(clauses, t)
}

// Name returns the name that the tokens start with, or "".
func (t Tokens) Name() string {
	if len(t) > 0 && (t[0].Kind == Word || t[0].Kind == Quoted) {
		return t[0].Text
	}
	return ""
}

// Names reports whether the tokens start with a name for the table, qualified or not.
func (t Tokens) Names(schema, table string) bool {
	if t = t.Skip("only"); len(t) > 2 && t[1].is(".") {
		return t.Name() == schema && t[2:].Name() == table
	}
	return t.Name() == table
}

// NamesAfter reports whether any of the patterns is followed by a name for the
// table, within parentheses or outside.
func (t Tokens) NamesAfter(schema, table string, patterns ...string) bool {
	for i := range t {
		for _, pattern := range patterns {
			if t[i:].Starts(pattern) && t[i:].Skip(pattern).Names(schema, table) {
				return true
			}
		}
	}
	return false
}

// Mentions reports whether name occurs anywhere, quoted or not.
func (t Tokens) Mentions(name string) bool {
	for i := range t {
		if t[i:].Name() == name {
			return true
		}
	}
	return false
}

// CopiesRows reports whether the tokens are a COPY that waits for the client's rows.
func (t Tokens) CopiesRows() bool { return t.Starts("copy") && t.Has("from stdin") }

func (t Tokens) createsRoutine() bool {
	return t.Starts("create function|procedure", "create or replace function|procedure")
}

func (t Token) is(choices string) bool {
	if t.Kind != Word && t.Kind != Symbol {
		return false
	}
	for choice := range strings.SplitSeq(choices, "|") {
		if t.Text == choice {
			return true
		}
	}
	return false
}
