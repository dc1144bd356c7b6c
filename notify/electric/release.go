package electric

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// release is a version of Electric. The zero value is an unknown one, which is
// before all others.
type release struct {
	number     [3]int
	prerelease bool
}

// The first releases that have what this package uses.
var (
	hasOffsetNow   = [3]int{1, 1, 12}
	hasPost        = [3]int{1, 4, 0}
	survivesDecoy  = [3]int{1, 7, 3}
	findsByFilters = [3]int{1, 7, 11}
)

const serverPrefix = "ElectricSQL/"

var releasePattern = regexp.MustCompile(`^(\d{1,6})\.(\d{1,6})\.(\d{1,6})(-[\w.-]+)?(\+[\w.-]+)?$`)

// parseRelease reads an electric-server header.
func parseRelease(header string) (r release) {
	version, ok := strings.CutPrefix(header, serverPrefix)
	parts := releasePattern.FindStringSubmatch(version)
	if !ok || parts == nil {
		return r
	}
	for i := range r.number {
		r.number[i], _ = strconv.Atoi(parts[i+1])
	}
	r.prerelease = parts[4] != ""
	return r
}

func (r release) atLeast(number [3]int) bool {
	order := slices.Compare(r.number[:], number[:])
	return order > 0 || order == 0 && !r.prerelease
}

func (r release) String() string {
	if r == (release{}) {
		return "an unknown version"
	}
	text := strconv.Itoa(r.number[0]) + "." + strconv.Itoa(r.number[1]) + "." + strconv.Itoa(r.number[2])
	if r.prerelease {
		return "a prerelease of " + text
	}
	return text
}
