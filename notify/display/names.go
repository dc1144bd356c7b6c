package display

import "strings"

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
