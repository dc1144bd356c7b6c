// Package sqltext reads SQL text the way Postgres's lexer does, far enough to
// tell words from comments and strings and one statement from the next. It
// accepts any input: judging whether the text is valid is the server's job.
//
//	scanner.go    tokens
//	statement.go  statements, and patterns to match their tokens against
//	search.go     quick questions about a text that may be too large to hold as tokens
package sqltext

import "strings"

// Kind classifies a token.
type Kind int

// The kinds of token.
const (
	Word    Kind = iota // a keyword or an unquoted name
	Quoted              // a name in double quotes
	String              // a string constant of any style, dollar-quoted included
	Number              // digits, and whatever letters cling to them
	Symbol              // one character of punctuation or of an operator
	Comment             // from -- to the end of the line, or /* … */
	Meta                // a psql command: from a backslash to the end of the line
)

// Token is one piece of the text.
type Token struct {
	Kind Kind
	// Text is the token as written, except that a Word is folded to lower case
	// and a Quoted name has lost its quotes.
	Text string
	// Start and End are byte offsets.
	Start, End int
	// Line and EndLine count from 1.
	Line, EndLine int
}

// Scanner yields the tokens or statements of one text.
type Scanner struct {
	// BackslashEscapes reads every string as if standard_conforming_strings
	// were off. It may change between calls.
	BackslashEscapes bool

	text string
	pos  int
	line int
}

// NewScanner starts at the beginning of text.
func NewScanner(text string) *Scanner {
	return &Scanner{text: text, line: 1}
}

// Token returns the next token, or false at the end. An unclosed string or
// comment runs to the end of the text.
func (s *Scanner) Token() (Token, bool) {
	s.advance(span(s.text[s.pos:], isSpace))
	rest := s.text[s.pos:]
	if rest == "" {
		return Token{}, false
	}
	kind, size := s.measure(rest)
	token := Token{Kind: kind, Text: rest[:size], Start: s.pos, End: s.pos + size, Line: s.line}
	switch kind {
	case Word:
		token.Text = fold(token.Text)
	case Quoted:
		token.Text = strings.ReplaceAll(strings.TrimSuffix(token.Text[1:], `"`), `""`, `"`)
	}
	s.advance(size)
	token.EndLine = s.line
	return token, true
}

// CopyData returns the rows that follow a COPY … FROM stdin statement in a psql
// script, and moves past the \. line. It returns false if there is no such line.
func (s *Scanner) CopyData() (string, bool) {
	s.advance(len(firstLine(s.text[s.pos:])))
	for start := s.pos; s.pos < len(s.text); {
		end, line := s.pos, firstLine(s.text[s.pos:])
		s.advance(len(line))
		if strings.TrimRight(line, "\r\n") == `\.` {
			return s.text[start:end], true
		}
	}
	return "", false
}

func (s *Scanner) advance(size int) {
	s.line += strings.Count(s.text[s.pos:s.pos+size], "\n")
	s.pos += size
}

// measure finds the kind and length of the token that text starts with.
func (s *Scanner) measure(text string) (Kind, int) {
	switch c := text[0]; {
	case strings.HasPrefix(text, "--"):
		return Comment, span(text, isInLine)
	case strings.HasPrefix(text, "/*"):
		return Comment, blockComment(text)
	case c == '\\':
		return Meta, span(text, isInLine)
	case c == '"':
		return Quoted, quoted(text, false)
	case c == '\'':
		return String, quoted(text, s.BackslashEscapes)
	case (c == 'e' || c == 'E') && strings.HasPrefix(text[1:], "'"):
		return String, 1 + escapeString(text[1:])
	case c == '$':
		if size := dollarQuoted(text); size > 0 {
			return String, size
		}
	case isLetter(c):
		return Word, span(text, func(c byte) bool { return isAlphanumeric(c) || c == '$' })
	case isDigit(c):
		return Number, span(text, isAlphanumeric)
	}
	return Symbol, 1
}

// blockComment measures a comment. Unlike C's, they nest.
func blockComment(text string) int {
	depth := 0
	for i := 0; i+1 < len(text); i++ {
		switch text[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			i++
			if depth--; depth == 0 {
				return i + 1
			}
		}
	}
	return len(text)
}

// quoted measures up to the quote that closes text[0]. A doubled one does not.
func quoted(text string, backslashEscapes bool) int {
	for i := 1; i < len(text); i++ {
		switch {
		case text[i] == '\\' && backslashEscapes:
			i++
		case text[i] != text[0]:
		case i+1 < len(text) && text[i+1] == text[0]:
			i++
		default:
			return i + 1
		}
	}
	return len(text)
}

// escapeString measures the quoted part of E'…'. A string on the next line
// continues it, and backslashes escape there too.
func escapeString(text string) int {
	for end := 0; ; {
		end += quoted(text[end:], true)
		next := end + span(text[end:], isSpace)
		for strings.HasPrefix(text[next:], "--") {
			next += span(text[next:], isInLine)
			next += span(text[next:], isSpace)
		}
		if !strings.HasPrefix(text[next:], "'") || !strings.ContainsAny(text[end:next], "\r\n") {
			return end
		}
		end = next
	}
}

// dollarQuoted measures $tag$…$tag$, or returns 0 for any other dollar sign.
func dollarQuoted(text string) int {
	end := 1 + span(text[1:], isAlphanumeric)
	if end == len(text) || text[end] != '$' || isDigit(text[1]) {
		return 0
	}
	tag := text[:end+1]
	if body := strings.Index(text[len(tag):], tag); body >= 0 {
		return body + 2*len(tag)
	}
	return len(text)
}

func firstLine(text string) string {
	if i := strings.IndexByte(text, '\n'); i >= 0 {
		return text[:i+1]
	}
	return text
}

func span(text string, in func(byte) bool) int {
	for i := range len(text) {
		if !in(text[i]) {
			return i
		}
	}
	return len(text)
}

// fold lowers ASCII alone, as Postgres does in a multibyte encoding.
func fold(word string) string {
	folded := []byte(word)
	for i, c := range folded {
		if 'A' <= c && c <= 'Z' {
			folded[i] = c - 'A' + 'a'
		}
	}
	return string(folded)
}

func isSpace(c byte) bool        { return c == ' ' || '\t' <= c && c <= '\r' }
func isInLine(c byte) bool       { return c != '\n' && c != '\r' }
func isDigit(c byte) bool        { return '0' <= c && c <= '9' }
func isLetter(c byte) bool       { return 'a' <= c|0x20 && c|0x20 <= 'z' || c == '_' || c >= 0x80 }
func isAlphanumeric(c byte) bool { return isLetter(c) || isDigit(c) }
