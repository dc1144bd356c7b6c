package check

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/tool"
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

// planCommand has one pending migration, with no file, to which all findings are put down.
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

// forgetCreation has a capture mark a table even in the transaction that created it, since
// some tools run all of their migrations in one.
const forgetCreation = `
	CREATE FUNCTION shapedrop.forget_creation() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.created_in := NULL; RETURN NEW; END';
	CREATE TRIGGER forget_creation BEFORE INSERT ON shapedrop.baseline FOR EACH ROW EXECUTE FUNCTION shapedrop.forget_creation()`

// applyCommand reports the difference that the command makes, as exec would mark it. On an
// empty database that would show nothing, so there the event triggers capture each statement.
func (r *replayer) applyCommand(ctx context.Context) error {
	all := r.plan.pending[0]
	if err := r.prepareToMigrate(ctx, all, true); err != nil {
		return err
	}
	if r.git == nil && r.baseline == nil {
		r.Progress("nothing says which migrations are deployed, so all are checked: pass --git-base, --baseline or --db")
		_, err := sql.Install(ctx, r.conn, sql.InstallOptions{AllTables: true, EventTriggers: true})
		if err == nil {
			_, err = r.conn.Exec(ctx, forgetCreation)
		}
		if err != nil {
			return r.stop(cannotAnalyse("Pass --git-base, --baseline or --db, or make the role of --scratch-db a superuser.",
				"following the command from an empty database takes event triggers: %s", r.errorMessage(err)))
		}
	}
	return r.traced(ctx, func() error {
		r.trace.last, r.trace.stale = &statement{file: all}, true
		before, err := r.historyValues(ctx)
		if err != nil {
			return err
		}
		failed := newFinding(finding.MigrationFailed, "%s fails", r.Command.Name)
		failed.Fix = "Its own output says why. If it needs an extension or a role, supply that with --setup."
		// What it committed before it failed is reported too.
		if err := r.runCommand(ctx, "", failed); errors.Is(err, errStopped) {
			return nil
		} else if err != nil {
			return err
		}
		after, err := r.historyValues(ctx)
		if err != nil || !slices.Equal(before, after) {
			return err
		}
		return r.explainNothingPending(ctx, after)
	})
}

// historyValues returns every value in the tool's history table, or nil if none is known.
func (r *replayer) historyValues(ctx context.Context) (values []string, err error) {
	// The command itself may have created it.
	history, err := r.readHistory(ctx)
	if err != nil {
		return nil, err
	}
	table, err := r.qualifiedName(ctx, history.Table)
	if table != "" {
		err = r.conn.QueryRow(ctx, "SELECT ARRAY(SELECT coalesce(value, '') FROM "+table+" t, jsonb_each_text(to_jsonb(t.*)) ORDER BY 1)").Scan(&values)
	}
	return values, err
}

// explainNothingPending looks into a run that left the history as it was. The run at the base
// may have seen the branch's migrations: through a link, an absolute path, or a build.
func (r *replayer) explainNothingPending(ctx context.Context, recorded []string) error {
	if recorded == nil {
		if r.git != nil {
			r.Progress("no history table shows that the base's run left the branch's migrations out: name it with --table")
		}
		return nil
	}
	r.plan.basis += ", where nothing was pending"
	if r.git == nil {
		return nil
	}
	added, err := r.git.addedFiles(ctx)
	for _, name := range added {
		// Tools record a file's name, with or without its extension, or the number that it starts with.
		stem := strings.TrimSuffix(path.Base(name), path.Ext(name))
		number, _, numbered := strings.Cut(stem, "_")
		if slices.ContainsFunc(recorded, func(value string) bool {
			return value == path.Base(name) || numbered && (value == stem || tool.CompareVersions(value, number) == 0) && strings.ContainsAny(number, "0123456789")
		}) {
			r.add(cannotAnalyse("Have the command find its migrations by a relative path, and not through a workspace link or an earlier build. "+
				"Or use --db or --baseline in place of --git-base.", "%s had applied %s at %s already, although this branch adds it", r.Command.Name, name, r.git.ref))
			break
		}
	}
	return err
}

// runCommand reports failed if the command fails.
func (r *replayer) runCommand(ctx context.Context, dir string, failed finding.Finding) error {
	if r.live != nil {
		set := "SELECT set_config('search_path', " + pg.Literal(r.live.SearchPath) + ", false);" +
			"ALTER DATABASE " + pg.Ident(r.scratch.Config.Database) + " SET search_path FROM CURRENT; SET search_path = pg_catalog"
		if _, err := r.conn.Exec(ctx, set); err != nil {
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
		r.start.baseFailed = r.trace == nil
		return r.stop(failed)
	}
	return nil
}
