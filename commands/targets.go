package commands

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
)

// targetFlags are those of every command that has purges collected.
func targetFlags() []cli.Flag {
	return slices.Concat(
		[]cli.Flag{
			dbFlag(),
			stringFlag("slot-db", "a direct `URL` for the replication slot, where --db is a pooler"),
			durationFlag("slot-timeout", 3*time.Second, "how long to wait for a slot before going on without"),
			jsonFlag(),
			durationFlag("confirm-timeout", 90*time.Second, "how long to wait for evidence"),
			boolFlag("from-now", "a new target owes only the markers still to come"),
			allTablesFlag(),
		},

		electricFlags(),
		webhookFlags(),
		subscriberFlags(),
	)
}

func allTablesFlag() cli.Flag {
	return boolFlag("allow-all-tables", "install although a FOR ALL TABLES publication will carry shapedrop's tables")
}

// addTargets has each kind of target read its flags. None of them connects yet.
func (s *session) addTargets() error {
	for _, add := range []func(*session) error{
		addUpkeep, // first, so that the targets' hooks see what it publishes
		addElectrics,
		addWebhooks,
		addSubscribers,
	} {
		if err := add(s); err != nil {
			return err
		}
	}
	seen := map[string]bool{}
	for _, target := range s.targets {
		if seen[target.Name()] {
			return usagef("two targets are both known as %s: tell them apart by writing NAME=URL", target.Name())
		}
		seen[target.Name()] = true
	}
	return nil
}

// address is the value of a target's flag: URL, or NAME=URL.
type address struct{ name, url string }

const addressStart = `(?:([\w.-]+)=)?[a-z][a-z0-9+]*://`

var (
	namedAddress = regexp.MustCompile(`^` + addressStart)
	nextAddress  = regexp.MustCompile(`([,\s]+)` + addressStart)
)

// addresses reads a target's flag.
func addresses(c *cli.Context, flag string) (all []address) {
	for _, value := range c.StringSlice(flag) {
		all = append(all, splitAddresses(value)...)
	}
	return all
}

// splitAddresses reads one value, which in a variable may hold several URLs
// with commas or spaces between.
func splitAddresses(value string) []address {
	value = strings.TrimSpace(value)
	if next := nextAddress.FindStringSubmatchIndex(value); next != nil {
		return append(splitAddresses(value[:next[2]]), splitAddresses(value[next[3]:])...)
	}
	if match := namedAddress.FindStringSubmatch(value); match != nil && match[1] != "" {
		return []address{{name: match[1], url: value[len(match[1])+1:]}}
	}
	return []address{{url: value}}
}
