package commands

import (
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/electric"
)

func electricFlags() []cli.Flag {
	return []cli.Flag{
		listFlag("electric", "purge the Electric at `[NAME=]URL`; its secret is in ELECTRIC_SECRET"),
		listFlag("electric-stream-id", "Electric's ELECTRIC_REPLICATION_STREAM_ID, as `[NAME=]ID`, where a database has several"),
		listFlag("electric-slot", "Electric's `[NAME=]SLOT`, if its stream id does not give it"),
		listFlag("electric-publication", "Electric's `[NAME=]PUBLICATION`, if its stream id does not give it"),
		electricVouchFlag(),
		boolFlag("electric-no-decoy", "never send a decoy; wait for Electric's own reconciler"),
		intFlag("electric-canaries", electric.DefaultCanaries, "the most tables that get a canary before a migration"),
		listFlag("shape", "an Electric shape that must be dead too, or that verify reads, as `TABLE?QUERY`, such as items?where=done"),
		stringFlag("require", "set `EVIDENCE` to witnessed, to refuse to settle for consumed"),
	}
}

func electricVouchFlag() cli.Flag {
	return listFlag("electric-vouch", "the `NAME`, or PREFIX*, of a publication, slot or standby whose readers a decoy cannot harm")
}

func openElectrics(s *session, pool *pgxpool.Pool) (targets []notify.Target, _ error) {
	instances, err := electricInstances(s.flags)
	if err != nil {
		return nil, err
	}
	options := electric.Options{
		Vouched:  words(s.flags, "electric-vouch"),
		NoDecoy:  s.flags.Bool("electric-no-decoy"),
		Canaries: s.flags.Int("electric-canaries"),
	}
	// A filter has commas and spaces in it, so a variable holds one shape a line.
	for _, value := range s.flags.StringSlice("shape") {
		options.Shapes = append(options.Shapes, strings.Split(strings.TrimSpace(value), "\n")...)
	}
	required := s.flags.String("require")
	switch options.RequireWitness = required == electric.Witnessed; {
	case required != "" && required != electric.Consumed && !options.RequireWitness:
		return nil, usagef("--require is %s or %s", electric.Witnessed, electric.Consumed)
	case len(instances) == 0 && (options.RequireWitness || options.Shapes != nil):
		return nil, usagef("--require and --shape are about Electric: name one with --electric URL")
	case len(instances) > 0 && options.Canaries == 0:
		return nil, usagef("--electric-canaries must be at least 1")
	}
	opened, err := electric.New(pool, instances, options)
	if err != nil {
		return nil, usagef("--electric: %w", err)
	}
	for _, target := range opened {
		targets = append(targets, target)
	}
	return targets, nil
}

func electricInstances(c *cli.Context) ([]electric.Instance, error) {
	var instances []electric.Instance
	given := addresses(c, "electric")
	for _, address := range given {
		instances = append(instances, electric.Instance{Name: address.name, URL: address.url, Secret: secretOf("ELECTRIC_SECRET", address.name)})
	}
	for flag, field := range map[string]func(*electric.Instance) *string{
		"electric-stream-id":   func(i *electric.Instance) *string { return &i.StreamID },
		"electric-slot":        func(i *electric.Instance) *string { return &i.Slot },
		"electric-publication": func(i *electric.Instance) *string { return &i.Publication },
	} {
		values, err := byTarget(namedWords(c, flag), flag, "electric", given)
		if err != nil {
			return nil, err
		}
		for i := range instances {
			for _, value := range values[i] {
				*field(&instances[i]) = value
			}
		}
	}
	return instances, nil
}
