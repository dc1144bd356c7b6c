package commands

import (
	"cmp"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify/reader"
	"github.com/shapedrop/shapedrop/notify/restream"
)

// repairFlags say what may be done to the targets. The commands that only read have none of them.
func repairFlags() []cli.Flag {
	return []cli.Flag{
		boolFlag("repair", "mend the copies: change and re-copy a subscriber's tables, and restream for other readers"),
		boolFlag("allow-drop", "let --repair drop the tables, columns and constraints that the publisher dropped"),
		boolFlag("allow-reload", "let --repair have Zero or PowerSync copy tables afresh, which makes their clients reload"),
		maxLagFlag(),
		typed(boolFlag("accept-limits", "take what now limits writes to published tables, such as a missing replica identity, as meant")),
	}
}

// checkRepair refuses flags that would allow nothing.
func (s *session) checkRepair() error {
	repair := s.flags.Bool("repair")
	switch {
	case s.flags.Bool("allow-drop") && !repair:
		return usagef("--allow-drop needs --repair: without it nothing is changed on a subscriber")
	case s.flags.Bool("allow-reload") && !repair:
		return usagef("--allow-reload needs --repair: without it no copy is mended")
	// In a fleet, another database may have such a target.
	case repair && s.name == "" && !slices.ContainsFunc(targetKinds(), func(kind targetKind) bool {
		return kind.repaired && len(s.flags.StringSlice(kind.name)) > 0
	}):
		return usagef("--repair has nothing to repair: name each subscriber with --subscriber URL, or another reader with --reader, --zero or --powersync")
	}
	return nil
}

func maxLagFlag() cli.Flag {
	flag := stringFlag("max-lag", "slow a restream while a slot or a standby is more than `LAG` behind, a size or a duration; 0 is no limit")
	flag.Value = restream.DefaultMaxLag
	return flag
}

func (s *session) maxLag() (restream.Lag, error) {
	lag, err := restream.ParseLag(cmp.Or(s.flags.String("max-lag"), restream.DefaultMaxLag))
	if err != nil {
		return lag, usagef("--max-lag: %w", err)
	}
	return lag, nil
}

// mendOptions are those of every target that is mended through the stream.
func (s *session) mendOptions() (reader.Options, error) {
	lag, err := s.maxLag()
	return reader.Options{Repair: s.flags.Bool("repair"), AllowReload: s.flags.Bool("allow-reload"), MaxLag: lag, Command: s.commandLine}, err
}
