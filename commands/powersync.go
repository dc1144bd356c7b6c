package commands

import (
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/powersync"
)

func powerSyncFlags() []cli.Flag {
	return []cli.Flag{listFlag("powersync", "the PowerSync at `[NAME=]URL`; its token is in POWERSYNC_API_TOKEN")}
}

func openPowerSyncs(s *session, pool *pgxpool.Pool) (targets []notify.Target, _ error) {
	options, err := s.mendOptions()
	if err != nil {
		return nil, err
	}
	for _, address := range addresses(s.flags, "powersync") {
		config := powersync.Config{Name: address.name, URL: address.url, Token: secretOf("POWERSYNC_API_TOKEN", address.name)}
		target, err := powersync.New(pool, config, options)
		if errors.Is(err, powersync.ErrToken) {
			return nil, usagef("--powersync: %w: set POWERSYNC_API_TOKEN to one of those under api.tokens in its configuration", err)
		} else if err != nil {
			return nil, usagef("--powersync: %w", err)
		}
		targets = append(targets, target)
	}
	return targets, nil
}
