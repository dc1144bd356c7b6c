package check

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/check/internal/sandbox"
	"github.com/shapedrop/shapedrop/notify/display"
)

// These find the names that the history gives out by itself. They also look into
// DO blocks, which is where such statements are made conditional.
var (
	namesRole        = regexp.MustCompile(`(?i)\balter\s+(?:role|user|group)\s+\S+\s+rename\s+to\s+(".*|\S+)`)
	namesPublication = regexp.MustCompile(`(?i)\b(?:create\s+publication|alter\s+publication\s+\S+\s+rename\s+to)\s+(".*|\S+)`)
)

// historyNames returns the names that pattern captures in the deployed files.
func (r *replay) historyNames(pattern *regexp.Regexp) (names []string) {
	for _, m := range r.plan.deployed {
		for _, match := range pattern.FindAllStringSubmatch(m.up(), -1) {
			names = append(names, words(match[1]).Name())
		}
	}
	return names
}

// provision supplies what migrations take for granted.
func (r *replay) provision(ctx context.Context) error {
	if r.live != nil {
		if err := r.box.AddRoles(ctx, r.conn, without(r.live.Roles, r.historyNames(namesRole))); err != nil {
			return fmt.Errorf("create the roles of --db on the scratch server: %w", err)
		}
	}
	return r.load(ctx, r.setup)
}

// addPublications creates those that were made by hand, since the history may
// add tables to them.
func (r *replay) addPublications(ctx context.Context) error {
	if r.live == nil {
		return nil
	}
	scratch, err := catalog.Read(ctx, r.conn)
	if err != nil {
		return err
	}
	created := r.historyNames(namesPublication)
	for _, p := range r.live.Publications {
		if _, exists := scratch.Publication(p.Name); exists || slices.Contains(created, p.Name) {
			continue
		}
		if _, err := r.conn.Exec(ctx, "CREATE PUBLICATION "+pgx.Identifier{p.Name}.Sanitize()); err != nil {
			return fmt.Errorf("create publication %s on the scratch server: %w", display.Name(p.Name), err)
		}
	}
	return nil
}

func (r *replay) load(ctx context.Context, script *source) error {
	if script == nil {
		return nil
	}
	err := r.box.Load(ctx, script.text)
	failed, ok := errors.AsType[*sandbox.ScriptError](err)
	if !ok || ctx.Err() != nil {
		return err
	}
	f := r.failure(ctx, "this script", failed.Err, false)
	if generic, _ := f.Rule.About(); f.Fix == generic.Fix {
		f.Fix = fmt.Sprintf("Mend the script, or check on the Postgres that it is written for: the scratch server is %d, and SHAPEDROP_PG_BINDIR or --scratch-db chooses another.",
			catalog.Major(r.conn))
	}
	return r.stop(script.at(failed.Line, f))
}

// restore loads any baseline, and takes out of it what describes the database
// that it came from: goose's versions, and our own schema.
func (r *replay) restore(ctx context.Context) error {
	if r.baseline == nil {
		return nil
	}
	if err := r.load(ctx, r.baseline); err != nil {
		return err
	}
	// A new session, since the dump may have set the database's search_path.
	conn, err := r.box.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	versions, err := catalog.ReadVersions(ctx, conn, r.Table)
	if err != nil {
		return err
	}
	r.plan = r.divide(versions.Applied)
	for _, m := range r.plan.pending {
		// On its own result, DROP TABLE IF EXISTS would pass.
		if versions.Applied[m.version] {
			f := finding.New(finding.CouldNotAnalyse, "could not analyse: the baseline was dumped after %s had run", m.name)
			f.Fix = "Pass a dump from before the pending migrations, such as the base branch's copy."
			return r.stop(m.at(0, f))
		}
	}
	script := "DROP PUBLICATION IF EXISTS shapedrop; DROP SCHEMA IF EXISTS shapedrop CASCADE;"
	if versions.OID != 0 {
		script += "DROP TABLE " + versions.SQL + " CASCADE"
	}
	return r.box.Load(ctx, script)
}

// versions reads goose's table, which a migration's search_path resolves.
func (r *replay) versions(ctx context.Context) (catalog.Versions, error) {
	tx, err := r.conn.Begin(ctx)
	if err != nil {
		return catalog.Versions{}, err
	}
	defer tx.Rollback(ctx)
	if _, err := tx.Exec(ctx, "SET LOCAL search_path TO DEFAULT"); err != nil {
		return catalog.Versions{}, err
	}
	return catalog.ReadVersions(ctx, r.conn, r.Table)
}

// mirror makes the sandbox publish what the real database does.
func (r *replay) mirror(ctx context.Context) (map[uint32]*catalog.Table, error) {
	if r.live == nil {
		return nil, nil
	}
	standing := catalog.Level
	if r.ahead() {
		standing = catalog.Behind
	} else if len(r.plan.early) > 0 {
		standing = catalog.Ahead
	}
	twins, drift, err := r.live.Mirror(ctx, r.conn, standing)
	if err != nil && ctx.Err() == nil {
		f := r.failure(ctx, "mirroring the publications of --db", err, false)
		f.Fix = fmt.Sprintf("The database is Postgres %d and the scratch server %d: SHAPEDROP_PG_BINDIR chooses another. "+
			"A --scratch-db role needs superuser for FOR ALL TABLES. If the schemas differ, use --baseline.", r.live.Major, catalog.Major(r.conn))
		return nil, r.stop(r.plan.pending[0].at(0, f))
	}
	// A database that is ahead has the pending migrations' own tables.
	if !r.ahead() {
		r.reportDrift(drift)
	}
	return twins, err
}

// ahead reports whether the real database has applied a pending migration.
func (r *replay) ahead() bool {
	return r.live != nil && slices.ContainsFunc(r.plan.pending, func(m *migration) bool { return r.live.Applied[m.version] })
}
