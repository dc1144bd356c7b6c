package pg

import (
	"regexp"
	"slices"
	"strings"
)

var standbyName = regexp.MustCompile(`"((?:[^"]|"")*)"|([^\s,()"]+)`)

// MatchesStandby reports whether a value of synchronous_standby_names matches a
// replication connection that has one of the application names.
func MatchesStandby(setting string, applications ...string) bool {
	return slices.ContainsFunc(standbyName.FindAllStringSubmatch(setting, -1), func(match []string) bool {
		name := strings.ReplaceAll(match[1], `""`, `"`) + match[2]
		return name == "*" || slices.ContainsFunc(applications, func(a string) bool { return a != "" && strings.EqualFold(a, name) })
	})
}
