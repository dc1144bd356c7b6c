package commands

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify"
)

// A targetKind is all that the command line knows of one kind of target. Whatever
// else a target needs, it says through the interfaces of packages notify and run.
type targetKind struct {
	// name is the flag that gives a target's address.
	name string
	// flags say which targets there are.
	flags func() []cli.Flag
	// repaired says that they act only under --repair.
	repaired bool
	// open reads the flags, and connects to nothing. pool is the database's.
	open func(s *session, pool *pgxpool.Pool) ([]notify.Target, error)
}

func targetKinds() []targetKind {
	return []targetKind{
		{"electric", electricFlags, false, openElectrics},
		{"webhook", webhookFlags, false, openWebhooks},
		{"subscriber", subscriberFlags, true, openSubscribers},
		{"reader", readerFlags, true, openReaders},
		{"zero", zeroFlags, true, openZeros},
		{"powersync", powerSyncFlags, true, openPowerSyncs},
	}
}

// targetFlags are those of every command that has purges collected.
func targetFlags() []cli.Flag {
	flags := []cli.Flag{
		dbFlag(),
		stringFlag("slot-db", "a direct `URL` for the replication slot, where --db is a pooler"),
		durationFlag("slot-timeout", 3*time.Second, "how long to wait for a slot before going on without"),
		jsonFlag(),
		durationFlag("confirm-timeout", 90*time.Second, "how long to wait for evidence"),
		boolFlag("from-now", "a new target owes only the markers still to come"),
		boolFlag("strict", "examine the targets before migrating, and exit 3 if one that the ledger knows is left out (default under --environment)"),
		allTablesFlag(),
		// A subscriber need not have this table.
		tableFlag(),
	}
	return slices.Concat(flags, ignoreFlags(), kindFlags(true))
}

// kindFlags are those of every kind of target, with or without those of --repair.
func kindFlags(repairs bool) (flags []cli.Flag) {
	for _, kind := range targetKinds() {
		flags = append(flags, kind.flags()...)
	}
	if repairs {
		flags = append(flags, repairFlags()...)
	}
	return flags
}

func targetFlagNames() (names []string) {
	for _, kind := range targetKinds() {
		names = append(names, "--"+kind.name)
	}
	return names
}

func allTablesFlag() cli.Flag {
	return boolFlag("allow-all-tables", "install although a FOR ALL TABLES publication will carry shapedrop's tables")
}

func (s *session) openTargets(pool *pgxpool.Pool) (all []notify.Target, _ error) {
	if err := s.checkRepair(); err != nil {
		return nil, err
	}
	for _, kind := range targetKinds() {
		targets, err := kind.open(s, pool)
		if all = append(all, targets...); err != nil {
			return all, err
		}
	}
	return all, nil
}

func (s *session) requireTargets() error {
	if len(s.Targets) > 0 || s.fleetHasTargets {
		return nil
	}
	names := targetFlagNames()
	last := len(names) - 1
	if in := invocationOf(s.flags); in.environment == "" && len(in.environments) > 0 {
		return usagef("%s needs a target: choose an --environment, of %s", s.flags.Command.Name, strings.Join(in.environments, ", "))
	}
	return usagef("%s needs a target: pass %s or %s", s.flags.Command.Name, strings.Join(names[:last], ", "), names[last])
}

// address is the value of a target's flag: URL, or NAME=URL. A slot or a setting may stand for the URL.
type address struct{ name, url string }

var (
	namedAddress = regexp.MustCompile(`^(?:([\w.-]+)=)?(?:[a-z][a-z0-9+]*://|(?:host|hostaddr|dbname|service|user|port)=)`)
	nextAddress  = regexp.MustCompile(`([,\s]+)(?:[\w.-]+=)?[a-z][a-z0-9+]*://`)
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

// words reads a list flag, one of whose values may hold several names.
func words(c *cli.Context, flag string) []string {
	return strings.FieldsFunc(strings.Join(c.StringSlice(flag), ","), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// namedWords reads a list flag whose items are [NAME=]VALUE, where no value holds a = or a space.
func namedWords(c *cli.Context, flag string) (items []address) {
	for _, word := range words(c, flag) {
		name := itemName.FindString(word)
		items = append(items, address{strings.TrimSuffix(name, "="), word[len(name):]})
	}
	return items
}

// byTarget deals the items of a flag to the targets of one kind, by their names. An
// item needs no name where there is only one target.
func byTarget(items []address, flag, kind string, targets []address) ([][]string, error) {
	values := make([][]string, len(targets))
	for _, item := range items {
		which := slices.IndexFunc(targets, func(target address) bool { return item.name == "" || target.name == item.name })
		if which < 0 || item.name == "" && len(targets) > 1 {
			return nil, usagef("--%s is for which --%s? Give each a name, as in --%[2]s NAME=… --%[1]s NAME=VALUE", flag, kind)
		}
		values[which] = append(values[which], item.url)
	}
	return values, nil
}

// secretOf returns a target's secret: that in VARIABLE_NAME if it has a name, or else that in VARIABLE.
func secretOf(variable, name string) string {
	suffix := strings.NewReplacer("-", "_", ".", "_").Replace(strings.ToUpper(name))
	return cmp.Or(os.Getenv(variable+"_"+suffix), os.Getenv(variable))
}
