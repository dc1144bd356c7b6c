package commands

import (
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify"
)

func zeroFlags() []cli.Flag {
	return []cli.Flag{
		listFlag("zero", "the zero-cache at `[NAME=]URL`; its password is in ZERO_ADMIN_PASSWORD"),
		listFlag("zero-app-id", "Zero's ZERO_APP_ID, as `[NAME=]ID` (default: zero)"),
		listFlag("zero-change-db", "Zero's ZERO_CHANGE_DB, as `[NAME=]URL`, if that is not --db"),
	}
}

func openZeros(s *session, _ *pgxpool.Pool) ([]notify.Target, error) {
	if len(addresses(s.flags, "zero")) > 0 {
		return nil, usagef("--zero is not built yet")
	}
	return nil, nil
}
