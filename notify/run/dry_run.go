package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/shapedrop/shapedrop/notify"
	"github.com/shapedrop/shapedrop/notify/check"
	"github.com/shapedrop/shapedrop/notify/display"
	"github.com/shapedrop/shapedrop/notify/internal/pg"
	"github.com/shapedrop/shapedrop/notify/migrate"
	"github.com/shapedrop/shapedrop/sql"
)

// DryRunOptions describes the run that is not to happen.
type DryRunOptions struct {
	// Migrate and Verb are what Run.Migrate would be given. Verb is nil for Run.Around.
	Migrate migrate.Options
	Verb    Verb
	// Replay has the folder and the scratch database, for check.Replay. Its DB, Publish and Ignore are overwritten.
	Replay check.Options
	// NoExamination leaves out Examine.
	NoExamination bool
}

// Forecast is what a run would do.
type Forecast struct {
	// Effects has a step for each migration that would run.
	check.Effects
	// Installed is the version of shapedrop's schema in the database, or 0.
	Installed int
	// Lacking names the parts of that schema which the run would put back.
	Lacking string
	// Unreconciled says that the catalog may have changed since the last capture, so that
	// the run may begin with markers which no migration explains.
	Unreconciled bool
	// Examinations is nil under NoExamination.
	Examinations []Examination
	Targets      []TargetForecast
	// Omitted is as in a Report.
	Omitted []notify.Debt
	// Outlook is how the run would end. It is Refused for any failure.
	Outlook notify.Outlook
}

// TargetForecast is what one target would do.
type TargetForecast struct {
	Target string `json:"target"`
	// Owed counts the earlier markers that the run would collect too.
	Owed    int64           `json:"owed"`
	Actions []notify.Action `json:"actions"`
}

// DryRun says what a run would do. It changes nothing in the database or on a target, and takes
// none of shapedrop's locks. Its error is the one that the run would fail with, as far as that can
// be known, and comes with the forecast up to there. The Outlook is empty if no forecast was made.
func (d *Database) DryRun(ctx context.Context, options DryRunOptions) (f Forecast, failure error) {
	status, err := sql.Inspect(ctx, d.Pool)
	if err != nil {
		return f, err
	}
	if err := status.InstallErr(); err != nil {
		return f, err
	}
	f.Installed, f.Lacking = status.Version, status.Missing
	if options.Verb != nil {
		options.Migrate.Pool = d.Pool
		migrator, err := migrate.Open(ctx, d.config, options.Migrate)
		if err != nil {
			return f, err
		}
		defer migrator.Close()
		f.Steps, failure = migrator.Plan(ctx, options.Verb)
	}
	failure = errors.Join(failure, d.installRefusal(ctx, status))
	if !options.NoExamination {
		// A run that has nothing to migrate makes no preflight.
		if f.Examinations = d.Examine(ctx); d.options.Preflight && f.blocked() && (options.Verb == nil || len(f.Steps) > 0) {
			failure = errors.Join(failure, ErrPreflight)
		}
	}
	if len(f.Steps) > 0 {
		options.Replay.DB, options.Replay.Publish, options.Replay.Ignore = d.config, d.options.Publish, d.options.Ignore
		pending := check.Pending{Steps: f.Steps, NoVersioning: options.Migrate.NoVersioning, Targets: offering[notify.Forecaster](d)}
		if f.Effects, err = check.Replay(ctx, options.Replay, pending); err != nil {
			return Forecast{}, err
		}
		failure = errors.Join(failure, f.Steps[len(f.Steps)-1].Err)
	}
	d.forecastTargets(&f)
	if status.Version > 0 {
		if err := d.readDebts(ctx, &f); err != nil {
			return Forecast{}, err
		}
	}
	for _, target := range f.Targets {
		for _, action := range target.Actions {
			if action.Outlook == notify.Refused {
				failure = errors.Join(failure, fmt.Errorf("%s would have a migration rolled back: %s", target.Target, action.What))
			}
		}
	}
	f.Outlook = f.outlook(failure, d.options.Strict, options.Verb != nil)
	// The replay begins after such changes, and a copy with tables of its own may not follow them.
	if f.Outlook == notify.Expected && f.Unreconciled && len(offering[Mirrorer](d)) > 0 {
		f.Outlook = notify.Uncertain
	}
	return f, failure
}

// installRefusal returns what the install would refuse before it tried anything.
func (d *Database) installRefusal(ctx context.Context, status sql.Status) error {
	if status.Version == sql.Version {
		return nil
	}
	var (
		role, database string
		mayCreate      bool
		allTables      []string
	)
	err := d.Pool.QueryRow(ctx, `
		SELECT role, database, pg_catalog.has_database_privilege(role, database, 'CREATE'),
		       ARRAY(SELECT pg_catalog.quote_ident(pubname) FROM pg_catalog.pg_publication WHERE puballtables ORDER BY 1)
		FROM (SELECT coalesce(nullif($1::text, ''), current_user::text), pg_catalog.current_database()::text) here (role, database)`,
		d.options.Install.Owner).Scan(&role, &database, &mayCreate, &allTables)
	if err == nil && status.Version == 0 && !mayCreate {
		return fmt.Errorf("role %q may not install shapedrop: connect as the database's owner, or run GRANT CREATE ON DATABASE %s TO %s",
			role, pg.Ident(database), pg.Ident(role))
	}
	if err != nil || len(allTables) == 0 {
		return err
	}
	if status.Version == 0 && !d.AllowsAllTables(ctx) {
		return fmt.Errorf("publication %s is FOR ALL TABLES, so %w: %s", strings.Join(allTables, ", "), sql.ErrAllTables, d.allTablesFix(ctx))
	}
	for _, target := range offering[Mirrorer](d) {
		err = cmp.Or(err, d.refuseUnnamed(ctx, target))
	}
	return err
}

func (d *Database) forecastTargets(f *Forecast) {
	markers, answers := 0, f.Actions
	for _, step := range f.Steps {
		markers += len(step.Markers)
	}
	for _, target := range d.Targets {
		actions := []notify.Action{}
		if _, asked := target.(notify.Forecaster); asked && len(answers) > 0 {
			actions, answers = append(actions, answers[0]...), answers[1:]
		} else if markers > 0 {
			actions = append(actions, notify.Action{Kind: "deliver", What: "gets " + display.Count(markers, "marker"), Outlook: notify.Expected})
		}
		f.Targets = append(f.Targets, TargetForecast{Target: target.Name(), Actions: actions})
	}
}

func (d *Database) readDebts(ctx context.Context, f *Forecast) error {
	debts, err := d.Ledger.Debts(ctx)
	if err != nil {
		return err
	}
	for i := range f.Targets {
		target := &f.Targets[i]
		if at := slices.IndexFunc(debts, func(debt notify.Debt) bool { return debt.Target == target.Target }); at >= 0 {
			target.Owed = debts[at].Owed
		} else if !d.options.FromNow {
			// A target that is new to the ledger owes every marker that there is.
			if err := d.Pool.QueryRow(ctx, `SELECT pg_catalog.count(*) FROM shapedrop.markers`).Scan(&target.Owed); err != nil {
				return fmt.Errorf("count what is owed: %w", err)
			}
		}
	}
	if f.Omitted, err = d.omitted(ctx); err != nil {
		return err
	}
	// An older or incomplete schema may lack the functions that can tell.
	if f.Unreconciled = f.Installed < sql.Version || f.Lacking != ""; f.Unreconciled {
		return nil
	}
	unchanged, err := sql.Unchanged(ctx, d.Pool)
	f.Unreconciled = !unchanged
	return err
}

func (f Forecast) blocked() bool {
	return slices.ContainsFunc(f.Examinations, func(e Examination) bool { return slices.ContainsFunc(e.Problems, blocks) })
}

// outlook takes the worst that is foreseen. planned is false where the migrations are another tool's.
func (f Forecast) outlook(failure error, strict, planned bool) notify.Outlook {
	foreseen := func(outlook notify.Outlook) bool {
		return slices.ContainsFunc(f.Targets, func(t TargetForecast) bool {
			return slices.ContainsFunc(t.Actions, func(a notify.Action) bool { return a.Outlook == outlook })
		})
	}
	// Markers from before the run were not put to the targets.
	earlier := slices.ContainsFunc(f.Targets, func(t TargetForecast) bool { return t.Owed > 0 })
	switch {
	case failure != nil:
		return notify.Refused
	case foreseen(notify.Unconfirmed), strict && len(f.Omitted) > 0:
		return notify.Unconfirmed
	case foreseen(notify.Uncertain), f.blocked(), earlier, len(f.Missing)+len(f.Warnings) > 0, !planned:
		return notify.Uncertain
	}
	return notify.Expected
}
