package run

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/migrate"
)

// Verb is one of goose's ways to migrate, such as (*migrate.Migrator).Up.
type Verb func(*migrate.Migrator, context.Context) ([]migrate.Result, error)

// Migrate installs shapedrop if need be, and runs verb so that each migration
// commits with its markers. It overwrites the options Install, Pool, Starting and
// Marked, and adds a hook for Options.Publish and for each Participant.
//
// With Options.Preflight it first calls verb to see what that would run, as
// migrate.Migrator.Plan does. If that is anything, it may return ErrPreflight.
func (r *Run) Migrate(ctx context.Context, options migrate.Options, verb Verb) ([]migrate.Result, error) {
	// With nothing pending, Starting is not called. A verb such as redo may call it twice.
	var reportIdentities func(context.Context)
	starting := func(ctx context.Context) error {
		// The plan had nothing to do, and another run has changed the version since.
		if err := r.preflight(ctx); err != nil {
			return err
		}
		if reportIdentities == nil {
			reportIdentities = r.watchIdentities(ctx)
		}
		return r.prepare(ctx)
	}
	options.Install, options.Pool, options.Starting, options.Marked = r.db.InstallOptions(), r.db.Pool, starting, r.list
	options.Hooks = slices.Concat([]migrate.Hook{{Statement: r.db.reportIfSlow}}, options.Hooks, r.db.hooks)
	config := r.db.config.Copy()
	config.OnNotice = func(_ *pgconn.PgConn, notice *pgconn.Notice) {
		// Only shapedrop's notices are shown, since a migration's may quote a secret that
		// ENVSUB put in. They have SQLSTATE 01SD1. An event trigger from schema version 1
		// stays until a superuser replaces it, and its notice is known only by the hint.
		if notice.Code == "01SD1" || notice.Hint == "Run shapedrop reconcile." {
			notify.Progress(ctx, notice.Message)
		}
	}
	migrator, err := migrate.Open(ctx, config, options)
	if err != nil {
		return nil, err
	}
	defer migrator.Close()
	if r.needsPreflight() {
		// The verb itself will come upon the plan's error.
		if planned, _ := migrator.Plan(ctx, verb); len(planned) > 0 {
			if err := r.preflight(ctx); err != nil {
				return nil, err
			}
		}
	}
	if err := r.db.EnsureInstalled(ctx); err != nil {
		return nil, err
	}
	r.db.warnOfSharedPublications(ctx)
	r.begun = true
	r.report.Migrations, err = verb(migrator, ctx)
	if reportIdentities != nil {
		reportIdentities(context.WithoutCancel(ctx))
	}
	return r.report.Migrations, err
}

// reportIfSlow says which statement is slow, and whom it is waiting for.
func (d *Database) reportIfSlow(ctx context.Context, conn *pgx.Conn, statement migrate.Statement, run func() error) error {
	pid := conn.PgConn().PID()
	defer whileSlow(ctx, func(ctx context.Context, waited time.Duration) {
		message := fmt.Sprintf("%s:%d has run for %s", statement.File, statement.Line, waited)
		var blockers string
		_ = d.Pool.QueryRow(ctx, `SELECT array_to_string(pg_blocking_pids($1::int), ', ')`, int32(pid)).Scan(&blockers)
		if blockers != "" {
			message += ", and is waiting for a lock held by process " + blockers
		}
		notify.Progress(ctx, message)
	})()
	return run()
}
