package tool

import (
	"fmt"
	"io/fs"
	"strings"
)

// Names lists what Named takes.
func Names() []string { return []string{"goose"} }

// Named returns the Source of the tool of that name.
func Named(name string, options Options) (Source, error) {
	if name != "goose" {
		return nil, fmt.Errorf("%q is not a tool that check reads: use %s", name, strings.Join(Names(), ", "))
	}
	return Goose(options), nil
}

// Detect returns the Source of the tool whose folder this is.
func Detect(_ fs.FS, options Options) (Source, error) { return Goose(options), nil }
