package commands

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/meter"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/restream"
	"github.com/shapedrop/shapedrop/sql"
)

func restreamCommand() *cli.Command {
	return &cli.Command{
		Name:      "restream",
		Usage:     "send each row of some tables through the stream again",
		ArgsUsage: "TABLE…",
		Description: "Updates each row to what it is, in short batches, so that a reader which upserts gets the right values.\n" +
			"No trigger fires. It cannot remove rows from a copy. If it is interrupted, run it again to resume.",
		Category: categoryPurge,
		Flags:    []cli.Flag{dbFlag(), maxLagFlag(), dryRunFlag(), jsonFlag()},
		Action:   withDB(1, -1, restreamTables),
	}
}

// restreamed is one table of the command's output.
type restreamed struct {
	oid       uint32
	Schema    string   `json:"schema"`
	Table     string   `json:"table"`
	Rows      int64    `json:"rows"`
	WAL       int64    `json:"wal_bytes"`
	Resumed   bool     `json:"resumed"`
	Resumable bool     `json:"resumable"`
	Position  *string  `json:"position"`
	Warnings  []string `json:"warnings"`
}

func restreamTables(ctx context.Context, s *session) (err error) {
	options := restream.Options{DryRun: s.flags.Bool("dry-run")}
	if options.MaxLag, err = s.maxLag(); err != nil {
		return err
	}
	tables, err := s.tablesToRestream(ctx)
	if err != nil {
		return err
	}
	if !options.DryRun {
		if options.Unrecorded, err = s.captureBeforeRestream(ctx); err != nil {
			return err
		}
	}
	for _, table := range tables {
		if err := s.restreamTable(ctx, table, options); err != nil {
			return err
		}
	}
	s.out.Line("a restream cannot remove rows from a copy: one that holds rows which the table does not has to be copied again")
	if err := s.out.JSON(struct {
		DryRun bool          `json:"dry_run"`
		Tables []*restreamed `json:"tables"`
	}{options.DryRun, tables}); err != nil {
		return fmt.Errorf("print the result: %w", err)
	}
	return nil
}

// tablesToRestream finds the named tables, and fails if any of them would be refused.
func (s *session) tablesToRestream(ctx context.Context) (tables []*restreamed, err error) {
	var oids []uint32
	for i, name := range s.flags.Args().Slice() {
		t := &restreamed{}
		if t.Schema, t.Table, err = s.findTable(ctx, name); err == nil {
			err = s.Pool.QueryRow(ctx, "SELECT $1::text::regclass::oid", pgx.Identifier{t.Schema, t.Table}.Sanitize()).Scan(&t.oid)
		}
		if err != nil && s.flags.NArg() > 1 {
			err = fmt.Errorf("table %d of %d: %w", i+1, s.flags.NArg(), err)
		}
		if err != nil {
			return nil, err
		}
		if !slices.Contains(oids, t.oid) {
			oids, tables = append(oids, t.oid), append(tables, t)
		}
	}
	refusals, err := restream.Refusals(ctx, s.Pool, oids...)
	for _, oid := range oids {
		if refusal := refusals[oid]; refusal != nil {
			err = errors.Join(err, refusal)
		}
	}
	return tables, err
}

// captureBeforeRestream marks what has changed, so that the restream counts for it. Where
// shapedrop cannot be installed, the restream goes ahead with no record.
func (s *session) captureBeforeRestream(ctx context.Context) (unrecorded bool, err error) {
	switch failure := s.EnsureInstalled(ctx); {
	case failure == nil:
		_, err = sql.Capture(ctx, s.Pool, sql.CaptureOptions{Source: "restream"})
		return false, err
	case errors.Is(failure, sql.ErrAllTables):
		s.out.Progress("this restream cannot be resumed, since shapedrop is not installed beside a FOR ALL TABLES publication: see shapedrop install")
	case ctx.Err() == nil:
		s.out.Progress("this restream cannot be resumed: " + failure.Error())
	}
	return true, ctx.Err()
}

func (s *session) restreamTable(ctx context.Context, t *restreamed, options restream.Options) error {
	progress := meter.New(s.flags.App.ErrWriter, s.out.Progress)
	options.Progress = progress.Set
	result, err := restream.Run(ctx, s.Pool, t.oid, options)
	progress.Close()
	if err != nil {
		if result.Resumable && result.Rows > 0 {
			s.out.Progress(fmt.Sprintf("stopped after %s: the next restream of this table goes on from there", display.Count(result.Rows, "row")))
		}
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		return err
	}
	t.Rows, t.WAL, t.Resumed, t.Resumable = result.Rows, result.WAL, result.Resumed, result.Resumable
	t.Warnings = append([]string{}, result.Warnings...)

	var wal string
	if err := s.Pool.QueryRow(ctx, "SELECT pg_catalog.pg_size_pretty($1::int8)", result.WAL).Scan(&wal); err != nil {
		return err
	}
	format := "%s: %s sent, in %s of WAL"
	if options.DryRun {
		format = "%s: about %s to send, in up to about %s of WAL; nothing was changed"
	}
	line := fmt.Sprintf(format, display.Name(t.Schema, t.Table), display.Count(result.Rows, "row"), wal)
	if result.Resumed {
		line += "; it resumes an earlier restream"
	}
	if result.Position != 0 {
		t.Position = new(result.Position.String())
		line += "; a reader has them all once it passes " + *t.Position
	}
	s.out.Line("%s", line)
	for _, warning := range result.Warnings {
		s.out.Line("warning: %s", warning)
	}
	return nil
}
