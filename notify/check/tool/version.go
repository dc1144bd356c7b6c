package tool

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

var versionPart = regexp.MustCompile(`\d+|\D+`)

// CompareVersions orders two versions, reading each run of digits as a number, so
// that 1.9 comes before 1.10. "" comes before all others.
func CompareVersions(a, b string) int {
	return slices.CompareFunc(versionPart.FindAllString(a, -1), versionPart.FindAllString(b, -1), func(a, b string) int {
		if !isDigit(a[0]) || !isDigit(b[0]) {
			return strings.Compare(a, b)
		}
		a, b = strings.TrimLeft(a, "0"), strings.TrimLeft(b, "0")
		return cmp.Or(len(a)-len(b), strings.Compare(a, b))
	})
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

func sortByVersion(migrations []Migration) {
	slices.SortStableFunc(migrations, func(a, b Migration) int { return CompareVersions(a.Version, b.Version) })
}

// plainNumber drops the leading zeros of a run of digits.
func plainNumber(digits string) string { return cmp.Or(strings.TrimLeft(digits, "0"), "0") }
