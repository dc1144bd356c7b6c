package commands

import (
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/zero"
)

func zeroFlags() []cli.Flag {
	return []cli.Flag{
		listFlag("zero", "the zero-cache at `[NAME=]URL`; its password is in ZERO_ADMIN_PASSWORD"),
		listFlag("zero-app-id", "Zero's ZERO_APP_ID, as `[NAME=]ID[/SHARD]` (default: zero/0)"),
		listFlag("zero-change-db", "Zero's ZERO_CHANGE_DB, as `[NAME=]URL`, if that is not --db"),
	}
}

func openZeros(s *session, pool *pgxpool.Pool) (targets []notify.Target, _ error) {
	configs, err := zeroConfigs(s.flags)
	if err != nil {
		return nil, err
	}
	options, err := s.mendOptions()
	if err != nil {
		return nil, err
	}
	opened, err := zero.New(pool, configs, options)
	if err != nil {
		return nil, usagef("--zero: %w", err)
	}
	for _, target := range opened {
		targets = append(targets, target)
	}
	return targets, nil
}

func zeroConfigs(c *cli.Context) (configs []zero.Config, _ error) {
	zeros := addresses(c, "zero")
	for _, address := range zeros {
		configs = append(configs, zero.Config{Name: address.name, URL: address.url, Password: secretOf("ZERO_ADMIN_PASSWORD", address.name)})
	}
	apps, err := byTarget(namedWords(c, "zero-app-id"), "zero-app-id", "zero", zeros)
	if err != nil {
		return nil, err
	}
	changeDBs, err := byTarget(addresses(c, "zero-change-db"), "zero-change-db", "zero", zeros)
	if err != nil {
		return nil, err
	}
	for i := range configs {
		for _, app := range apps[i] {
			id, shard, sharded := strings.Cut(app, "/")
			number, err := strconv.ParseUint(shard, 10, 32)
			if sharded && err != nil {
				return nil, usagef("--zero-app-id is an id, or an id and a shard's number, as in zero/0")
			}
			configs[i].App, configs[i].Shard = id, uint(number)
		}
		for _, url := range changeDBs[i] {
			// An empty string would mean the database of the PG* variables.
			if url == "" {
				return nil, usagef("--zero-change-db is empty: write postgres://user:password@host:5432/database")
			}
			config, err := parseDB("--zero-change-db", url)
			if err != nil {
				return nil, err
			}
			configs[i].ChangeDB = config.ConnConfig
		}
	}
	return configs, nil
}
