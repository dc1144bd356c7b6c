package commands

import (
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/reader"
)

func readerFlags() []cli.Flag {
	return []cli.Flag{
		listFlag("reader", "whatever reads `[NAME=]SLOT`, such as Debezium or a wal2json feed"),
		listFlag("reader-publication", "a `[NAME=]PUBLICATION` that the slot is read with (default: any)"),
	}
}

func openReaders(s *session, pool *pgxpool.Pool) (targets []notify.Target, _ error) {
	var (
		names []string
		slots []string
	)
	for _, word := range words(s.flags, "reader") {
		name, slot, named := strings.Cut(word, "=")
		if !named {
			slot = name
		}
		names, slots = append(names, name), append(slots, slot)
	}
	publications, err := byTarget(words(s.flags, "reader-publication"), "reader-publication", "reader", names)
	if err != nil {
		return nil, err
	}
	options, err := s.mendOptions()
	if err != nil {
		return nil, err
	}
	for i, name := range names {
		target, err := reader.New(pool, reader.Config{Name: name, Slot: slots[i], Publications: publications[i]}, options)
		if err != nil {
			return nil, usagef("--reader: %w", err)
		}
		targets = append(targets, target)
	}
	return targets, nil
}
