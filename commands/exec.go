package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/jackc/pgx/v5"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/commands/internal/child"
	"github.com/shapedrop/shapedrop/notify"
)

func execCommand() *cli.Command {
	return &cli.Command{
		Name:      "exec",
		Usage:     "run another migration tool, then mark, purge and confirm",
		ArgsUsage: "-- COMMAND [ARGUMENT...]",
		Description: "The command gets this process's streams and signals, and its variables except those that name\n" +
			"another database. If it fails, what it committed is still purged, and its exit code is shapedrop's.\n" +
			"With --json its output goes to stderr.",
		Category: categoryMigrate,
		Flags:    targetFlags(),
		Action:   withDB(1, -1, runExec),
	}
}

func runExec(ctx context.Context, s *session) error {
	run := s.newRun()
	defer run.close()
	command := exec.Command(s.flags.Args().First(), s.flags.Args().Tail()...) //nolint:noctx // it is stopped by signals alone
	if _, err := exec.LookPath(command.Path); err != nil {
		return run.abandon(usagef("%v: check the command that follows --", err))
	}
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	if s.flags.Bool("json") {
		command.Stdout = os.Stderr
	}

	err := s.ensureInstalled(ctx)
	if err == nil {
		err = run.capture(ctx, "reconcile")
	}
	if err == nil {
		command.Env = s.commandEnv(ctx, s.flags.App.Metadata["env"].(envFile))
		err = run.start(ctx)
	}
	var before string
	if err == nil {
		before, err = s.catalogVersion(ctx)
	}
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return run.abandon(err)
	}

	code, failure := child.Run(command)
	if failure == nil && code != 0 {
		failure = &exitError{code, fmt.Errorf("%s exited with code %d", command.Args[0], code)}
	}
	// A signal that stopped the command was meant for it. The next one stops us.
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx)
	}
	// Failing to look costs only the hint: the capture reports what is wrong.
	if after, _ := s.catalogVersion(ctx); after == before {
		run.report.CatalogUnchanged = true
		notify.Progress(ctx, fmt.Sprintf("saw no change in the catalog of database %q: "+
			"if %s should have made one, check that it uses the same database as --db", s.config.Database, command.Args[0]))
	}
	return run.confirm(ctx, errors.Join(failure, run.capture(ctx, "exec")))
}

// catalogVersion returns a value that any DDL in the database changes, also DDL
// that needs no marker. A catalog row that is written gets a new xmin.
func (s *session) catalogVersion(ctx context.Context) (version string, err error) {
	err = pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
		// Another role could overload a function on the search_path.
		if _, err := tx.Exec(ctx, "SET LOCAL search_path = pg_catalog, pg_temp"); err != nil {
			return err
		}
		// The catalogs left out change with no DDL.
		var query string
		err := tx.QueryRow(ctx, `
			SELECT string_agg(format('SELECT xmin FROM %I', relname), ' UNION ALL ') FROM pg_class
			WHERE relnamespace = 'pg_catalog'::regnamespace AND relkind = 'r' AND NOT relisshared AND has_table_privilege(oid, 'SELECT')
			  AND relname !~ '^pg_(statistic(_ext_data)?$|largeobject|subscription_rel)'`).Scan(&query)
		if err != nil {
			return err
		}
		return tx.QueryRow(ctx, `SELECT concat(count(*), ' ', sum(xmin::text::bigint)) FROM (`+query+`) written`).Scan(&version)
	})
	if err != nil {
		return "", fmt.Errorf("read the catalog: %w", err)
	}
	return version, nil
}
