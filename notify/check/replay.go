package check

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/scratchdb"
	"github.com/shapedrop/shapedrop/notify/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/sql"
)

// errStopped says that a finding explains why the analysis went no further.
var errStopped = errors.New("the analysis stopped")

// ourSchema matches the word shapedrop, except in a shapedrop:allow directive.
var ourSchema = regexp.MustCompile(`(?i)\bshapedrop\b[^:]`)

// replayer runs the plan on the scratch database.
type replayer struct {
	*analysis
	scratch *scratchdb.DB
	// conn is a session of our own, which no migration's SET can reach.
	conn *pgx.Conn
	// serverVersion is the scratch server's major version.
	serverVersion int
	// realTables holds the real database's table for each scratch OID.
	realTables map[uint32]*catalog.Table
	// trace is nil while the history runs.
	trace *trace
	// running holds the files that the Source is applying, by name.
	running map[string]*migration
	// failed is the statement that failed. It is zero if none has.
	failed statement
}

func (r *replayer) run(ctx context.Context) (err error) {
	settings := r.scratch.Config.RuntimeParams
	// The scratch tables are empty, and the real ones may not be.
	settings["shapedrop.assume_rows"] = "on"
	if r.live != nil {
		settings["search_path"] = r.live.SearchPath
	}
	// Unlike pg.Connect, this keeps statements prepared, and most run once for each file.
	if r.conn, err = pgx.ConnectConfig(ctx, sql.OwnSettings(r.scratch.Config)); err != nil {
		return err
	}
	defer r.conn.Close(context.WithoutCancel(ctx))
	if _, err := r.conn.Exec(ctx, "SET search_path = pg_catalog"); err != nil {
		return err
	}
	if r.serverVersion, err = pg.Version(ctx, r.conn); err != nil {
		return err
	}
	for _, step := range []func(context.Context) error{
		r.runSetup, r.restoreBaseline, r.addPublications,
		func(ctx context.Context) error { return r.applyOlder(ctx, r.plan.deployed) },
		r.mirror,
		func(ctx context.Context) error { return r.applyOlder(ctx, r.plan.merged) },
		r.applyPending,
	} {
		// A baseline can show that nothing is pending after all.
		if err = step(ctx); err != nil || len(r.plan.pending) == 0 {
			break
		}
	}
	if errors.Is(err, errStopped) {
		return nil
	}
	return err
}

func (r *replayer) stop(why finding.Finding) error {
	r.add(why)
	return errStopped
}

// applyOlder installs shapedrop only if the files may call its functions.
func (r *replayer) applyOlder(ctx context.Context, files []*migration) error {
	return r.apply(ctx, files, Replay{Capture: slices.ContainsFunc(files, func(m *migration) bool { return ourSchema.MatchString(m.text) })})
}

func (r *replayer) applyPending(ctx context.Context) error {
	t := &trace{replayer: r}
	r.trace = t
	err := r.apply(ctx, r.plan.pending, Replay{Capture: true, Starting: t.begin, Hook: migrate.Hook{Changed: t.beforeCapture, After: t.afterFile}})
	if err == nil {
		err = t.afterAll(ctx)
	}
	t.reportHazards()
	t.reportUnconfirmable()
	return err
}

// apply has the Source run files, and turns a failure into a finding.
func (r *replayer) apply(ctx context.Context, files []*migration, replay Replay) error {
	pending := r.trace != nil
	r.running = map[string]*migration{}
	for _, m := range files {
		if m.isProgram() {
			r.add(m.at(0, cannotAnalyse("Once it is deployed, start from a dump with --baseline. If it changes no table's definition, "+
				"say so in it: // shapedrop:allow could-not-analyse REASON", "%s is a %s migration, which check cannot run", m.Name, m.Language)))
			continue
		}
		r.running[m.Name], replay.Migrations = m, append(replay.Migrations, m.Migration)
		if pending {
			for line, names := range m.Unset {
				for _, name := range names {
					r.add(m.at(line, newFinding(finding.VariableWithheld, "%s is not passed to the migration", name)))
				}
			}
		}
	}
	if len(replay.Migrations) == 0 {
		return nil
	}
	replay.Config, replay.Execute = r.scratch.Config, r.execute
	results, err := r.Source.Apply(ctx, replay)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	for _, result := range results {
		if result.Err != nil {
			return r.stop(r.migrationFailure(ctx, r.running[result.Name], result.Err))
		}
		r.running[result.Name].analysed = pending
	}
	if err != nil {
		// It came between migrations, as when nothing has created the history table's schema.
		return r.stop(files[0].at(0, r.failure(ctx, "preparing to migrate", err, "")))
	}
	return nil
}
