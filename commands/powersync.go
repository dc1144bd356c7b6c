package commands

import (
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify"
)

func powerSyncFlags() []cli.Flag {
	return []cli.Flag{listFlag("powersync", "the PowerSync at `[NAME=]URL`; its token is in POWERSYNC_API_TOKEN")}
}

func openPowerSyncs(s *session, _ *pgxpool.Pool) ([]notify.Target, error) {
	if len(addresses(s.flags, "powersync")) > 0 {
		return nil, usagef("--powersync is not built yet")
	}
	return nil, nil
}
