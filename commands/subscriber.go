package commands

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify/subscriber"
)

func subscriberFlag() cli.Flag {
	return listFlag("subscriber", "a native subscriber at `[NAME=]URL`; name a chain from the top down")
}

func subscriberFlags() []cli.Flag {
	return []cli.Flag{
		subscriberFlag(),
		boolFlag("repair", "carry schema changes to the subscribers, and re-copy rows where needed"),
		boolFlag("allow-drop", "let --repair drop the tables, columns and constraints that the publisher dropped"),
		typed(boolFlag("accept-limits", "take what now limits writes to published tables, such as a missing replica identity, as meant")),
	}
}

func addSubscribers(s *session) error {
	options := subscriber.Options{
		Repair: s.flags.Bool("repair"), AllowDrop: s.flags.Bool("allow-drop"), AcceptLimits: s.flags.Bool("accept-limits"),
		Timeout: s.flags.Duration("confirm-timeout"), MaxPause: s.flags.Duration("max-pause"), VersionTable: s.flags.String("table"),
	}
	endpoints, err := subscriberEndpoints(s.flags)
	switch {
	case err != nil:
		return err
	case options.AllowDrop && !options.Repair:
		return usagef("--allow-drop needs --repair: without it nothing is changed on a subscriber")
	case options.Repair && len(endpoints) == 0:
		return usagef("--repair has nothing to repair: name each subscriber with --subscriber URL")
	case len(endpoints) == 0:
		return nil
	}
	group, err := subscriber.New(s.direct, endpoints, options)
	if err != nil {
		return usagef("--subscriber: %w", err)
	}
	s.closers = append(s.closers, group.Close)
	s.targets = append(s.targets, group.Targets()...)
	s.hooks = append(s.hooks, group.Hook())

	// Naming the subscribers lifts the refusal, as long as they are all there is.
	insist := s.install.AllTables
	s.install.AllTables = true
	s.install.BeforeCommit = func(ctx context.Context, tx pgx.Tx) error {
		return prepareSubscribers(ctx, tx, group, insist)
	}
	return nil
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

// prepareSubscribers runs in the transaction that installs or upgrades the schema.
func prepareSubscribers(ctx context.Context, tx pgx.Tx, group *subscriber.Group, insist bool) error {
	var allTables bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_catalog.pg_publication WHERE puballtables)`).Scan(&allTables)
	if err != nil || !allTables {
		return err
	}
	if !insist {
		slots, err := group.Unnamed(ctx)
		if err != nil {
			return err
		}
		if len(slots) > 0 {
			return fmt.Errorf("a FOR ALL TABLES publication will carry shapedrop's tables and stop any subscriber that lacks them, "+
				"and no --subscriber reads from slot %s: name its subscriber too, or go ahead with --allow-all-tables",
				strings.Join(slots, ", "))
		}
	}
	return group.Mirror(ctx, tx)
}
