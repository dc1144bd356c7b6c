package commands

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/display"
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
			// A subscriber need not have this table.
			tableFlag(),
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

// nameOmitted warns of each target that owes something and was not given, which
// is more often an unset variable than a choice, and returns them.
func (s *session) nameOmitted(ctx context.Context) []notify.Debt {
	given := []string{}
	for _, target := range s.targets {
		given = append(given, target.Name())
	}
	// Counting debts reads every marker, which most runs can be spared.
	var (
		others bool
		debts  []notify.Debt
	)
	err := s.pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM shapedrop.targets WHERE name <> ALL ($1::text[]))`, given).Scan(&others)
	if others {
		debts, err = s.ledger.Debts(ctx)
	}
	// Where shapedrop is not installed, nothing is owed.
	if pgErr, _ := errors.AsType[*pgconn.PgError](err); err != nil && (pgErr == nil || pgErr.Code != "42P01") {
		notify.Progress(ctx, fmt.Sprintf("could not look for targets that were left out: %v: see shapedrop markers --owed", explainConnection(err)))
	}
	debts = slices.DeleteFunc(debts, func(debt notify.Debt) bool { return debt.Owed == 0 || slices.Contains(given, debt.Target) })
	for _, debt := range debts {
		notify.Progress(ctx, fmt.Sprintf("%s owes %s, and was not given as a target: pass it to shapedrop confirm, "+
			"or if it is gone for good run shapedrop markers --forget '%s'",
			debt.Target, display.Count(debt.Owed, "purge"), strings.ReplaceAll(debt.Target, "'", `'\''`)))
	}
	return debts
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
