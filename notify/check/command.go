package check

import (
	"context"
	"errors"
	"fmt"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/sql"
)

// Command is a migration tool that check runs, since its migrations are code. Its
// findings name tables, and no file. What is pending is what it runs on top of the first
// of these that Options has:
//
//	GitBase   what it leaves when it is run in a checkout of the base, after any Baseline
//	Baseline  that dump
//	DB        a dump of its schema, and of the tool's history
//	none      an empty database
type Command struct {
	// Name appears in the report, so it holds no secret.
	Name string
	// Run runs the tool in dir, which is "" for the working folder. It must migrate the
	// database at url, and no other. tls says whether that takes TLS.
	Run func(ctx context.Context, dir, url string, tls bool) error
}

// planCommand stands one nameless migration for all that the command does.
func (a *analysis) planCommand() plan {
	start := "an empty database"
	switch {
	case a.git != nil:
		start = "what it leaves at " + a.git.ref
	case a.Baseline != "":
		start = "the baseline"
	case a.live != nil:
		start = "the database's schema"
	}
	return plan{pending: []*migration{{file: &file{}}}, basis: fmt.Sprintf("%s, run on %s", a.Command.Name, start)}
}

// runAtBase has the command bring the scratch database to where the base branch is.
func (r *replayer) runAtBase(ctx context.Context) error {
	if r.git == nil {
		return nil
	}
	r.Progress("running " + r.Command.Name + " in a checkout of " + r.git.ref)
	return r.git.inCheckout(ctx, func(dir string) error {
		return r.runCommand(ctx, dir, cannotAnalyse("The checkout has only committed files, and links to the folders of dependencies. "+
			"If the command needs more, start from a dump with --baseline in place of --git-base.", "%s fails at %s", r.Command.Name, r.git.ref))
	})
}

// applyCommand reports the difference that the command makes, as exec would mark it. On an
// empty database that would show nothing, so there the event triggers capture each step.
func (r *replayer) applyCommand(ctx context.Context) error {
	all := r.plan.pending[0]
	if err := r.prepareToMigrate(ctx, all, true); err != nil {
		return err
	}
	if r.git == nil && r.baseline == nil {
		r.Progress("nothing says which migrations are deployed, so all are checked, and a table that is created and changed " +
			"in one transaction is no finding: pass --git-base, --baseline or --db")
		if _, err := sql.Install(ctx, r.conn, sql.InstallOptions{AllTables: true, EventTriggers: true}); err != nil {
			return r.stop(cannotAnalyse("Pass --git-base, --baseline or --db, or make the role of --scratch-db a superuser.",
				"following the command from an empty database takes event triggers: %s", r.errorMessage(err)))
		}
	}
	return r.traced(ctx, func() error {
		r.trace.last, r.trace.stale = &statement{file: all}, true
		const nextXID = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text"
		var before, after string
		if err := r.conn.QueryRow(ctx, nextXID).Scan(&before); err != nil {
			return err
		}
		failed := newFinding(finding.MigrationFailed, "%s fails", r.Command.Name)
		failed.Fix = "Its own output says why. If it needs an extension or a role, supply that with --setup."
		if err := r.runCommand(ctx, "", failed); err != nil && !errors.Is(err, errStopped) {
			return err
		}
		err := r.conn.QueryRow(ctx, nextXID).Scan(&after)
		if after == before {
			// So would a program that has the branch's migrations compiled in, once it has run at the base.
			r.plan.basis += ", where it wrote nothing"
		}
		return err
	})
}

// runCommand reports failed if the command fails.
func (r *replayer) runCommand(ctx context.Context, dir string, failed finding.Finding) error {
	if r.live != nil {
		path := "SELECT set_config('search_path', " + pg.Literal(r.live.SearchPath) + ", false);" +
			"ALTER DATABASE " + pg.Ident(r.scratch.Config.Database) + " SET search_path FROM CURRENT; SET search_path = pg_catalog"
		if _, err := r.conn.Exec(ctx, path); err != nil {
			return err
		}
	}
	relay, err := r.scratch.NewRelay(ctx, r.conn)
	if err != nil {
		return err
	}
	err = r.Command.Run(ctx, dir, relay.URL, relay.TLS)
	switch used := relay.Close(); {
	case ctx.Err() != nil:
		return ctx.Err()
	case !used:
		return r.stop(cannotAnalyse("Have the tool take its database from DATABASE_URL, or from the PG* variables. If it failed, its own output says why.",
			"%s never connected to the scratch database, and may have migrated another", r.Command.Name))
	case err != nil:
		failed.Message += ": " + err.Error()
		return r.stop(failed)
	}
	return nil
}
