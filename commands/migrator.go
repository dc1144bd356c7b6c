package commands

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/urfave/cli/v2"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/migrate"
)

// migrateFlags are those of the verbs that migrate.
func migrateFlags() []cli.Flag {
	verbose := boolFlag("verbose", "log where each statement starts")
	verbose.Aliases = []string{"v"}
	return slices.Concat(
		[]cli.Flag{
			dirFlag(),
			boolFlag("allow-missing", "apply migrations that are older than the last one applied"),
			noVersioningFlag(),
			durationFlag("timeout", 0, "how long all the migrations together may take"),
			durationFlag("lock-timeout", 0, "how long a transactional migration may wait for any one lock"),
			intFlag("lock-retries", 3, "how often to try again after --lock-timeout"),
			verbose,
		},
		publishFlags(),

		targetFlags(),
	)
}

func noVersioningFlag() cli.Flag {
	return boolFlag("no-versioning", "run the files without the version table, as for seed data")
}

// migrationDir opens --dir.
func migrationDir(c *cli.Context) (fs.FS, error) {
	dir := c.String("dir")
	info, err := os.Stat(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("there is no folder %s: pass the migrations' folder as --dir", dir)
	case err != nil:
		return nil, fmt.Errorf("--dir: %w", err)
	case !info.IsDir():
		return nil, fmt.Errorf("%s is a file: pass its folder as --dir", dir)
	}
	return os.DirFS(dir), nil
}

// openMigrator opens one that tells run, if not nil, what it does.
func (s *session) openMigrator(ctx context.Context, run *run) (*migrate.Migrator, error) {
	dir, err := migrationDir(s.flags)
	if err != nil {
		return nil, err
	}
	options := migrate.Options{
		FS:           dir,
		Table:        s.flags.String("table"),
		AllowMissing: s.flags.Bool("allow-missing"),
		NoVersioning: s.flags.Bool("no-versioning"),
		LockTimeout:  s.flags.Duration("lock-timeout"),
		LockRetries:  s.flags.Int("lock-retries"),
		Install:      s.install,
		Pool:         s.pool,
		Hooks:        append([]migrate.Hook{{Statement: s.watchStatement}}, s.hooks...),
	}
	if run != nil {
		options.Starting, options.Observe, options.Marked = run.start, run.migrated, run.marked
	}
	config := s.config.Copy()
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		// Only our own: a migration's may quote what ENVSUB put in it.
		if notice.Hint == "Run shapedrop reconcile." {
			notify.Progress(ctx, notice.Message)
		}
	}
	return migrate.Open(ctx, config, options)
}

// watchStatement says what a slow statement is, and who it is waiting for.
func (s *session) watchStatement(ctx context.Context, conn *pgx.Conn, statement migrate.Statement, run func() error) error {
	place := fmt.Sprintf("%s:%d", statement.File, statement.Line)
	if s.flags.Bool("verbose") {
		notify.Progress(ctx, "running "+place)
	}
	pid := conn.PgConn().PID()
	defer whileSlow(ctx, func(ctx context.Context, waited time.Duration) {
		message := fmt.Sprintf("%s has run for %s", place, waited)
		var blockers string
		_ = s.pool.QueryRow(ctx, `SELECT array_to_string(pg_blocking_pids($1::int), ', ')`, int32(pid)).Scan(&blockers)
		if blockers != "" {
			message += ", and is waiting for a lock held by process " + blockers
		}
		notify.Progress(ctx, message)
	})()
	return run()
}
