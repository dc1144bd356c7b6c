package check

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"testing/fstest"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/check/internal/sandbox"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/sql"
)

// errStopped says that a finding explains why the analysis went no further.
var errStopped = errors.New("the analysis stopped")

// ourSchema matches its name, but not a directive.
var ourSchema = regexp.MustCompile(`(?i)\bshapedrop\b[^:]`)

// usesShapedrop reports whether the files may call our functions.
func usesShapedrop(files []*migration) bool {
	return slices.ContainsFunc(files, func(m *migration) bool { return ourSchema.MatchString(m.text) })
}

// replay runs the plan in a sandbox.
type replay struct {
	*analysis
	box *sandbox.Sandbox
	// conn is a session of our own, which no migration's SET can reach.
	conn *pgx.Conn
	// trace is nil while the history runs.
	trace *trace
	// running holds the files of this run, by name.
	running map[string]*migration
	// failed is the statement that failed, if one has.
	failed *place
}

func (r *replay) run(ctx context.Context) (err error) {
	settings := r.box.Config.RuntimeParams
	// The sandbox's tables are empty, and the real ones may not be.
	settings["shapedrop.assume_rows"] = "on"
	if r.live != nil {
		settings["search_path"] = r.live.SearchPath
	}
	if r.conn, err = pgx.ConnectConfig(ctx, sql.OwnSettings(r.box.Config)); err != nil {
		return err
	}
	defer r.conn.Close(context.WithoutCancel(ctx))
	if _, err := r.conn.Exec(ctx, "SET search_path = pg_catalog"); err != nil {
		return err
	}
	if err := r.stages(ctx); !errors.Is(err, errStopped) {
		return err
	}
	return nil
}

func (r *replay) stages(ctx context.Context) error {
	if err := r.provision(ctx); err != nil {
		return err
	}
	if err := r.restore(ctx); err != nil || len(r.plan.pending) == 0 {
		return err
	}
	if err := r.addPublications(ctx); err != nil {
		return err
	}
	if err := r.history(ctx, r.plan.deployed); err != nil {
		return err
	}
	twins, err := r.mirror(ctx)
	if err != nil {
		return err
	}
	if err := r.history(ctx, r.plan.merged); err != nil {
		return err
	}
	return r.pending(ctx, twins)
}

func (r *replay) stop(why finding.Finding) error {
	r.add(why)
	return errStopped
}

func (r *replay) history(ctx context.Context, files []*migration) error {
	return r.migrate(ctx, files, migrate.Options{NoCapture: !usesShapedrop(files), Hooks: []migrate.Hook{{Statement: r.execute}}})
}

func (r *replay) pending(ctx context.Context, twins map[uint32]*catalog.Table) error {
	t := &trace{analysis: r.analysis, audience: audience{database: r.live, twins: twins}, conn: r.conn}
	t.selfMarking = r.setup != nil || r.baseline != nil || usesShapedrop(r.migrations)
	r.trace = t
	err := r.migrate(ctx, r.plan.pending, migrate.Options{
		Starting: func(ctx context.Context) error {
			versions, err := r.versions(ctx)
			if err != nil {
				return err
			}
			return t.begin(ctx, versions.OID)
		},
		Hooks: []migrate.Hook{{
			Statement: r.execute,
			Changed:   t.changed,
			After:     t.after,
		}},
	})
	if err == nil {
		err = t.sweep(ctx)
	}
	t.end()
	return err
}

// migrate applies files, and turns the failure of one into a finding.
func (r *replay) migrate(ctx context.Context, files []*migration, options migrate.Options) error {
	pending := r.trace != nil
	// The one in-memory fs.FS in the standard library.
	folder := fstest.MapFS{}
	r.running = map[string]*migration{}
	for _, m := range files {
		if m.isGo() {
			f := finding.New(finding.CouldNotAnalyse, "could not analyse: %s is a Go migration, which check cannot run", m.name)
			f.Fix = "Once it is deployed, start from a dump with --baseline. If it changes no table's definition, " +
				"say so in it: // shapedrop:allow could-not-analyse REASON"
			r.add(m.at(0, f))
			continue
		}
		text, withheld := m.substitute(r.Vars)
		if folder[m.name], r.running[m.name] = (&fstest.MapFile{Data: []byte(text)}), m; pending {
			r.add(withheld...)
		}
	}
	if len(folder) == 0 {
		return nil
	}
	options.FS, options.Table, options.AllowMissing = folder, r.Table, true
	options.Install = sql.InstallOptions{AllTables: true}
	migrator, err := migrate.Open(ctx, r.box.Config, options)
	if err != nil {
		return r.blocked(ctx, files[0], err)
	}
	defer migrator.Close()
	results, err := migrator.Up(ctx)
	for _, result := range results {
		if result.Err != nil && ctx.Err() == nil {
			return r.stop(r.explain(ctx, r.running[result.Name], result.Err, pending))
		}
		r.analysed[r.running[result.Name]] = pending
	}
	return r.blocked(ctx, files[0], err)
}

// blocked reports an error that came between migrations, such as a version table
// in a schema that nothing has created.
func (r *replay) blocked(ctx context.Context, next *migration, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	return r.stop(next.at(0, r.failure(ctx, "preparing to migrate", err, false)))
}

func (r *replay) explain(ctx context.Context, m *migration, err error, pending bool) finding.Finding {
	if errors.Is(err, errSchemaGone) {
		at := r.trace.hazardsBy.first(schemaGone)
		f := finding.New(finding.CouldNotAnalyse, "could not analyse: nothing can be captured once the schema shapedrop is dropped")
		f.Fix = "Take the statement out, and check again."
		return at.file.at(at.line, f)
	}
	line, what := 0, "the migration"
	if r.failed != nil {
		line = r.failed.line
	}
	if !pending {
		what = "this older migration"
	}
	f := r.failure(ctx, what, err, pending)
	if pending && r.ahead() {
		f.Fix = fmt.Sprintf("--db has already applied a pending migration, so the publications mirrored from it may be too new. If not: %s", f.Fix)
	}
	return m.at(line, f)
}
