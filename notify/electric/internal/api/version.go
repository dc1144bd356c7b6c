package api

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
)

// Version is a version of Electric. The zero value is an unknown one, which is
// before all others.
type Version struct {
	number     [3]int
	prerelease bool
}

// The first versions that have what shapedrop uses.
var (
	hasOffsetNow    = [3]int{1, 1, 12}
	hasPost         = [3]int{1, 4, 0}
	survivesDecoy   = [3]int{1, 7, 3}
	waitsForWriters = [3]int{1, 8, 0}
)

const serverPrefix = "ElectricSQL/"

var versionPattern = regexp.MustCompile(`^` + serverPrefix + `(\d{1,6})\.(\d{1,6})\.(\d{1,6})(-[\w.-]+)?(\+[\w.-]+)?$`)

// parseVersion reads an electric-server header.
func parseVersion(header string) (v Version) {
	if parts := versionPattern.FindStringSubmatch(header); parts != nil {
		for i := range v.number {
			v.number[i], _ = strconv.Atoi(parts[i+1])
		}
		v.prerelease = parts[4] != ""
	}
	return v
}

func (v Version) atLeast(number [3]int) bool {
	order := slices.Compare(v.number[:], number[:])
	return order > 0 || order == 0 && !v.prerelease
}

// SurvivesDecoy reports whether v can be sent a change to a table that no longer
// exists. Earlier versions crash on it again and again, which stalls every shape.
func (v Version) SurvivesDecoy() bool { return v.atLeast(survivesDecoy) }

// LosesWrites reports whether v publishes a table without waiting for its writers. A write
// that is in flight just then is neither in a new shape's snapshot nor in the stream.
func (v Version) LosesWrites() bool { return !v.atLeast(waitsForWriters) }

func (v Version) String() string {
	text := fmt.Sprintf("%d.%d.%d", v.number[0], v.number[1], v.number[2])
	if v == (Version{}) {
		return "an unknown version"
	} else if v.prerelease {
		return "a prerelease of " + text
	}
	return text
}
