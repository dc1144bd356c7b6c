package goosefile

import (
	"iter"
	"slices"

	"github.com/mfridman/interpolate"
)

// substituted yields the index and text of each line for which ENVSUB is on.
func (f File) substituted() iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		on := false
		for i, line := range f {
			if annotation := Annotated(line); annotation == EnvsubOn || annotation == EnvsubOff {
				on = annotation == EnvsubOn
			} else if on && !yield(i, line) {
				return
			}
		}
	}
}

// Substitute does ENVSUB from vars alone, and turns it off in the result, so that
// goose hands the file nothing from the environment. It also returns the variables
// that vars has no value for, by line.
func (f File) Substitute(vars map[string]string) (File, map[int][]string) {
	result, missing, env := slices.Clone(f), map[int][]string{}, interpolate.NewMapEnv(vars)
	for i, line := range f.substituted() {
		if isComment(line) {
			continue
		}
		names, _ := interpolate.Variables(line)
		for _, name := range names {
			if _, given := vars[name]; !given {
				missing[i+1] = append(missing[i+1], name)
			}
		}
		// A line that cannot be expanded stays as it is, for the server to judge.
		// So does one that would expand to an annotation, such as ENVSUB ON.
		if expanded, err := interpolate.Expand(line, env); err == nil && Annotated(expanded) == "" {
			result[i] = expanded
		}
	}
	for i, line := range f {
		if Annotated(line) == EnvsubOn {
			result[i] = "-- +goose " + string(EnvsubOff)
		}
	}
	return result, missing
}
