// Package check finds out what pending migrations would break downstream, by
// running them in a sandbox through the same capture as up. It only ever reads
// the real database.
package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/catalog"
	"github.com/shapedrop/shapedrop/notify/check/internal/sandbox"
)

// ErrSameCluster is wrapped by the refusal to run migrations beside real data.
var ErrSameCluster = errors.New("migrations would run there: name a disposable server, or leave the flag out for a throwaway one")

// Options says what to check. Only Dir is needed.
type Options struct {
	// Dir holds the migrations, and Table is goose's version table.
	Dir, Table string
	// Since or GitBase says which migrations are pending, ahead of DB.
	Since   *int64
	GitBase string
	// DB is the real database. It and the subscribers are only read.
	DB          *pgx.ConnConfig
	Subscribers []Subscriber
	// ScratchDB is a server to borrow in place of a throwaway one.
	ScratchDB *pgx.ConnConfig
	// Setup is a script that runs first, and Baseline a dump that stands for the
	// history. Both are paths.
	Setup, Baseline string
	// Vars is all that ENVSUB can read.
	Vars map[string]string
	// Progress, if set, is told of each slow step.
	Progress func(message string)
}

// Subscriber is a native subscriber of the real database.
type Subscriber struct {
	// Name appears in findings, so it holds no credentials.
	Name   string
	Config *pgx.ConnConfig
}

// analysis is one run of check.
type analysis struct {
	Options
	migrations      []*migration
	setup, baseline *source
	git             *gitBase
	live            *catalog.Live
	subscribers     []*catalog.Subscriber

	plan   plan
	report finding.Report
	allows []*allow
	// analysed holds the pending files that ran to their end.
	analysed map[*migration]bool
}

// Run checks the pending migrations. What keeps one from running is a finding;
// an error means that check itself could not work.
func Run(ctx context.Context, options Options) (finding.Report, error) {
	a := &analysis{Options: options, analysed: map[*migration]bool{}}
	a.Table = cmp.Or(a.Table, "goose_db_version")
	if a.Progress == nil {
		a.Progress = func(string) {}
	}
	for _, step := range []func(context.Context) error{a.readFiles, a.readDatabases, a.rehearse, a.review} {
		if err := step(ctx); err != nil {
			return finding.Report{}, err
		}
	}
	slices.SortStableFunc(a.report.Findings, func(x, y finding.Finding) int {
		return cmp.Or(cmp.Compare(a.version(x.File), a.version(y.File)), cmp.Compare(x.File, y.File), cmp.Compare(x.Line, y.Line))
	})
	a.applyDirectives()
	return a.report, nil
}

func (a *analysis) add(findings ...finding.Finding) {
	a.report.Findings = append(a.report.Findings, findings...)
}

// version orders files as goose does. Any other file comes first.
func (a *analysis) version(path string) int64 {
	if i := slices.IndexFunc(a.migrations, func(m *migration) bool { return m.path == path }); i >= 0 {
		return a.migrations[i].version
	}
	return 0
}

func (a *analysis) readFiles(ctx context.Context) (err error) {
	if a.migrations, err = readMigrations(notify.WithProgress(ctx, a.Progress), a.Dir); err != nil {
		return err
	}
	if a.setup, err = readScript("--setup", a.Setup); err != nil {
		return err
	}
	if a.baseline, err = readScript("--baseline", a.Baseline); err != nil {
		return err
	}
	if a.GitBase != "" {
		a.git, err = readGitBase(ctx, a.Dir, a.GitBase)
	}
	return err
}

func (a *analysis) readDatabases(ctx context.Context) (err error) {
	var scratch catalog.Cluster
	if a.ScratchDB != nil {
		if scratch, err = catalog.ReadCluster(ctx, a.ScratchDB); err != nil {
			return fmt.Errorf("--scratch-db: %w", err)
		}
	}
	if a.DB != nil {
		if a.live, err = catalog.ReadLive(ctx, a.DB, a.Table); err != nil {
			return fmt.Errorf("--db: %w", err)
		}
		if a.ScratchDB != nil && scratch.MayBe(a.live.Cluster) {
			return fmt.Errorf("--scratch-db is the cluster of --db, or a physical copy of it, and %w", ErrSameCluster)
		}
		// In CI, DATABASE_URL is as likely to be the test suite's.
		if len(a.live.Publications)+len(a.live.Slots) == 0 {
			a.Progress("--db has no publication and no slot, so a change to a table is only a note: " +
				"if DATABASE_URL is not the real database, unset it")
		}
	}
	for _, given := range a.Subscribers {
		subscriber, err := catalog.ReadSubscriber(ctx, given.Name, given.Config)
		if err != nil {
			return fmt.Errorf("subscriber %s: %w", given.Name, err)
		}
		if a.ScratchDB != nil && scratch.MayBe(subscriber.Cluster) {
			return fmt.Errorf("--scratch-db is the cluster of subscriber %s, and %w", given.Name, ErrSameCluster)
		}
		if a.live != nil {
			a.live.Pair(subscriber)
		}
		a.subscribers = append(a.subscribers, subscriber)
	}
	return nil
}

// rehearse runs the migrations in a sandbox, if any is pending.
func (a *analysis) rehearse(ctx context.Context) error {
	err := a.rehearseOnce(ctx, false)
	crowded := slices.ContainsFunc(a.report.Findings, func(f finding.Finding) bool { return f.Fix == remedyForLocks })
	if err != nil || !crowded || a.ScratchDB != nil {
		return err
	}
	a.Progress("a transaction needs many locks: starting over on a larger server")
	a.report = finding.Report{}
	clear(a.analysed)
	return a.rehearseOnce(ctx, true)
}

func (a *analysis) rehearseOnce(ctx context.Context, roomy bool) (err error) {
	if a.plan = a.divide(nil); len(a.plan.pending) == 0 {
		return nil
	}
	var box *sandbox.Sandbox
	if a.ScratchDB == nil {
		box, err = sandbox.Start(ctx, roomy, a.Progress)
	} else if box, err = sandbox.Borrow(ctx, a.ScratchDB); err != nil {
		err = fmt.Errorf("--scratch-db: %w", err)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, box.Close(ctx)) }()
	return (&replay{analysis: a, box: box}).run(ctx)
}

// review adds the findings that are about files, and need no database.
func (a *analysis) review(ctx context.Context) error {
	a.report.Basis = a.plan.basis
	for _, m := range a.plan.pending {
		a.report.Pending = append(a.report.Pending, m.path)
		if a.git != nil && cmp.Or(a.git.tip[m.version], m.name) != m.name {
			f := finding.New(finding.OutOfOrder, "%s has given version %d to %s, and goose refuses to have both", a.git.ref, m.version, a.git.tip[m.version])
			f.Severity = finding.Error
			a.add(m.at(0, f))
		} else if m.version < a.plan.newest {
			a.add(m.at(0, finding.New(finding.OutOfOrder, "version %d comes after %d, which is not pending", m.version, a.plan.newest)))
		}
	}
	if a.git == nil {
		return nil
	}
	edits, allows, err := a.git.edits(ctx, a.migrations)
	a.add(edits...)
	a.allows = append(a.allows, allows...)
	return err
}

func (a *analysis) applyDirectives() {
	var invalid []finding.Finding
	for _, m := range a.migrations {
		if pending := slices.Contains(a.plan.pending, m); pending || m.isGo() {
			allows, malformed := m.allows()
			a.allows, invalid = append(a.allows, allows...), append(invalid, malformed...)
		}
	}
	accept(&a.report, a.allows)
	a.add(invalid...)
	for _, allow := range a.allows {
		if !allow.used && a.analysed[allow.file] && a.couldFind(allow.rule) {
			a.add(allow.file.at(allow.line, finding.New(finding.AllowUnused, "no %s finding is here to accept", allow.rule)))
		}
	}
}

// couldFind is false for a rule that this run was not given the means to apply,
// so that a directive for CI's run is not called stale on a laptop.
func (a *analysis) couldFind(rule finding.Rule) bool {
	switch rule {
	case finding.SubscriberMissingTable, finding.SubscriberMissingColumn:
		return len(a.subscribers) > 0
	case finding.NoReplicaIdentity, finding.TableUnpublished, finding.PublicationDropped, finding.PublicationChanged,
		finding.ChildColumnsDiffer, finding.SchemaDrift:
		return a.live != nil && a.report.Complete()
	case finding.OutOfOrder, finding.MigrationEdited:
		return false
	}
	return true
}
