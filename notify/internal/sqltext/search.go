package sqltext

import (
	"iter"
	"strings"
)

// The functions in this file answer one question about a text of any size. They keep
// only a few tokens at a time, so a pattern has at most this many.
const longestPattern = 8

// Starts reports whether text begins with any of the patterns, after any comments.
// See [Tokens] for what a pattern is. It reads no further than a pattern could reach.
func Starts(text string, patterns ...string) bool {
	var head Tokens
	for token := range NewScanner(text).code() {
		if head = append(head, token); len(head) == longestPattern {
			break
		}
	}
	return head.Starts(patterns...)
}

// AnyStarts reports whether any statement in text begins with any of the patterns.
// It does not look into the body of a DO block or a function.
func AnyStarts(text string, patterns ...string) bool {
	for scanner := NewScanner(text); ; {
		if head := scanner.statementTokens(longestPattern); len(head) == 0 || head.Starts(patterns...) {
			return len(head) > 0
		}
	}
}

// Complete reports whether a semicolon after text would end a statement. It would not
// within a string, a comment, parentheses or a function's body.
func Complete(text string) bool {
	var last Tokens
	for scanner := NewScanner(text + "\n;x"); scanner.pos < len(scanner.text); {
		last = scanner.statementTokens(longestPattern)
	}
	return len(last) > 0 && last[0].Start > len(text)
}

// Contains reports whether any of the patterns, which are of words alone, occurs
// outside comments and quoted names. It looks into strings too, since the body of
// a DO block or a function is one. So false is reliable, and true is a maybe.
func Contains(text string, patterns ...string) bool {
	window := make(Tokens, 0, longestPattern)
	for token := range words(text) {
		if len(window) == longestPattern {
			window = append(window[:0], window[1:]...)
		}
		window = append(window, token)
		for _, pattern := range patterns {
			if start := len(window) - 1 - strings.Count(pattern, " "); start >= 0 && window[start:].Starts(pattern) {
				return true
			}
		}
	}
	return false
}

// words yields the words of text, and those within its strings.
func words(text string) iter.Seq[Token] {
	isSeparator := func(r rune) bool { return r < 0x80 && !isAlphanumeric(byte(r)) }
	return func(yield func(Token) bool) {
		for token := range NewScanner(text).code() {
			if token.Kind != Word && token.Kind != String {
				continue
			}
			for word := range strings.FieldsFuncSeq(token.Text, isSeparator) {
				if !yield(Token{Kind: Word, Text: fold(word)}) {
					return
				}
			}
		}
	}
}

// code yields the tokens that remain, less the comments.
func (s *Scanner) code() iter.Seq[Token] {
	return func(yield func(Token) bool) {
		for token, ok := s.Token(); ok; token, ok = s.Token() {
			if token.Kind != Comment && !yield(token) {
				return
			}
		}
	}
}
