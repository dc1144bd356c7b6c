package commands

import (
	"net"
	"net/url"
	"strconv"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/subscriber"
)

func subscriberFlags() []cli.Flag {
	return []cli.Flag{listFlag("subscriber", "a native subscriber at `[NAME=]URL`; name a chain from the top down")}
}

func openSubscribers(s *session, _ *pgxpool.Pool) ([]notify.Target, error) {
	options := subscriber.Options{
		Repair: s.flags.Bool("repair"), AllowDrop: s.flags.Bool("allow-drop"), AcceptLimits: s.flags.Bool("accept-limits"),
		Timeout: s.flags.Duration("confirm-timeout"), MaxPause: s.flags.Duration("max-pause"), VersionTable: s.flags.String("table"),
	}
	endpoints, err := subscriberEndpoints(s.flags)
	if err != nil || len(endpoints) == 0 {
		return nil, err
	}
	group, err := subscriber.New(s.direct, endpoints, options)
	if err != nil {
		return nil, usagef("--subscriber: %w", err)
	}
	return group.Targets(), nil
}

func subscriberEndpoints(c *cli.Context) ([]subscriber.Endpoint, error) {
	var endpoints []subscriber.Endpoint
	for _, address := range addresses(c, "subscriber") {
		// An empty string would mean the database of the PG* variables.
		if address.url == "" {
			return nil, usagef("--subscriber is empty: write postgres://user:password@host:5432/database")
		}
		config, err := parseDB("--subscriber", address.url)
		if err != nil {
			return nil, err
		}
		conn := config.ConnConfig
		if address.name == "" {
			// From the settings, since a host or a database may be given in the query.
			name := url.URL{Scheme: "postgres", Host: net.JoinHostPort(conn.Host, strconv.Itoa(int(conn.Port))), Path: conn.Database}
			address.name = name.String()
		}
		endpoints = append(endpoints, subscriber.Endpoint{Name: address.name, Config: conn})
	}
	return endpoints, nil
}
