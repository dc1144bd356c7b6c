package goosefile

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// shortestPiece is the length below which a piece of a value would match inside
	// ordinary words, and so is replaced only where it is a word of its own.
	shortestPiece = 4
	// longestName is where Postgres cuts an identifier off.
	longestName = 63
)

var variable = regexp.MustCompile(`\$(?:\{(\w+)[^}$]*\}?|(\w+))`)

// Redactor keeps the values that ENVSUB put in some files out of messages, since
// Postgres quotes SQL in errors. The zero value knows of no file.
type Redactor struct {
	// sql holds the lines that ENVSUB applies to, as they were written.
	sql string
}

// Add has the Redactor cover a file.
func (r *Redactor) Add(f File) {
	var sql strings.Builder
	for _, line := range f.substituted() {
		sql.WriteString(line + "\n")
	}
	r.sql += sql.String()
}

// Redact replaces each value in message with the name of its variable. getenv gives the values.
func (r *Redactor) Redact(message string, getenv func(name string) string) string {
	sql := r.sql
	// joined holds the pieces that the SQL makes part of a longer word.
	names, joined := map[string]string{}, map[string]bool{}
	for _, at := range variable.FindAllStringSubmatchIndex(sql, -1) {
		name := string(variable.ExpandString(nil, "$1$2", sql, at))
		before, _ := utf8.DecodeLastRuneInString(sql[:at[0]])
		after, _ := utf8.DecodeRuneInString(sql[at[1]:])
		inWord := isAlphanumeric(before) || before == '}' || isAlphanumeric(after) || after == '$'
		for _, piece := range pieces(getenv(name)) {
			names[piece], joined[piece] = name, joined[piece] || inWord
		}
	}
	longestFirst := slices.SortedFunc(maps.Keys(names), func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })

	var redacted strings.Builder
	for i := 0; i < len(message); {
		found := slices.IndexFunc(longestFirst, func(piece string) bool {
			end := i + len(piece)
			return end <= len(message) && strings.EqualFold(message[i:end], piece) &&
				(len(piece) >= shortestPiece || joined[piece] || !insideWord(message, i) && !insideWord(message, end))
		})
		if found < 0 {
			redacted.WriteByte(message[i])
			i++
			continue
		}
		redacted.WriteString("${" + names[longestFirst[found]] + "}")
		i += len(longestFirst[found])
	}
	return redacted.String()
}

// pieces returns the forms in which an error can quote a value: whole, or from a
// quote in it that ended a literal, or one token; and each cut short as a name is.
func pieces(value string) (all []string) {
	isQuote := func(r rune) bool { return r == '\'' || r == '"' }
	isSeparator := func(r rune) bool { return r < utf8.RuneSelf && r != '_' && !isAlphanumeric(r) }
	for _, piece := range slices.Concat([]string{value}, strings.FieldsFunc(value, isQuote), strings.FieldsFunc(value, isSeparator)) {
		all = append(all, piece, strings.ToValidUTF8(piece[:min(len(piece), longestName)], ""))
	}
	return slices.DeleteFunc(all, func(piece string) bool { return strings.TrimSpace(piece) == "" })
}

// insideWord reports whether position i of text is between two letters or digits.
func insideWord(text string, i int) bool {
	before, _ := utf8.DecodeLastRuneInString(text[:i])
	after, _ := utf8.DecodeRuneInString(text[i:])
	return isAlphanumeric(before) && isAlphanumeric(after)
}

func isAlphanumeric(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
