// Package display says how names and counts read in a message, so that the
// libraries and the command line word them alike.
package display

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/internal/pg"
)

var plainName = regexp.MustCompile(`^[a-z_][a-z0-9_]*$`)

// Name joins the parts of a name, quoting those that are not plain. It is for
// people: a keyword is left without quotes.
func Name(parts ...string) string {
	quoted := slices.Clone(parts)
	for i, part := range parts {
		if !plainName.MatchString(part) {
			quoted[i] = pg.Ident(part)
		}
	}
	return strings.Join(quoted, ".")
}

// Names lists names after their noun: "column a", or "columns a, b".
func Names(noun string, names []string) string {
	spelled := make([]string, len(names))
	for i, name := range names {
		spelled[i] = Name(name)
	}
	if len(names) != 1 {
		noun += "s"
	}
	return noun + " " + strings.Join(spelled, ", ")
}

var plainWord = regexp.MustCompile(`^[\w./:=@-]+$`)

// Shell quotes text as one word of a command, unless it needs no quotes.
func Shell(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Count is "1 marker" or "2 markers".
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
