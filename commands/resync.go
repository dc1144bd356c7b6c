package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/meter"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/subscriber"
)

func resyncCommand() *cli.Command {
	return &cli.Command{
		Name:      "resync",
		Usage:     "re-copy one table on one subscriber",
		ArgsUsage: "TABLE",
		Description: "Applies the differences from --db, the subscriber's direct publisher, in one transaction,\n" +
			"while replication goes on. If it is interrupted, run it again.",
		Category: categoryPurge,
		Flags: []cli.Flag{
			dbFlag(),
			listFlag("subscriber", "the subscriber's `URL`"),
			boolFlag("dry-run", "count the differences, and change nothing"),
			boolFlag("mirror", "also make kinds of change that are not published, such as deletes"),
			boolFlag("enable", "enable the subscription if it is disabled"),
			maxPauseFlag(),
			durationFlag("confirm-timeout", 90*time.Second, "how long to wait for locks, and for the subscriber to catch up"),
			jsonFlag(),
		},
		Action: withDB(1, 1, resync),
	}
}

func maxPauseFlag() cli.Flag {
	return durationFlag("max-pause", time.Second, "the longest that a table's writers may be held at a time")
}

func (s *session) requirePause() error {
	if s.flags.Duration("max-pause") == 0 {
		return usagef("--max-pause cannot be 0: writers have to pause for a few milliseconds")
	}
	return nil
}

func resync(ctx context.Context, s *session) error {
	named := addresses(s.flags, "subscriber")
	if len(named) != 1 || named[0].url == "" {
		return usagef("resync works on one subscriber: pass --subscriber URL once")
	}
	if err := s.requirePause(); err != nil {
		return err
	}
	config, err := parseDB("--subscriber", named[0].url)
	if err != nil {
		return err
	}
	schema, table, err := s.findTable(ctx, s.flags.Args().First())
	if err != nil {
		return err
	}

	const noTimeout = 365 * 24 * time.Hour
	progress := meter.New(s.flags.App.ErrWriter, s.out.Progress)
	counts, err := subscriber.Resync(ctx, s.config, config.ConnConfig, schema, table, subscriber.ResyncOptions{
		DryRun:   s.flags.Bool("dry-run"),
		Mirror:   s.flags.Bool("mirror"),
		Enable:   s.flags.Bool("enable"),
		MaxPause: s.flags.Duration("max-pause"),
		Timeout:  cmp.Or(s.flags.Duration("confirm-timeout"), noTimeout),
		Progress: func(at subscriber.ResyncProgress) { progress.Set(at.Stage, at.Rows, at.Total) },
	})
	progress.Close()
	if err != nil {
		return err
	}
	return s.printResync(schema, table, counts)
}

// findTable reads a name as SQL would, along the search_path.
func (s *session) findTable(ctx context.Context, name string) (schema, table string, err error) {
	err = s.Pool.QueryRow(ctx, `
		SELECT n.nspname::text, c.relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE c.oid = to_regclass($1::text)`, name).Scan(&schema, &table)
	// The name is not repeated, since a stray argument is often a connection string.
	pgErr, _ := errors.AsType[*pgconn.PgError](err)
	if errors.Is(err, pgx.ErrNoRows) || pgErr != nil && (pgErr.Code == "42602" || pgErr.Code == "42601" || pgErr.Code == "0A000") {
		err = errors.New(`the database has no such table: write its name as SQL does, such as orders or sales."Order Lines"`)
	}
	return schema, table, err
}

func (s *session) printResync(schema, table string, counts subscriber.ResyncCounts) error {
	dryRun := s.flags.Bool("dry-run")
	format := "%s: %d inserted, %d updated, %d deleted, of %s; writers paused for %d ms"
	if dryRun {
		format = "%s: %d to insert, %d to update, %d to delete, of %s; writers paused for %d ms; nothing was changed"
	}
	s.out.Line(format, display.Name(schema, table), counts.Inserted, counts.Updated, counts.Deleted,
		display.Count(counts.Rows, "row"), counts.Pause.Milliseconds())
	if counts.Approximate {
		s.out.Line("these counts include changes that have yet to reach the subscriber")
	}
	for _, warning := range counts.Warnings {
		s.out.Line("warning: %s", warning)
	}
	if err := s.out.JSON(struct {
		Schema      string   `json:"schema"`
		Table       string   `json:"table"`
		DryRun      bool     `json:"dry_run"`
		Inserted    int64    `json:"inserted"`
		Updated     int64    `json:"updated"`
		Deleted     int64    `json:"deleted"`
		Rows        int64    `json:"rows"`
		Pause       float64  `json:"pause_ms"`
		Approximate bool     `json:"approximate"`
		Warnings    []string `json:"warnings"`
	}{
		schema, table, dryRun, counts.Inserted, counts.Updated, counts.Deleted, counts.Rows,
		float64(counts.Pause.Microseconds()) / 1000, counts.Approximate, append([]string{}, counts.Warnings...),
	}); err != nil {
		return fmt.Errorf("print the result: %w", err)
	}
	return nil
}
