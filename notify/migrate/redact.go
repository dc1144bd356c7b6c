package migrate

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var variable = regexp.MustCompile(`\$\{?([A-Za-z_][A-Za-z0-9_]*)`)

const (
	// shortestPiece is the length below which a piece of a value would match
	// ordinary words, and so is replaced only where it stands in quotes.
	shortestPiece = 4
	// longestName is where Postgres cuts an identifier off.
	longestName = 63
)

// redact replaces, in a message, each value that ENVSUB may have put in the
// file with the name of its variable. Postgres and goose both quote SQL in errors.
func (s *source) redact(message string) string {
	var pairs [][2]string
	for _, name := range s.variables() {
		for _, piece := range pieces(os.Getenv(name)) {
			if len(piece) >= shortestPiece {
				pairs = append(pairs, [2]string{piece, "${" + name + "}"})
			} else if piece != "" {
				pairs = append(pairs, [2]string{`"` + piece + `"`, `"${` + name + `}"`})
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

// variables lists those that the file names while ENVSUB is on.
func (s *source) variables() (names []string) {
	substituting := false
	for _, line := range s.lines {
		if word, ok := annotation(line); ok && strings.HasPrefix(word, "envsub") {
			substituting = word == "envsub on"
		} else if substituting {
			for _, match := range variable.FindAllStringSubmatch(line, -1) {
				names = append(names, match[1])
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// pieces returns the forms in which an error can quote a value: whole, or from a
// quote in it that ended a literal, or one token; and each as a name, which is
// folded and cut short.
func pieces(value string) (all []string) {
	isQuote := func(r rune) bool { return r == '\'' || r == '"' }
	isSeparator := func(r rune) bool { return r < 128 && r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	for _, piece := range slices.Concat([]string{value}, strings.FieldsFunc(value, isQuote), strings.FieldsFunc(value, isSeparator)) {
		name := strings.ToValidUTF8(piece[:min(len(piece), longestName)], "")
		all = append(all, piece, strings.ToLower(piece), name, strings.ToLower(name))
	}
	return all
}
