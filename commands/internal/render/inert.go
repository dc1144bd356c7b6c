package render

import (
	"io"
	"regexp"
	"strings"
	"sync"
)

// CI runners take orders from a job's output. GitHub's obeys a line that starts
// with :: and ##[ anywhere, Azure's ##vso[, and TeamCity's ##teamcity[. They may
// overlook characters of no width. A match ends in the character to escape.
var (
	lineCommand   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)^([\t \pZ\p{Cf}]*:\p{Cf}*):`) })
	inlineCommand = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(#\p{Cf}*#[\w\p{Cf}]*)\[`) })
)

// Inert makes whole lines of output valid UTF-8 that no CI runner takes for a
// command. It uses JSON's escapes, so JSON decodes to the same values as before.
func Inert(lines string) string {
	lines = strings.ToValidUTF8(lines, "\uFFFD")
	return inlineCommand().ReplaceAllString(lineCommand().ReplaceAllString(lines, `$1\u003a`), `$1\u005b`)
}

// InertWriter applies Inert to each write, which must not end inside a name or a message.
func InertWriter(w io.Writer) io.Writer { return inertWriter{w} }

type inertWriter struct{ w io.Writer }

func (w inertWriter) Write(p []byte) (int, error) {
	if _, err := io.WriteString(w.w, Inert(string(p))); err != nil {
		return 0, err
	}
	return len(p), nil
}
