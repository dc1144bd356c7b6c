package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/shapedrop/shapedrop/notify/check/finding"
	"github.com/shapedrop/shapedrop/notify/check/internal/live"
	"github.com/shapedrop/shapedrop/notify/check/internal/scratchdb"
	"github.com/shapedrop/shapedrop/notify/check/tool"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/notify/publish"
)

// ErrSameCluster is wrapped by the refusal to run migrations beside real data.
var ErrSameCluster = errors.New("migrations would run there: name a disposable server, or leave the flag out for a throwaway one")

// ErrNoSuchVersion is the refusal of an Options.Since that names no migration.
var ErrNoSuchVersion = errors.New("--since takes a migration's version, such as 42, or its name")

// Options says what to check. Only Dir is needed.
type Options struct {
	// Dir holds the migrations, and Source reads them. The default is the one that
	// tool.Detect finds.
	Dir    string
	Source tool.Source
	// Command, if not nil, is run in place of reading Dir. Source is then a tool.Program.
	Command *Command
	// Since makes the migrations above that version pending, or else GitBase those
	// added since that git ref. With neither, they are those that DB has not applied.
	Since, GitBase string
	// Down checks the down halves of the pending migrations too, after the up halves.
	Down bool
	// Publish, if not nil, is the publication upkeep that the deploy does.
	Publish *publish.Options
	// DB is the real database. It and the subscribers are only read.
	DB          *pgx.ConnConfig
	Subscribers []Subscriber
	// Zero, PowerSync and OtherReaders say that there is such a reader. Those that DB shows count too.
	Zero, PowerSync, OtherReaders bool
	// ElectricVouched is what the deploy has in electric.Options.Vouched.
	ElectricVouched []string
	// ScratchDB is a server to borrow in place of a throwaway one.
	ScratchDB *pgx.ConnConfig
	// Setup is a script that runs first, and Baseline a dump that stands for the
	// history. Both are paths.
	Setup, Baseline string
	Policy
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
	tool tool.About
	// described is what the Source read, and migrations are its up halves.
	described  []tool.Migration
	migrations []*migration
	// upToSince is true of those that are no newer than Since.
	upToSince       map[*migration]bool
	upkeep          migrate.Hook
	setup, baseline *file
	git             *gitBase
	// live is the real database, if one is given, and applied holds its versions.
	live        *live.Database
	applied     map[string]bool
	outdated    []string
	subscribers []*live.Subscriber

	plan   plan
	report finding.Report
	allows []*allow
	start  start
	// shapeless names the publications that Electric keeps, and that check has emptied.
	// shapes holds those that listed each real table, which findings still name.
	shapeless []string
	shapes    map[uint32][]string
	// lockTableFull is set if the scratch server ran out of locks.
	lockTableFull bool
	// dry is nil, except under Replay.
	dry *dryRun
}

func newAnalysis(options Options) *analysis {
	if options.Progress == nil {
		options.Progress = func(string) {}
	}
	return &analysis{Options: options, shapes: map[uint32][]string{}}
}

// Run checks the pending migrations. What keeps one from running is a finding;
// an error means that check itself could not work.
func Run(ctx context.Context, options Options) (finding.Report, error) {
	a := newAnalysis(options)
	for _, step := range []func(context.Context) error{a.readFiles, a.readScripts, a.readDatabases, a.replay, a.reviewFiles} {
		if err := step(ctx); err != nil {
			return finding.Report{}, err
		}
	}
	// Migrations come in the order that they run, after any other file.
	order := map[string]int{}
	for i, m := range a.migrations {
		order[m.path], order[cmp.Or(m.down, m).path] = i+1, i+1
	}
	slices.SortStableFunc(a.report.Findings, func(x, y finding.Finding) int {
		down := map[bool]int{true: 1}
		return cmp.Or(order[x.File]-order[y.File], down[x.Down]-down[y.Down], cmp.Compare(x.File, y.File), cmp.Compare(x.Line, y.Line))
	})
	for i, f := range a.report.Findings {
		a.report.Findings[i] = a.advise(f)
	}
	a.applyDirectives()
	a.report.Findings, a.report.Accepted = a.filter(a.report.Findings), a.filter(a.report.Accepted)
	return a.report, nil
}

func (a *analysis) add(findings ...finding.Finding) {
	a.report.Findings = append(a.report.Findings, findings...)
}

// newFinding starts a finding with its rule's severity and advice.
func newFinding(rule finding.Rule, format string, args ...any) finding.Finding {
	about, _ := rule.About()
	return finding.Finding{Rule: rule, Severity: about.Severity, Message: fmt.Sprintf(format, args...), Downstream: about.Downstream, Fix: about.Fix}
}

// cannotAnalyse starts a could-not-analyse finding. An empty fix leaves the rule's own.
func cannotAnalyse(fix, format string, args ...any) finding.Finding {
	f := newFinding(finding.CouldNotAnalyse, "could not analyse: "+format, args...)
	f.Fix = cmp.Or(fix, f.Fix)
	return f
}

// replayOnce runs the migrations on a scratch database, if any is pending.
func (a *analysis) replayOnce(ctx context.Context) (err error) {
	if a.plan = a.makePlan(nil); len(a.plan.pending) == 0 {
		return nil
	}
	if a.dry != nil {
		a.dry.begin()
	}
	r := &replayer{analysis: a}
	if a.ScratchDB == nil {
		r.scratch, err = scratchdb.Start(ctx, a.lockTableFull, a.Progress)
	} else if r.scratch, err = scratchdb.Borrow(ctx, a.ScratchDB); err != nil {
		err = fmt.Errorf("--scratch-db: %w", err)
	}
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.scratch.Close(ctx)) }()
	return r.run(ctx)
}

// reviewFiles adds the findings that need no database.
func (a *analysis) reviewFiles(context.Context) error {
	a.report.Tool, a.report.Basis = a.tool.Name, a.plan.basis
	if a.Command != nil {
		return nil
	}
	for _, m := range a.plan.pending {
		a.report.Pending = append(a.report.Pending, m.path)
		if a.add(a.outOfOrder(m)...); a.Down && m.down == nil {
			a.Progress(m.path + " has no down half")
		}
	}
	if a.git != nil {
		edits, allows := a.git.edits(a.migrations, a.tool)
		a.add(edits...)
		a.allows = append(a.allows, allows...)
	}
	return nil
}
