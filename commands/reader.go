package commands

import (
	"cmp"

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
	slots := namedWords(s.flags, "reader")
	for i, slot := range slots {
		slots[i].name = cmp.Or(slot.name, slot.url)
	}
	publications, err := byTarget(namedWords(s.flags, "reader-publication"), "reader-publication", "reader", slots)
	if err != nil {
		return nil, err
	}
	options, err := s.mendOptions()
	if err != nil {
		return nil, err
	}
	for i, slot := range slots {
		target, err := reader.New(pool, reader.Config{Name: slot.name, Slot: slot.url, Publications: publications[i]}, options)
		if err != nil {
			return nil, usagef("--reader: %w", err)
		}
		targets = append(targets, target)
	}
	return targets, nil
}
